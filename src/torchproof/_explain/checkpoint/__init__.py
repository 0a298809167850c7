"""Reads a checkpoint's structure. Nothing in it is ever unpickled or run."""

from torchproof._explain.checkpoint.examine import examine_checkpoint
from torchproof._explain.checkpoint.sniffing import is_log
from torchproof._explain.checkpoint.structure import Checkpoint

__all__ = ["Checkpoint", "examine_checkpoint", "is_log"]
