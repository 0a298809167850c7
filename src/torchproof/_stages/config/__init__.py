"""Finds and reads a config."""

from torchproof._stages.config.load import load_config

__all__ = ["load_config"]
