"""Tells a conflict in a few lines, with the nearest combinations that resolve."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.version import Version

from torchproof._errors import TorchproofError
from torchproof._index.index import Index
from torchproof._knowledge.limits import Limit, limits_for
from torchproof._model.cell import Cell
from torchproof._model.spelling import OLDEST_PYTHON, name_of
from torchproof._model.wheels import Target
from torchproof._resolve.finder import Finder
from torchproof._resolve.problem import ConflictError, Locker, LockJob, Problem
from torchproof._resolve.verify import applicable

_MOST_SUGGESTIONS = 3
_MOST_RELEASES_TRIED = 30


class Adviser:
    """Suggests ways out of a conflict. Each is resolved first, under its own torch's limits."""

    def __init__(self, job: LockJob, locker: Locker, index: Index) -> None:
        self._job, self._locker = replace(job, needs=job.needs.spelled_out()), locker
        self._own = job.needs.requirements
        self._finder = Finder(index, job.needs, job.as_of)

    def advise(self, conflict: ConflictError, releases: Iterable[str]) -> ConflictError:
        """Adds ways out. `releases` are torch's with a build for the cell's Python and platform."""
        options = list(self._other_pins(conflict))
        if conflict.about_python:
            options += self._other_python()
        options += self._other_torch(sorted(set(map(Version, releases))))
        advice = f"These resolve: {'; or '.join(options[:_MOST_SUGGESTIONS])}." if options else ""
        # A resolver walks through every release of a package that the target simply lacks.
        shorter = list(self._unavailable(conflict)) if len(conflict.steps) > 3 else []
        return conflict.retold(*(shorter or conflict.steps), advice=advice)

    def _unavailable(self, conflict: ConflictError) -> Iterator[str]:
        cell = self._job.cell
        target = Target(cell.python, cell.platform)
        for wanted in applicable(self._job.needs.requirements, target):
            name = name_of(wanted.name)
            if name in conflict.packages and not wanted.url:
                have = self._finder.versions(name, target)
                if not any(wanted.specifier.filter(have)):
                    newest = f"; the newest that has is {max(have)}" if have else ""
                    lack = f"no such release has a file for Python {cell.python} on {cell.platform}"
                    yield f"You require {wanted}, and {lack}{newest}."

    def _other_pins(self, conflict: ConflictError) -> Iterator[str]:
        requirements = self._job.needs.requirements
        blamed = [r for r in self._own if r in requirements and name_of(r) in conflict.packages]
        for text in [r for r in blamed if Requirement(r).specifier][:_MOST_SUGGESTIONS]:
            name = name_of(text)
            loosened = [name if r == text else r for r in requirements]
            if version := self._solve(self._job.cell, loosened).get(name):
                yield f"{name}=={version} in place of {text}"

    def _other_python(self) -> list[str]:
        cell, requirements = self._job.cell, self._job.needs.requirements
        minors = (Version(cell.python).minor + step for step in (-1, 1, -2, 2, -3, 3))
        pythons = (f"3.{minor}" for minor in minors if minor >= OLDEST_PYTHON.minor)
        working = (p for p in pythons if self._solve(replace(cell, python=p), requirements))
        return [f"Python {python}" for python in [next(working, None)] if python]

    def _other_torch(self, releases: Sequence[Version]) -> Iterator[str]:
        cell, requirements = self._job.cell, self._job.needs.requirements
        above = [release for release in releases if release > Version(cell.torch)]
        below = [release for release in reversed(releases) if release < Version(cell.torch)]
        for side, nearest_first in ((">", above), ("<", below)):
            if nearest_first and self._attempt(cell, [f"torch{side}{cell.torch}", *requirements]):
                for release in nearest_first[:_MOST_RELEASES_TRIED]:
                    if self._solve(replace(cell, torch=str(release)), requirements):
                        yield f"torch {release}"
                        break

    def _solve(self, cell: Cell, requirements: Sequence[str]) -> dict[str, str]:
        pinned = {name_of(text) for text in requirements if Requirement(text).specifier}
        limits = [
            limit.requirement
            for limit in limits_for(cell, set(map(name_of, requirements)))
            if self._job.limits and limit.specifier and limit.package not in pinned
        ]
        return self._attempt(cell, [f"torch=={cell.torch}", *requirements], limits)

    def _attempt(
        self, cell: Cell, requirements: Sequence[str], limits: Sequence[str] = ()
    ) -> dict[str, str]:
        needs = self._job.needs
        needs = replace(
            needs, requirements=tuple(requirements), constraints=(*needs.constraints, *limits)
        )
        problem = Problem(cell.python, cell.platform, needs, as_of=self._job.as_of)
        try:
            return self._locker.solve(problem).versions
        except TorchproofError:
            return {}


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
