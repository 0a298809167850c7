"""Builds environments from locks, keeps them for reuse, and frees the disk again."""

from torchproof._store.install_errors import UninstallableError
from torchproof._store.store import Store

__all__ = ["Store", "UninstallableError"]
