"""Tells a conflict in a few lines, with the nearest combinations that resolve."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Protocol

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._errors import TorchproofError
from torchproof._index.index import Index
from torchproof._knowledge.companions import companion_version, paired_packages
from torchproof._knowledge.limits import Limit
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock
from torchproof._model.spelling import OLDEST_PYTHON, name_of
from torchproof._model.wheels import Target
from torchproof._resolve.finder import Finder
from torchproof._resolve.nearest import nearest_above
from torchproof._resolve.problem import ConflictError, Locker, LockJob, Problem
from torchproof._resolve.stand_ins import stand_in
from torchproof._resolve.verify import applicable

_MOST_SUGGESTIONS = 3
_MOST_RELEASES_TRIED = 30
_MOST_RELEASES_LOCKED = 8


class Trials(Protocol):
    """Locks as the user's next command would, with every check."""

    def lock(self, job: LockJob) -> Lock: ...

    def with_python(self, python: str) -> bool: ...

    def with_torch(self, torch: str) -> str | None:
        """None where that doesn't lock; or else the pins that must move too, as a clause."""
        ...


class Adviser:
    """Suggests ways out of a conflict. Each is locked in full first."""

    def __init__(self, job: LockJob, locker: Locker, index: Index, trials: Trials) -> None:
        self._job, self._locker, self._trials = job, locker, trials
        self._finder = Finder(index, job.needs, job.as_of)
        self._target = Target(job.cell.python, job.cell.platform, job.glibc)

    def advise(self, conflict: ConflictError, releases: Iterable[str]) -> ConflictError:
        """Adds ways out. `releases` are torch's with a build for the cell's Python and platform."""
        ways = chain(
            self._other_pins(conflict),
            self._other_python() if conflict.about_python else (),
            self._other_torch(sorted(set(map(Version, releases)))),
        )
        options = list(islice(ways, _MOST_SUGGESTIONS))
        advice = f"These resolve: {'; or '.join(options)}." if options else ""
        # A resolver walks through every release of a package that the target simply lacks.
        shorter = list(self._unavailable(conflict)) if len(conflict.steps) > 3 else []
        return conflict.retold(*(shorter or conflict.steps), advice=advice)

    def _unavailable(self, conflict: ConflictError) -> Iterator[str]:
        cell = self._job.cell
        target = Target(cell.python, cell.platform)
        for wanted in applicable(self._job.needs.spelled_out().requirements, target):
            name = name_of(wanted.name)
            if name in conflict.packages and not wanted.url:
                have = self._finder.versions(name, target)
                if not any(wanted.specifier.filter(have)):
                    newest = f"; the newest that has is {max(have)}" if have else ""
                    lack = f"no such release has a file for Python {cell.python} on {cell.platform}"
                    yield f"You require {wanted}, and {lack}{newest}."

    def _other_pins(self, conflict: ConflictError) -> Iterator[str]:
        blamed = [r for r in self._job.needs.requirements if name_of(r) in conflict.packages]
        for text in [r for r in blamed if Requirement(r).specifier][:_MOST_SUGGESTIONS]:
            try:
                if pin := self._other_pin(text):
                    yield f"{pin} in place of {text}"
            except TorchproofError:
                continue

    def _other_pin(self, text: str) -> str | None:
        needs, name, own = self._job.needs, name_of(text), Requirement(text).specifier

        def written(specifier: str) -> str:
            changed = Requirement(text)
            changed.specifier = SpecifierSet(specifier)
            return str(changed)

        def within(specifier: str) -> Lock:
            others = tuple(written(specifier) if r == text else r for r in needs.requirements)
            return self._trials.lock(replace(self._job, needs=replace(needs, requirements=others)))

        lock, releases = within(""), self._finder.versions(name, self._target, yanked=False)
        stable = sorted(release for release in releases if not release.is_prerelease)
        if last := max(own.filter(stable), default=None):
            lock = nearest_above(name, last, lock, stable, within)
        version = Version(lock.packages[name]).public if name in lock.packages else None
        if not version or own.contains(version, prereleases=True):
            return None
        within(f"=={version}")  # a pin lifts limits, and meets checks that an open line doesn't
        return written(f"=={version}")

    def _other_python(self) -> Iterator[str]:
        minors = (Version(self._job.cell.python).minor + step for step in (-1, 1, -2, 2, -3, 3))
        pythons = (f"3.{minor}" for minor in minors if minor >= OLDEST_PYTHON.minor)
        return (f"Python {p}" for p in islice(filter(self._trials.with_python, pythons), 1))

    def _other_torch(self, releases: list[Version]) -> Iterator[str]:
        cell = self._job.cell
        above = [release for release in releases if release > Version(cell.torch)]
        below = [release for release in reversed(releases) if release < Version(cell.torch)]
        for side, nearest_first in ((">", above), ("<", below)):
            if cell.source == "pypi" and not (
                nearest_first and self._may_resolve(cell, f"torch{side}{cell.torch}")
            ):
                continue
            likely = (
                str(release)
                for release in nearest_first[:_MOST_RELEASES_TRIED]
                if self._may_resolve(cell, stand_in("torch", str(release)))
            )
            for release in islice(likely, _MOST_RELEASES_LOCKED):
                if (moves := self._trials.with_torch(release)) is not None:
                    yield f"torch {release}{moves}"
                    break

    def _may_resolve(self, cell: Cell, torch: str) -> bool:
        """A quick look, which spares most locks. It leaves out what moves with torch."""
        needs = self._job.needs.spelled_out()
        others = (text for text in needs.requirements if not _moves_with(cell.torch, text))
        needs = replace(needs, requirements=(torch, *others))
        try:
            self._locker.solve(
                Problem(
                    cell.python, cell.platform, needs, as_of=self._job.as_of, system=self._job.glibc
                )
            )
        except TorchproofError:
            return False
        return True


def _moves_with(torch: str, text: str) -> bool:
    """Whether this is a companion's match for that torch. A pin that isn't one was meant."""
    if name_of(text) not in paired_packages():
        return False
    paired = companion_version(name_of(text), torch)
    return not paired or Requirement(text).specifier.contains(paired)


def with_our_part(
    conflict: ConflictError, limits: Iterable[Limit], finder: Finder
) -> ConflictError:
    """Adds what the resolver couldn't know: the limits that we set, and the indexes that we hid."""
    limited = (
        f"{limit.requirement} is torchproof's limit: {limit.reason}. "
        f"Your own pin of {limit.package} would override it."
        for limit in limits
        if limit.specifier and limit.package in conflict.packages
    )
    # uv takes a login or maintenance page for a package with no files. The finder raises on one.
    shadowed = (
        f"{name} is taken only from your own index, which has it too. "
        "For a file of the other index, give its address."
        for name in conflict.lacking
        if finder.shadowed(name)
    )
    return conflict.retold(*conflict.steps, *limited, *shadowed)
