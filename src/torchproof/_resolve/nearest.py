"""Finds the release nearest to a pin that had to give way. A resolver gives only the newest."""

from collections.abc import Callable, Iterable

from packaging.version import Version

from torchproof._model.lock import Lock
from torchproof._resolve.problem import ConflictError


def nearest_above(
    name: str,
    pinned: Version,
    lock: Lock,
    releases: Iterable[Version],
    within: Callable[[str], Lock],
) -> Lock:
    """A lock like this one, with the package's first release after the pin that resolves.

    `within` locks with the package held to a range. A lock below the pin is the nearest already.
    """

    def before(found: Lock) -> list[Version]:
        locked = Version(found.packages.get(name, str(pinned)))
        return [version for version in left if version < locked]

    left = sorted(version for version in releases if version > pinned)
    left, place = before(lock), 0
    while left:
        try:
            lock = within(f">{pinned.public},<={left[place].public}")
            left = before(lock)[:place]
        except ConflictError:
            left = left[place + 1 :]
        place = len(left) // 2
    return lock
