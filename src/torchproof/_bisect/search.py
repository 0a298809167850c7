"""Searches points for the first bad one, stepping over those that can't be tested."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import pairwise
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import Version

from torchproof._errors import ToolError
from torchproof._model.lock import Lock, Move, package_moves

Item = TypeVar("Item")
Mark = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Boundary(Generic[Item]):
    last_good: Item
    first_bad: Item
    skipped: tuple[Item, ...]  # between the two: any of them may be the first bad one


def find_boundary(
    points: Sequence[Item],
    test: Callable[[Item], Mark],
    alike: Callable[[Item, Item], bool] = lambda *_: False,
) -> Boundary[Item]:
    """Finds where good turns bad. The first point is good, the last bad; none is tested twice.

    Points between two skipped ones that are `alike` are skipped without a test.
    """
    good, bad = 0, len(points) - 1
    skipped: set[int] = set()
    while True:
        tested = [good, *sorted(index for index in skipped if good < index < bad), bad]
        gaps = [
            (low, high)
            for low, high in pairwise(tested)
            if high - low > 1 and not ({low, high} <= skipped and alike(points[low], points[high]))
        ]
        if not gaps:
            return Boundary(points[good], points[bad], tuple(points[good + 1 : bad]))
        # The widest gap, since the neighbours of a skipped point tend to be skipped too.
        middle = sum(max(gaps, key=lambda gap: gap[1] - gap[0])) // 2
        match test(points[middle]):
            case "good":
                good = middle
            case "bad":
                bad = middle
            case "skip":
                skipped.add(middle)


class Point(Struct, frozen=True):
    """One environment to try. What is left out is as the config has it."""

    torch: str | None = None
    day: date | None = None
    holds: tuple[tuple[str, str], ...] = ()  # a package and its specifier

    @property
    def pins(self) -> list[str]:
        return [name + specifier for name, specifier in self.holds]

    def __str__(self) -> str:
        held = f" with {', '.join(self.pins)}" if self.holds else ""
        return f"{self.day or f'torch {self.torch}'}{held}"


class Trial(Struct, frozen=True):
    point: Point
    mark: Mark
    reason: str = ""  # why it is bad, or was skipped
    lock: Lock | None = None  # None where there could be none
    log: str = ""  # what the command printed, where it failed
    ending: str = ""  # how it ended there, without those words
    obstacle: tuple[str, ...] = ()  # what a skip is down to, the same on any day that it holds
    reused: bool = False  # an earlier trial installed the same files, so nothing ran
    details: Mapping[str, Any] = {}  # of the command's result, such as its tests' errors
    log_file: str = ""  # holds all that it printed


Tester = Callable[[Point], Trial]


class Conclusion(Struct, frozen=True):
    summary: str
    last_good: str | None = None  # a version or an ISO date, seen to pass
    first_bad: str | None = None  # None unless the command was seen to pass before it
    skipped: tuple[str, ...] = ()  # between those two: any may be the true first bad one
    changes: tuple[Move, ...] = ()  # from the last good lock to the first bad one
    package: str | None = None
    pin: str | None = None  # only ever one that made the command pass
    failure: Trial | None = None
    direction: Literal["forward", "backward"] = "forward"  # "last" and "first" are in this order


def installed_files(lock: Lock) -> dict[str, str]:
    """Each package's file. A lock's digest also moves with files that are not installed."""
    files = {pin.name: pin.sha256 for pin in lock.conda_pins}
    files |= {source.name: source.identity for source in lock.sources}
    return files | {pin.name: pin.hashes[0] for pin in lock.pins}


def changes_between(good: Trial, bad: Trial) -> tuple[Move, ...]:
    if not (good.lock and bad.lock):
        return ()
    rebuilt = dict(installed_files(good.lock).items() - installed_files(bad.lock).items())
    return package_moves(good.lock.releases, bad.lock.releases, rebuilt)


def bisect_releases(releases: Sequence[str], test: Tester) -> Conclusion:
    """Finds the first bad one of `releases`, which go from the good end to the bad one.

    From new to old, the last good one is the oldest that works. An end that can't be tested gives
    way to its neighbour.
    """
    points = [Point(torch=release) for release in releases]
    if Version(releases[0]) > Version(releases[-1]):
        return replace(_search(points, test, backward=True), direction="backward")
    return _search(points, test, backward=False)


def _search(points: list[Point], test: Tester, *, backward: bool) -> Conclusion:
    end = _first_testable(reversed(points), test)
    if end is None:
        raise ToolError(
            f"none of the {len(points)} releases could be tested: {test(points[-1]).reason}",
            remedy="Check the requirements, or try another Python with --python.",
        )
    if test(end).mark == "good":
        summary = f"The command passes with {end}, so there is no break to look for."
        if backward:
            summary = _works_at_the_end(end, points[points.index(end) + 1 :])
        return Conclusion(summary, last_good=end.torch)
    start = _first_testable(points, test) or end
    if test(start).mark == "bad":
        where = f"both {start} and {end}" if start != end else f"{end}, the only one"
        summary = f"The command fails with {where}. No release was seen to work."
        # The newer one's failure is the surprise.
        return Conclusion(summary, failure=test(start if backward else end))
    between = points[points.index(start) : points.index(end) + 1]
    found = find_boundary(between, lambda point: test(point).mark)
    good, bad = test(found.last_good), test(found.first_bad)
    skipped = tuple(str(point.torch) for point in found.skipped)
    summary = f"The command passes with {good.point} and fails with {bad.point}."
    if skipped:
        doubt = "An older one that works may be among" if backward else "The break may lie in"
        summary += f" {doubt} {', '.join(skipped)}, which could not be tested."
    if backward:
        works = "was seen to work" if skipped else "works"
        summary = f"The oldest torch that {works} is {good.point.torch}. {summary}"
    return Conclusion(
        summary, good.point.torch, bad.point.torch, skipped, changes_between(good, bad), failure=bad
    )


def _works_at_the_end(oldest: Point, untested: Sequence[Point]) -> str:
    if untested:
        names = ", ".join(str(point.torch) for point in untested)
        return f"The command passes with {oldest}. The older {names} could not be tested."
    return f"The command passes with {oldest}, the oldest searched. An older one may work too."


def _first_testable(points: Iterable[Point], test: Tester) -> Point | None:
    return next((point for point in points if test(point).mark != "skip"), None)
