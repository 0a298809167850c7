"""Proposes repairs for a failure: from its traceback first, and from dates second."""

from collections.abc import Iterator
from datetime import date, timedelta

from torchproof._knowledge.modules import last_to_have, project_of
from torchproof._knowledge.names import versions_in
from torchproof._model.lock import Lock, Repair
from torchproof._probing.checklist import Failure
from torchproof._prove.history import History, Release, newest_on, series_ends

_YEAR = timedelta(days=365)
_SERIES_BACK = (1, 3, 8, 20)
_YEARS_BACK = (1, 3)


def held(package: str, release: Release, failure: Failure, lock: Lock) -> Repair:
    """A hold below the version in `lock`, with which there is that failure."""
    added = any(each.added for each in lock.repairs if each.package == package)
    reason = f"with {package} {versions_in(lock)[package]}, {failure.told}"
    return Repair(package, f"<={release.version}", reason, added)


def from_traceback(failure: Failure, lock: Lock, history: History) -> Iterator[list[Repair]]:
    """For each suspect, the likeliest first, its repairs from the mildest on."""
    provider = project_of(failure.missing)
    if provider:
        is_absent = provider not in versions_in(lock)
        bounds = filter(None, [last_to_have(failure.missing)])
        known = [*bounds, ""] if is_absent else bounds
        yield [Repair(provider, bound, failure.told, is_absent) for bound in known]
    names = dict.fromkeys(filter(None, [provider, *failure.involved]))
    eras = {name: _era(name, failure, lock, history) for name in names}
    # A package that is newer than another in the traceback is one that may have moved under it.
    for name in sorted(names, key=lambda name: name != provider and eras[name] is None):
        if older := history.older(name, lock):
            rungs = _rungs(older, versions_in(lock)[name], eras[name], history.day_of(name, lock))
            yield [held(name, release, failure, lock) for release in rungs]


def from_dates(
    failure: Failure, lock: Lock, history: History
) -> Iterator[tuple[date, list[Repair]]]:
    """Days on which it may have worked, each with the holds that take its packages back there."""
    days = list(filter(None, (history.day_of(name, lock) for name in failure.involved)))
    names = _beneath(failure.involved, lock)
    for day in dict.fromkeys(
        [min(days), *(min(days) - n * _YEAR for n in _YEARS_BACK)] if days else []
    ):
        later = [name for name in names if (history.day_of(name, lock) or day) > day]
        olders = ((name, history.older(name, lock)) for name in later)
        if holds := [held(n, newest_on(day, older), failure, lock) for n, older in olders if older]:
            yield day, holds


def _era(suspect: str, failure: Failure, lock: Lock, history: History) -> date | None:
    """The day of the nearest package in the traceback that is older than the suspect."""
    own = history.day_of(suspect, lock)
    days = (history.day_of(name, lock) for name in failure.involved)
    return next((day for day in days if day and own and day < own), None)


def _rungs(older: list[Release], locked: str, era: date | None, day: date | None) -> list[Release]:
    """The end of the last major version, the era's release, and else ever longer steps back."""
    major = locked.partition(".")[0]
    rungs = [each for each in older if str(each.version.major) != major][-1:]
    if era:
        then = newest_on(era, older)
        rungs = [then, *(rung for rung in rungs if rung > then)]
    if not (era and day and day - era > _YEAR):
        series = series_ends(older)
        earlier = [each for each in series if str(each.version.major) != major]
        for steps in filter(None, [series, earlier[:-1]]):
            rungs += [steps[-min(back, len(steps))] for back in _SERIES_BACK]
    ordered = sorted(set(rungs), reverse=True)
    # Names go at a major version far more often than between two.
    first = [rung for rung in ordered if str(rung.version.major) != major][:1]
    return [*first, *(rung for rung in ordered if rung not in first)]


def _beneath(packages: tuple[str, ...], lock: Lock) -> list[str]:
    """These and all that they bring in, the nearest first. An old lock doesn't say, so then all."""
    names = list(packages)
    for name in names:  # it grows
        names += [other for other in lock.needed_by(name) if other not in names]
    return names if lock.via and not lock.conda_pins else list(versions_in(lock))
