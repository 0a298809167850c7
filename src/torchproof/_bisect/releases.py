"""The first torch release at which a command breaks."""

from collections.abc import Iterable, Sequence

from torchproof._bisect.search import find_boundary
from torchproof._bisect.trial import Conclusion, Point, Tester, changes_between
from torchproof._errors import ToolError


def bisect_releases(releases: Sequence[str], test: Tester) -> Conclusion:
    """`releases` go from old to new. An end that can't be tested gives way to its neighbour."""
    points = [Point(torch=release) for release in releases]
    newest = _first_testable(reversed(points), test)
    if newest is None:
        raise ToolError(
            f"none of the {len(points)} releases could be tested: {test(points[-1]).reason}",
            remedy="Check the requirements, or try another Python with --python.",
        )
    if test(newest).mark == "good":
        summary = f"The command passes with {newest}, so there is no break to look for."
        return Conclusion(summary, last_good=newest.torch)
    oldest = _first_testable(points, test) or newest
    if test(oldest).mark == "bad":
        where = f"both {oldest} and {newest}" if oldest != newest else f"{newest}, the only one"
        summary = f"The command fails with {where}. No release was seen to work."
        return Conclusion(summary, failure=test(newest))
    between = points[points.index(oldest) : points.index(newest) + 1]
    found = find_boundary(between, lambda point: test(point).mark)
    good, bad = test(found.last_good), test(found.first_bad)
    skipped = tuple(str(point.torch) for point in found.skipped)
    summary = f"The command passes with {good.point} and fails with {bad.point}."
    if skipped:
        summary += f" The break may lie in {', '.join(skipped)}, which could not be tested."
    return Conclusion(
        summary, good.point.torch, bad.point.torch, skipped, changes_between(good, bad), failure=bad
    )


def _first_testable(points: Iterable[Point], test: Tester) -> Point | None:
    return next((point for point in points if test(point).mark != "skip"), None)
