"""Locks a request in other cells than its own, to see what a change would take."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._errors import NetworkError, TorchproofError
from torchproof._knowledge.companions import paired_packages
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock
from torchproof._model.spelling import name_of
from torchproof._model.wheels import Target
from torchproof._project.drafting import draft_for
from torchproof._project.entries import Line, Project, Want
from torchproof._resolve.problem import LockJob
from torchproof._resolve.verify import applicable

if TYPE_CHECKING:
    from torchproof._lock.sources import Sources


class Moving(NamedTuple):
    """A line of the user's that a lock doesn't meet."""

    want: Want
    version: str  # empty where the lock lacks the package


class Trials:
    """`lacking` are the packages that the request's own cell leaves out too."""

    def __init__(
        self, sources: "Sources", job: LockJob, project: Project, lacking: frozenset[str]
    ) -> None:
        self._sources, self._project, self._lacking = sources, project, lacking
        self._job = replace(job, upgrade=())

    def lock(self, job: LockJob) -> Lock:
        return self._sources.lock(replace(job, upgrade=()))

    def with_python(self, python: str) -> bool:
        cell = self._sources.planner.like(replace(self._job.cell, python=python))
        return self._in_full(cell) is not None

    def with_torch(self, torch: str) -> str | None:
        moves = self._in_full(self._sources.planner.like(replace(self._job.cell, torch=torch)))
        if moves is None:
            return None
        paired = [f"{w.name}=={version}" for w, version in moves if w.name in paired_packages()]
        return f" with {' and '.join(paired)}" if paired else ""

    def moves(self, cell: Cell) -> list[Moving] | None:
        """The pins that must move for this cell, each to its nearest. None where none would do."""
        needs, target = self._job.needs, Target(cell.python, cell.platform)
        plain = [text for text in needs.requirements if "@" not in text]
        line = Line(self._sources.config_name, 0)
        wants = [
            Want(line, name_of(r.name), str(r.specifier), tuple(sorted(r.extras)))
            for r in applicable(plain, target)
        ]
        free = [replace(want, moved=True, firm=False) for want in (*self._project.wants, *wants)]
        rest = tuple(text for text in needs.requirements if text not in plain)
        job = replace(self._job, cell=cell, needs=replace(needs, requirements=rest))
        conda = [replace(spec, exported=True) for spec in self._project.conda]
        return self._try(job, replace(self._project, wants=free, conda=conda))

    def _in_full(self, cell: Cell | None) -> list[Moving] | None:
        if cell is None or (
            self._job.cell.source != "pypi" and cell.variant != self._job.cell.variant
        ):
            return None
        try:
            moves = self._try(replace(self._job, cell=cell), self._project)
        except NetworkError:  # then it is not offered, and the conflict is still told
            return None
        return moves if moves is not None and all(version for _, version in moves) else None

    def _try(self, job: LockJob, project: Project) -> list[Moving] | None:
        cell, sources = job.cell, self._sources
        try:
            lock = sources.lock_settled(job, sources.draft(job, project), project)
        except NetworkError:
            raise
        except TorchproofError:
            return None
        target, is_conda = Target(cell.python, cell.platform), cell.source == "conda-forge"
        wants = draft_for(project, target, conda_cell=is_conda).wants
        found = (Moving(want, lock.packages.get(want.name, "")) for want in wants)
        return [
            Moving(want, version and Version(version).public)
            for want, version in found
            if want.role == "require" and not want.by_conda and want.name not in self._lacking
            if not (version and SpecifierSet(want.specifier).contains(version, prereleases=True))
            if version or not want.borrowed
        ]
