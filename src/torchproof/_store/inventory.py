"""What is in the cache, and pruning it."""

import contextlib
from datetime import datetime, timezone
from pathlib import Path

from msgspec import Struct

from torchproof._store import run_files, slots
from torchproof._store.eviction import all_slots, evictions
from torchproof._store.space import cache_size
from torchproof._system import disk
from torchproof._system.files import cache_dir, store_dir

_KINDS = {slots.ENVIRONMENTS: "environment", slots.TOOLS: "tool", slots.PYTHONS: "python"}


class Entry(Struct, frozen=True):
    kind: str
    name: str
    path: Path
    size: int  # bytes, with the files that it shares with others
    last_used: datetime
    in_use: bool


class Inventory(Struct, frozen=True):
    path: Path
    size: int  # bytes on disk, with shared files counted once
    free: int
    entries: tuple[Entry, ...]


def take_inventory() -> Inventory:
    entries = tuple(filter(None, map(_entry, all_slots())))
    return Inventory(cache_dir(), cache_size(), disk.free_bytes(), entries)


def prune(keep: int = 0) -> int:
    """Remove what is not in use until the cache is no larger than `keep`; the bytes freed."""
    if not store_dir().exists():
        return 0
    size = cache_size()
    if keep and size <= keep:
        return 0
    with disk.explained():
        freed = run_files.clear()
        for step in evictions():
            freed += step
            if keep and size - freed <= keep:
                break
    return freed


def _entry(slot: slots.Slot) -> Entry | None:
    if not (marker := slot.marker) or not (root := slot.complete()):
        return None
    in_use = False
    with contextlib.suppress(OSError):  # a read-only cache
        in_use = slot.in_use()
    last_used = datetime.fromtimestamp(int(slot.last_used), timezone.utc)
    return Entry(_KINDS[slot.shelf], marker.label, root, marker.size, last_used, in_use)
