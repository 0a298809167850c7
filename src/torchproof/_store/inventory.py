"""Lists and prunes the cache, sparing the work files of a command that is still going."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from msgspec import Struct

from torchproof._store import holds, slots
from torchproof._store.space import all_slots, cache_size, evictions
from torchproof._system import disk
from torchproof._system.files import cache_dir, store_dir, work_dir

_KINDS = {
    slots.ENVIRONMENTS: "environment",
    slots.TOOLS: "tool",
    slots.PYTHONS: "python",
    slots.WHEELS: "wheel",
}

_HOLD = "run"


class CacheEntry(Struct, frozen=True):
    kind: str
    name: str
    path: Path
    size: int  # bytes, with the files that it shares with others
    last_used: datetime
    in_use: bool


class CacheContents(Struct, frozen=True):
    path: Path
    size: int  # bytes on disk, with shared files counted once
    free: int
    entries: tuple[CacheEntry, ...]


def take_inventory() -> CacheContents:
    entries = tuple(filter(None, map(_entry, all_slots())))
    return CacheContents(cache_dir(), cache_size(), disk.free_bytes(), entries)


def prune(keep: int = 0) -> int:
    """Remove what is not in use until the cache is no larger than `keep`; the bytes freed."""
    if not store_dir().exists():
        return 0
    size = cache_size()
    if keep and size <= keep:
        return 0
    with disk.explained():
        freed = clear_work_files()
        for step in evictions():
            freed += step
            if keep and size - freed <= keep:
                break
    return freed


def _entry(slot: slots.Slot) -> CacheEntry | None:
    if not (marker := slot.marker) or not (root := slot.complete()):
        return None
    in_use = False
    with contextlib.suppress(OSError):  # a read-only cache
        in_use = slot.in_use()
    last_used = datetime.fromtimestamp(int(slot.last_used), timezone.utc)
    return CacheEntry(_KINDS[slot.shelf], marker.label, root, marker.size, last_used, in_use)


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only cache can't be pruned either
            stack.enter_context(holds.shared(_HOLD))
        yield


def clear_work_files() -> int:
    """The bytes freed; none while a run is active."""
    with holds.alone(_HOLD) as free:
        return disk.remove_tree(work_dir("")) if free else 0
