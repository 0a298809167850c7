"""Reads a checkpoint's structure. Nothing in it is ever unpickled or run."""

from torchproof._stages.diagnosis.checkpoint.examine import examine_checkpoint
from torchproof._stages.diagnosis.checkpoint.sniffing import is_log
from torchproof._stages.diagnosis.checkpoint.structure import Checkpoint

__all__ = ["Checkpoint", "examine_checkpoint", "is_log"]
