"""Of the packages that changed on the first bad day, the one that broke the command."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from torchproof._bisect.search import find_boundary
from torchproof._bisect.trial import TORCH_NAMES, Change, Point, Tester


class Culprit(NamedTuple):
    summary: str
    package: str | None = None
    pin: str | None = None


def find_culprit(changes: Sequence[Change], first: Point, last: Point, test: Tester) -> Culprit:
    """`first` is the first bad day, and `last` the day that the user called bad."""
    # A package comes or goes only because another changed, and only a version can be pinned.
    moved = [change for change in changes if change.old and change.new not in (None, change.old)]
    if not moved:
        names = ", ".join(change.package for change in changes)
        only = changes[0].package if len(changes) == 1 else None
        return Culprit(f"No version changed, so no pin can help; new files came for {names}.", only)
    suspects = _narrow(moved, first, test)
    for suspect in suspects:
        if culprit := _fixed_by_pinning(suspect, first, last, test):
            return culprit
    if len(suspects) > 1:
        names = ", ".join(suspect.package for suspect in suspects)
        return Culprit(f"The cause is among {names}, and pinning one of them alone doesn't fix it.")
    (likely,) = suspects
    return Culprit(
        f"The evidence points to {likely.package} {likely.new}, "
        "but pinning it alone doesn't fix it.",
        likely.package,
    )


def _narrow(moved: Sequence[Change], first: Point, test: Tester) -> Sequence[Change]:
    """Hold all back, then fewer and fewer: the one whose release fails the command is it."""
    # torch is let go last, since its companions and libraries can only move with it.
    order = sorted(moved, key=lambda change: change.package not in TORCH_NAMES)
    holds = tuple((change.package, f"=={_public(change.old)}") for change in order)
    found = find_boundary(
        range(len(order), -1, -1), lambda held: test(Point(day=first.day, holds=holds[:held])).mark
    )
    return order[found.first_bad : found.last_good]


def _fixed_by_pinning(suspect: Change, first: Point, last: Point, test: Tester) -> Culprit | None:
    name, old, new = suspect.package, _public(suspect.old), _public(suspect.new)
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
