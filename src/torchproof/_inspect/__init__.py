"""Reads what a torch wheel says about its build, without installing or downloading it."""

from torchproof._inspect.wheel import inspect_wheel

__all__ = ["inspect_wheel"]
