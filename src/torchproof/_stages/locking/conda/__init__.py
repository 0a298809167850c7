"""Locks from conda-forge."""

from torchproof._stages.locking.conda.cell import lock_conda
from torchproof._stages.locking.conda.locker import CondaLocker

__all__ = ["CondaLocker", "lock_conda"]
