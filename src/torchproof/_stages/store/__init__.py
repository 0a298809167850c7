"""Builds environments from locks, keeps them for reuse, and frees the disk again."""

from torchproof._stages.store.store import Store
from torchproof._system.install_errors import UninstallableError

__all__ = ["Store", "UninstallableError"]
