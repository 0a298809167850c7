"""Mends one failure: finds repairs that work, then gives back as much of them as it can."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._bisect.search import Mark, find_boundary
from torchproof._knowledge.modules import project_of
from torchproof._knowledge.names import versions_in
from torchproof._model.lock import Lock, Repair
from torchproof._probing.checklist import Failure
from torchproof._prove.history import History, series_ends
from torchproof._prove.suspects import from_dates, from_traceback, held

_TRIALS_A_TRACEBACK = 16
_DEEPEST = 4  # faults that hide one behind another


class Trial(NamedTuple):
    lock: Lock
    failure: Failure | None


class Tester(Protocol):
    def __call__(self, repairs: Sequence[Repair], *, leading: bool = True) -> Trial | None:
        """Locks, builds and probes. Later repairs give way to earlier ones.

        None where no build is left, or where the first is `leading` and can't be had.
        """


class Search:
    """From `start`, whose own repairs stay."""

    def __init__(self, start: Lock, test: Tester, history: History) -> None:
        self._start, self._tester, self._history = start, test, history
        self._trials: list[Trial] = []
        self._seen: set[tuple[str, bool]] = set()
        self._trials_left = 0

    def mend(self, failure: Failure, refine: Tester) -> Lock | None:
        """`refine` raises the holds that work, and may run out of builds sooner."""
        broken = Trial(self._start, failure)
        found = self._by_traceback(broken) or self._by_dates(failure)
        self._tester = refine
        return found and self._loosened(found, broken)

    def _test(self, repairs: Sequence[Repair], *, leading: bool = True) -> Trial | None:
        if trial := self._tester(repairs, leading=leading):
            self._trials.append(trial)
        return trial

    def _oldest_like(self, broken: Trial, package: str, above: Version) -> Trial:
        """Of the trials that failed in the same way, the one with the oldest release of it."""
        alike = [
            (Version(version), trial)
            for trial in (broken, *self._trials)
            if _kind(trial) == _kind(broken) and (version := versions_in(trial.lock).get(package))
        ]
        newer = (pair for pair in alike if pair[0] > above)
        return min(newer, key=lambda pair: pair[0], default=(above, broken))[1]

    def _raised(self, lock: Lock, package: str, broken: Trial) -> Lock:
        """The lock with its hold at the newest release that works, below that in `broken`."""
        held_at = Version(versions_in(lock)[package])
        broken = self._oldest_like(broken, package, held_at)
        between = [r for r in self._history.older(package, broken.lock) if r.version > held_at]
        trials: dict[int, Trial] = {-1: Trial(lock, None), len(between): broken}

        def mark(place: int) -> Mark:
            assert broken.failure
            repair = held(package, between[place], broken.failure, broken.lock)
            if trial := self._test(_merged([repair], lock.repairs)):
                trials[place] = trial
            return _mark(trial)

        good, bad = -1, len(between)
        if between and between[0].version.major != held_at.major:  # the likeliest place by far
            good, bad = {"good": (0, bad), "bad": (good, 0), "skip": (good, bad)}[mark(0)]
        found = find_boundary(range(good, bad + 1), mark, alike=lambda *_: True)
        best, (failing, failure) = trials[found.last_good].lock, trials[found.first_bad]
        assert failure
        reason = f"with {package} {versions_in(failing)[package]}, {failure.told}"
        reason += "; the releases between could not be tried" * bool(found.skipped)
        told = (replace(r, reason=reason) if r.package == package else r for r in best.repairs)
        return replace(best, repairs=tuple(told))

    def _by_traceback(self, trial: Trial) -> Lock | None:
        self._trials_left = _TRIALS_A_TRACEBACK
        return self._follow(trial, _DEEPEST)

    def _follow(self, trial: Trial, depth: int) -> Lock | None:
        """A repair that changes the failure may have uncovered the next, or be a wrong turn."""
        lock, failure = trial
        if failure is None:
            return lock
        self._seen.add(_kind(trial))
        for rungs in from_traceback(failure, lock, self._history) if depth else ():
            unchanged = lock
            for repair in rungs:
                if self._trials_left <= 0:
                    return None
                if unchanged is not lock and _allows(repair, unchanged):
                    continue  # an older release has the fault too
                if tried := self._test(_merged([repair], lock.repairs)):
                    self._trials_left -= 1
                    if not self._is_news(tried):
                        unchanged = tried.lock
                        continue
                    if found := self._follow(
                        self._mildest(tried, repair, trial, unchanged), depth - 1
                    ):
                        return found
                    break
        return None

    def _mildest(self, tried: Trial, repair: Repair, broken: Trial, unchanged: Lock) -> Trial:
        """A hold that is part of the next failure may be too old: tries the series above it."""
        package, failure = repair.package, broken.failure
        if not (failure and tried.failure and package in tried.failure.involved):
            return tried
        if not repair.specifier.startswith("<=") or package not in versions_in(unchanged):
            return tried
        lowest, highest = (Version(versions_in(each)[package]) for each in (tried.lock, unchanged))
        between = [
            release
            for release in series_ends(self._history.older(package, unchanged))
            if lowest < release.version and release.version.release[:2] != highest.release[:2]
        ]
        trials = {-1: tried}

        def mark(place: int) -> Mark:
            if self._trials_left <= 0 or any(not each.failure for each in trials.values()):
                return "skip"
            hold = held(package, between[place], failure, broken.lock)
            if not (trial := self._test(_merged([hold], broken.lock.repairs))):
                return "skip"
            self._trials_left -= 1
            trials[place] = trial
            return "good" if self._is_news(trial) else "bad"

        return trials[find_boundary(range(-1, len(between) + 1), mark, lambda *_: True).last_good]

    def _by_dates(self, failure: Failure) -> Lock | None:
        for _, holds in from_dates(failure, self._start, self._history):
            trial = self._test(_merged(holds, self._start.repairs), leading=False)
            if trial and self._is_news(trial) and (found := self._by_traceback(trial)):
                return self._culprits(found)
        return None

    def _culprits(self, lock: Lock) -> Lock:
        """Of many holds, those that matter. Each is the last of the shortest list that works."""
        needed: list[Repair] = []
        rest, working = self._new_in(lock), [lock]

        def mark(count: int) -> Mark:
            repairs = _merged([*needed, *rest[:count]], self._start.repairs)
            trial = self._test(repairs, leading=False)
            if trial and not trial.failure:
                working.append(trial.lock)
            return _mark(trial)

        while len(rest) > 1 and not (needed and mark(0) == "good"):
            count = find_boundary(range(len(rest), -1, -1), mark).last_good
            needed.append(rest[count - 1])
            del rest[count - 1 :]
        return working[-1]

    def _loosened(self, lock: Lock, broken: Trial) -> Lock:
        for package in [repair.package for repair in self._new_in(lock)][::-1]:
            repair = next((r for r in self._new_in(lock) if r.package == package), None)
            if repair is None:
                continue
            without: Trial | None = broken
            others = [each for each in self._new_in(lock) if each != repair]
            if others:
                without = self._test(_merged(others, self._start.repairs), leading=False)
            if without and not without.failure:
                lock = without.lock
            elif repair.specifier.startswith("<="):
                if without and package not in versions_in(without.lock):
                    without = self._test(_merged([replace(repair, specifier="")], lock.repairs))
                if without:
                    lock = self._raised(lock, package, without) if without.failure else without.lock
        return lock

    def _is_news(self, trial: Trial) -> bool:
        return _kind(trial) not in self._seen

    def _new_in(self, lock: Lock) -> list[Repair]:
        """The latest first."""
        return [repair for repair in lock.repairs if repair not in self._start.repairs]


def _allows(repair: Repair, lock: Lock) -> bool:
    version = versions_in(lock).get(repair.package)
    return bool(version and SpecifierSet(repair.specifier).contains(version, prereleases=True))


def _mark(trial: Trial | None) -> Mark:
    return "skip" if not trial else "bad" if trial.failure else "good"


def _merged(first: Sequence[Repair], rest: Sequence[Repair]) -> list[Repair]:
    """One repair a package. What was added stays added."""
    added = {repair.package for repair in rest if repair.added}
    named = {repair.package for repair in first}
    leading = [replace(each, added=each.added or each.package in added) for each in first]
    return [*leading, *(repair for repair in rest if repair.package not in named)]


def _kind(trial: Trial) -> tuple[str, bool]:
    """Alike for the same fault under other versions."""
    if trial.failure is None:
        return "", False
    provided = project_of(trial.failure.missing) in versions_in(trial.lock)
    return re.sub(r"\d+", "", trial.failure.told), provided
