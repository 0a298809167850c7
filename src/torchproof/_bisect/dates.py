"""Finds the first day whose releases break a command, and the package that broke it."""

import contextlib
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from torchproof._bisect.search import (
    Conclusion,
    Point,
    Tester,
    Trial,
    changes_between,
    find_boundary,
)
from torchproof._errors import InputError
from torchproof._knowledge.companions import TORCH_NAMES
from torchproof._model.lock import Move


def bisect_dates(good_day: date, bad_day: date, test: Tester) -> Conclusion:
    """Finds the first bad day. A day stands for what a fresh install gave at its end, in UTC."""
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
        return test(one).obstacle == test(other).obstacle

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


class Culprit(NamedTuple):
    summary: str
    package: str | None = None
    pin: str | None = None


def find_culprit(changes: Sequence[Move], first: Point, last: Point, test: Tester) -> Culprit:
    # `first` is the first bad day, and `last` the day that the user called bad.
    # A package comes or goes only because another changed, and only a version can be pinned.
    moved = [change for change in changes if change.old and change.new not in (None, change.old)]
    if not moved:
        names = ", ".join(change.name for change in changes)
        only = changes[0].name if len(changes) == 1 else None
        return Culprit(f"No version changed, so no pin can help; new files came for {names}.", only)
    suspects = _narrow(moved, first, test)
    for suspect in suspects:
        if culprit := _fixed_by_pinning(suspect, first, last, test):
            return culprit
    if len(suspects) > 1:
        names = ", ".join(suspect.name for suspect in suspects)
        return Culprit(f"The cause is among {names}, and pinning one of them alone doesn't fix it.")
    (likely,) = suspects
    return Culprit(
        f"The evidence points to {likely.name} {likely.new}, but pinning it alone doesn't fix it.",
        likely.name,
    )


def _narrow(moved: Sequence[Move], first: Point, test: Tester) -> Sequence[Move]:
    """Finds the move that fails the command, by holding all back, then fewer and fewer."""
    # torch is let go last, since its companions and libraries can only move with it.
    order = sorted(moved, key=lambda change: change.name not in TORCH_NAMES)
    holds = tuple((change.name, f"=={_public(change.old)}") for change in order)
    found = find_boundary(
        range(len(order), -1, -1), lambda held: test(Point(day=first.day, holds=holds[:held])).mark
    )
    return order[found.first_bad : found.last_good]


def _fixed_by_pinning(suspect: Move, first: Point, last: Point, test: Tester) -> Culprit | None:
    name, old, new = suspect.name, _public(suspect.old), _public(suspect.new)
    specifiers = [f"=={old}"]
    with contextlib.suppress(InvalidVersion):
        if Version(old) < Version(new):
            specifiers.insert(0, f"<{new}")  # leaves room for later fixes to the old series
    for day in dict.fromkeys([last.day, first.day]):
        for specifier in specifiers:
            if test(Point(day=day, holds=((name, specifier),))).mark != "good":
                continue
            pin = name + specifier
            summary = f"{name} {suspect.new} broke it. With {pin} the command passes as of {day}."
            if day != last.day:
                summary += f" As of {last.day} that is not enough: pin it, and bisect again."
            return Culprit(summary, name, pin)
    return None


def _public(version: str | None) -> str:
    return (version or "").partition("+")[0]
