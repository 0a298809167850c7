"""Locks from a project's own dependency files."""

from collections.abc import Callable

from msgspec.structs import replace

from torchproof._catalog.planner import Planner
from torchproof._index.index import Index
from torchproof._lock.chooser import Chooser
from torchproof._model.config import Config, Mirrors, Request
from torchproof._model.lock import Lock
from torchproof._model.plan import Answer
from torchproof._model.wheels import Target
from torchproof._project.canonical import canonical_text
from torchproof._project.cell_notes import note_cell
from torchproof._project.drafting import make_portable
from torchproof._project.entries import place_of_note
from torchproof._project.fitting import apply_limits, fit_to_cell, fit_to_index
from torchproof._project.indexes import Indexes, expanded
from torchproof._project.reading import read_project
from torchproof._project.relaxing import note_outcome, settle
from torchproof._project.wishes import wishes_of
from torchproof._resolve.problem import LockJob, Problem, Solution


def describe_inputs(request: Request) -> str:
    """What the files mean, the same however they are written. Needs no network."""
    return canonical_text(read_project(request.from_files))


def mirrors_for(config: Config) -> Mirrors:
    """The config's mirrors, and where it has none of the PyTorch index, one that a file names."""
    if config.mirrors.pytorch:
        return config.mirrors
    files = dict.fromkeys(request.from_files for request in config.requests if request.from_files)
    hints = (hint for paths in files for hint in read_project(paths).indexes)
    named = (expanded(h.url) for h in hints if h.kind == "pytorch" and ".pytorch.org" not in h.url)
    return replace(config.mirrors, pytorch=next(named, None))


def answer(
    request: Request, planner: Planner, solve: Callable[[Problem], Solution], index: Index
) -> Answer:
    """The cells that a request stands for; what it leaves out comes from its files."""
    project = read_project(request.from_files)
    indexes = Indexes(project, index, planner.as_of)
    return Chooser(project, request, planner, solve, indexes).answer()


def lock_with_files(
    job: LockJob, request: Request, lock: Callable[[LockJob], Lock], index: Index
) -> Lock:
    cell, project = job.cell, read_project(request.from_files)
    target, indexes = Target(cell.python, cell.platform), Indexes(project, index, job.as_of)
    draft = make_portable(project, target, conda_cell=cell.source == "conda-forge")
    lookup = indexes.lookup(target)
    fit_to_cell(draft, cell, lookup, dated=job.as_of is not None)
    indexes.connect(draft, target)
    fit_to_index(draft, target, lookup)
    if job.limits:
        apply_limits(draft, cell)
    locked = settle(draft, job.needs, lambda needs: lock(replace(job, needs=needs)), lookup)
    note_outcome(draft, locked.packages)
    draft.notes.sort(key=place_of_note)
    note_cell(draft, project, wishes_of(project, target), request, cell)
    return replace(
        locked,
        notes=tuple(dict.fromkeys([*draft.notes, *locked.notes])),
        omitted=tuple(dict.fromkeys([*draft.omitted, *locked.omitted])),
    )
