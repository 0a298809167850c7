"""Removes what is not in use, least recently used first."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from torchproof._store import packages, slots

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
    """In the order of their removal."""
    shelves = (slots.ENVIRONMENTS, slots.TOOLS, slots.PYTHONS)
    return [slot for name in shelves for slot in slots.slots(name)]


def stays(slot: slots.Slot) -> bool:
    return slot.in_use() or _is_depended_on(slot)


def _is_depended_on(slot: slots.Slot) -> bool:
    """A fetched Python stays for as long as an environment made from it does."""
    if slot.shelf != slots.PYTHONS or not (python := slot.marker):
        return False
    users = filter(None, (user.marker for user in all_slots()))
    return any(Path(python.root).name in user.interpreter for user in users)
