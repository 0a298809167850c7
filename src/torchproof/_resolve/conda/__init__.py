"""Locks from conda-forge."""

from torchproof._resolve.conda.cell import lock_conda
from torchproof._resolve.conda.locker import CondaLocker

__all__ = ["CondaLocker", "lock_conda"]
