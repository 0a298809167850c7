"""A binary search that steps over what can't be tested."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Generic, Literal, TypeVar

Point = TypeVar("Point")
Mark = Literal["good", "bad", "skip"]


@dataclass(frozen=True)
class Boundary(Generic[Point]):
    last_good: Point
    first_bad: Point
    skipped: tuple[Point, ...]  # between the two: any of them may be the first bad one


def find_boundary(
    points: Sequence[Point],
    test: Callable[[Point], Mark],
    alike: Callable[[Point, Point], bool] = lambda *_: False,
) -> Boundary[Point]:
    """The first point is known to be good and the last to be bad; none is tested twice.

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
