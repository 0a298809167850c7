"""Keeps builds within the free disk and the budget, by removing the least recently used."""

import contextlib
import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from torchproof._model.lock import Lock
from torchproof._model.spelling import format_size
from torchproof._store import packages, slots
from torchproof._system import disk
from torchproof._system.files import store_dir

# Unpacked bytes for each byte downloaded. Conda's figure counts the archives being unpacked.
WHEEL_GROWTH, CONDA_GROWTH = 2.5, 6.0
LEAST_GROWTH = 1.5  # with less free than this, a build is refused
# Where the index gives no sizes. These decide what is evicted, but never refuse a build.
GUESSED_CPU, GUESSED_GPU = 1_500_000_000, 8_000_000_000
HEADROOM = 200_000_000  # for bytecode, probes' files and the record of the run

log = logging.getLogger(__name__)


def evictions(*, spare: Collection[Path] = (), wait: bool = False) -> Iterator[int]:
    """Removes one more thing at each step, and yields the bytes freed: stop when that is enough.

    Packages in `spare` stay. With `wait`, builds that keep packages from being removed may end.
    """

    def sweep() -> int:
        return packages.sweep(spare=spare, wait=wait)

    yield sum(slot.tidy() for slot in all_slots()) + sweep()
    for slot in all_slots():
        marker = slot.marker
        if not _is_depended_on(slot) and (freed := slot.remove()) is not None:
            if marker:
                log.info("removed %s from the cache", marker.label)
            yield freed + sweep()


def all_slots() -> list[slots.Slot]:
    """Every slot, in the order of removal."""
    shelves = (slots.ENVIRONMENTS, slots.TOOLS, slots.PYTHONS, slots.WHEELS)
    return [slot for name in shelves for slot in slots.slots(name)]


def stays(slot: slots.Slot) -> bool:
    return slot.in_use() or _is_depended_on(slot)


def _is_depended_on(slot: slots.Slot) -> bool:
    # A fetched Python stays for as long as an environment made from it does.
    if slot.shelf != slots.PYTHONS or not (python := slot.marker):
        return False
    users = filter(None, (user.marker for user in all_slots()))
    return any(Path(python.root).name in user.interpreter for user in users)


class Space:
    def __init__(self, budget: int | None) -> None:
        self._budget = budget

    def could_fit(self, lock: Lock) -> bool:
        """Whether there would be room after removing all that is not in use."""
        cached = packages.cached_for(lock)
        on_disk, in_budget = _needs(lock, cached)
        if self._budget is None and on_disk <= disk.free_bytes():
            return True
        try:
            staying = [path for slot in all_slots() if stays(slot) for path in slot.folders()]
        except OSError:
            return False
        everything = disk.usage([store_dir()])
        removable = everything - disk.usage([*staying, *cached])
        if on_disk > disk.free_bytes() + removable:
            return False
        return self._budget is None or cache_size() - removable + in_budget <= self._budget

    def make_room(self, lock: Lock) -> None:
        # The budget bends for a build that needs more than all of it. The disk can't.
        cached = packages.cached_for(lock)
        on_disk, in_budget = _needs(lock, cached)
        if self._evict(on_disk, in_budget, spare=cached, wait=True) or not on_disk:
            return
        least, free = int(lock.size * LEAST_GROWTH) - disk.usage(cached), disk.free_bytes()
        if free < least:
            raise disk.DiskFullError(
                f"{lock.cell.id} needs at least {format_size(least)}, "
                f"and only {format_size(free)} is free"
            )

    def make_room_for_copy(self, size: int) -> None:
        self._evict(size + min(size, HEADROOM), size)

    def keep_to_budget(self) -> None:
        if self._budget is None:
            return
        with contextlib.suppress(OSError):  # a read-only cache doesn't grow
            # During a build no package can be freed, and that build ends by calling this.
            if not packages.being_installed():
                self._evict(0, 0)

    def free_all(self, lock: Lock) -> bool:
        """Evicts all it can after the disk has filled up, and says whether that made any room."""
        return sum(evictions(spare=packages.cached_for(lock), wait=True)) > 0

    def _evict(
        self, on_disk: int, in_budget: int, *, spare: Collection[Path] = (), wait: bool = False
    ) -> bool:
        excess = 0 if self._budget is None else cache_size() + in_budget - self._budget
        steps = evictions(spare=spare, wait=wait)
        while excess > 0 or disk.free_bytes() < on_disk:
            if (freed := next(steps, None)) is None:
                return False
            excess -= freed
        return True


def cache_size() -> int:
    return disk.usage([store_dir()])


def _needs(lock: Lock, cached: Collection[Path]) -> tuple[int, int]:
    """The bytes that a build should find free on the disk, and in the budget."""
    present = disk.usage(cached)
    if lock.size:
        size = int(lock.size * (CONDA_GROWTH if lock.conda_pins else WHEEL_GROWTH))
        like_the_others = size
    else:
        size = GUESSED_CPU if lock.cell.accelerator.is_cpu else GUESSED_GPU
        markers = (slot.marker for slot in slots.slots(slots.ENVIRONMENTS))
        like_the_others = max((marker.size for marker in markers if marker), default=0)
    if len(cached) >= len(lock.pins) + len(lock.conda_pins):
        return 0, 0
    return max(size - present, 0) + min(size, HEADROOM), max(like_the_others - present, 0)
