"""Keeps a plan to the builds that suit one machine, or says what it would take."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import islice

from packaging.version import Version

from torchproof._errors import NetworkError, ProblemFoundError, TorchproofError
from torchproof._knowledge.suited import Gpus, suited_builds
from torchproof._lock.plan import Plan, replan
from torchproof._lock.sources import Sources
from torchproof._lock.trials import Moving
from torchproof._model.cell import Cell
from torchproof._model.config import Request
from torchproof._resolve.problem import LockJob, Needs

_MOST_TRIED = 3
_MOST_LISTED = 15

log = logging.getLogger(__name__)


def plan_for_machine(
    plan: Plan,
    planned: Iterable[Cell],
    gpus: Gpus,
    *,
    anew: bool = False,
    as_of: date | None = None,
) -> None:
    """Where a Python and platform have no cell that suits, takes what their requests leave open."""
    sources = Sources(plan.config, as_of=as_of or plan.config.as_of, gpus=gpus)
    plan.gpus = gpus
    requests = dict(plan.cells)
    for cells in _unsuited(plan, planned, gpus):
        # A CPU build was asked for, or is all that the source has.
        for request in dict.fromkeys(requests[cell] for cell in cells if cell.cuda):
            try:
                answer = sources.answer(request)
            except ProblemFoundError:
                continue
            if answer.cells:
                ids = ", ".join(cell.id for cell in answer.cells)
                log.info("planned %s, since %s", ids, gpus.objection(cells[-1]))
                replan(plan, request, answer, anew=anew)


def refusals(
    plan: Plan, cells: Iterable[Cell], gpus: Gpus, as_of: date | None = None
) -> Iterator[TorchproofError]:
    """For each Python and platform at which none of the cells suits: why, and the way out."""
    as_of = as_of or plan.config.as_of
    sources = Sources(plan.config, as_of=as_of, gpus=gpus)
    for group in _unsuited(plan, cells, gpus):
        cell = max(group, key=lambda each: (bool(each.cuda), each.sort_key))
        request = plan.cells[cell]
        job = LockJob(cell, Needs(request.requirements), as_of, plan.config.limits)
        nearest, lines = _nearest(sources, job, request)
        lines += _on_the_pytorch_index(cell, nearest, gpus)
        yield ProblemFoundError(
            f"no build that is asked for on {cell.platform} suits this machine: "
            f"{gpus.objection(cell)}",
            remedy="\n".join(lines) or "No other build of this source is known to suit it.",
        )


def _unsuited(plan: Plan, cells: Iterable[Cell], gpus: Gpus) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.platform, plan.cells[cell].python].append(cell)
    return [group for group in groups.values() if all(map(gpus.objection, group))]


def _nearest(sources: Sources, job: LockJob, request: Request) -> tuple[Cell | None, list[str]]:
    own, planner = job.cell, sources.planner
    if same := planner.like(own):
        return same, [f"Its {same.accelerator.label} build fits: ask for {same.variant} instead."]
    if not own.cuda:
        return None, []
    for later in (True, False):
        cells = list(islice(planner.beyond(own, later=later, other_pythons=True), _MOST_TRIED))
        if not cells:
            continue
        fits = f"The {'oldest' if later else 'newest'} torch that fits is {_named(cells[0])}."
        for cell in cells:
            try:
                moves = sources.trials(job, request).moves(cell)
            except NetworkError as error:
                return cells[0], [fits, f"Which pins must move could not be found: {error.cause}"]
            if moves is not None:
                also = [f"The nearest that locks is {_named(cell)}."] * (cell != cells[0])
                return cell, [fits, *also, *_must_move(own, cell, moves)]
        return cells[0], [fits, "No releases of the other packages were found to lock with it."]
    return None, []


def _named(cell: Cell) -> str:
    return f"{cell.torch} ({cell.accelerator.label})"


def _must_move(own: Cell, cell: Cell, moves: list[Moving]) -> list[str]:
    lines = [f"Python {own.python} -> {cell.python}"] * (own.python != cell.python)
    for want, version in sorted(moves, key=lambda move: (move.want.exported, move.want.line.place)):
        place = want.line if want.line.number else want.line.file
        lines.append(f"{place}: {want.requirement} -> {version or 'no release fits'}")
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    head = "These must move with it:" if lines else "No other pin must move."
    return [head, *(f"  {line}" for line in lines)]


def _on_the_pytorch_index(own: Cell, nearest: Cell | None, gpus: Gpus) -> list[str]:
    """That index has several builds of a release, so it may spare some of the way."""
    builds = suited_builds(own.platform, None, gpus, near=own.torch)
    if own.source == "pytorch" or not (build := next(builds, None)):
        return []
    low, high = sorted(map(Version, (own.torch, nearest.torch if nearest else own.torch)))
    is_nearer = nearest and build.torch != nearest.torch and low <= Version(build.torch) <= high
    if nearest and not is_nearer:
        return []
    return [
        f"The PyTorch index has torch {build.torch} for {build.variant.label}, which should suit "
        f'({"; ".join(build.caveats)}): use --source pytorch, or source = "pytorch" in a config.'
    ]
