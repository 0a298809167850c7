"""Finds and reads a config."""

from torchproof._config.flags import config_from_flags
from torchproof._config.load import find_config, holds_config, load_config, load_mirrors

__all__ = ["config_from_flags", "find_config", "holds_config", "load_config", "load_mirrors"]
