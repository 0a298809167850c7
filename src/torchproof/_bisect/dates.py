"""The first day whose releases break a command."""

import re
from datetime import date, timedelta

from torchproof._bisect.culprit import find_culprit
from torchproof._bisect.search import find_boundary
from torchproof._bisect.trial import Conclusion, Point, Tester, Trial, changes_between
from torchproof._errors import InputError

_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def bisect_dates(good_day: date, bad_day: date, test: Tester) -> Conclusion:
    """A day stands for the environment that a fresh install gave at its end, in UTC."""
    last = _end(bad_day, "--bad", test)
    if last.mark == "good":
        summary = f"The command passes as of {bad_day}, so there is no break to look for."
        return Conclusion(summary, last_good=str(bad_day))
    first = _end(good_day, "--good", test)
    if first.mark == "bad":
        summary = f"The command fails as of both {good_day} and {bad_day}. No day was seen to work."
        if first.reused:
            summary += " The two days give the same packages."
        return Conclusion(summary, failure=first)

    def alike(one: Point, other: Point) -> bool:
        return len({_DATE.sub("", test(point).reason) for point in (one, other)}) == 1

    days = [Point(day=good_day + timedelta(n)) for n in range((bad_day - good_day).days + 1)]
    found = find_boundary(days, lambda point: test(point).mark, alike)
    good, bad = test(found.last_good), test(found.first_bad)
    skipped = tuple(map(str, found.skipped))
    summary = f"The command passes as of {good.point} and fails as of {bad.point}."
    if skipped:
        span = " to ".join(dict.fromkeys([skipped[0], skipped[-1]]))
        summary += f" The break may lie in {span}, which could not be tested."
    changes = changes_between(good, bad)
    culprit = find_culprit(changes, bad.point, last.point, test)
    return Conclusion(
        f"{summary}\n{culprit.summary}",
        str(good.point),
        str(bad.point),
        skipped,
        changes,
        culprit.package,
        culprit.pin,
        bad,
    )


def _end(day: date, flag: str, test: Tester) -> Trial:
    trial = test(Point(day=day))
    if trial.mark == "skip":
        raise InputError(
            f"{day} can't be tested: {trial.reason}", where=flag, remedy="Give another date."
        )
    return trial
