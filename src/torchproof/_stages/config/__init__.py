"""Finds and reads a config."""

from torchproof._stages.config.flags import config_from_flags
from torchproof._stages.config.load import load_config

__all__ = ["config_from_flags", "load_config"]
