"""Chooses the cells of a run, and gets each a lock that matches its inputs."""

import fnmatch
import logging
from collections.abc import Sequence

from torchproof._catalog.selection import shard
from torchproof._errors import InputError, ProblemFoundError, suggest
from torchproof._lock.lock import Locked, LockOptions, lock_cells, lock_state
from torchproof._lock.plan import Plan, make_plan, stored_plan
from torchproof._model.cell import Cell
from torchproof._model.config import Config
from torchproof._model.platform import host_platform
from torchproof._system.files import shown

_RELOCK = "Run `torchproof lock`, or leave out --locked."
_MOST_ABSENT = 5

log = logging.getLogger(__name__)


def plan_for_run(config: Config, *, locked: bool) -> Plan:
    plan = stored_plan(config) if locked else make_plan(config)
    if locked and (plan.unanswered or not plan.cells):
        cause = "the config has changed since it was locked, or was never locked"
        plan.failures.append(ProblemFoundError(cause, where=shown(config.path), remedy=_RELOCK))
    if not plan.cells:
        raise plan.failures[0]
    for failure in plan.failures:
        log.error("%s", failure)
    for reason in plan.brief_absences(_MOST_ABSENT):
        log.info("no build: %s", reason)
    return plan


def choose_cells(plan: Plan, only: Sequence[str], part: tuple[int, int] | None) -> list[Cell]:
    by_id = {cell.id: cell for cell in plan.cells}
    for pattern in only:
        if not fnmatch.filter(by_id, pattern):
            widened = f"*{pattern.strip('*')}*"
            remedy = f'Did you mean "{widened}"?' if fnmatch.filter(by_id, widened) else ""
            remedy = remedy or suggest(pattern, list(by_id)[:20])
            raise InputError(f'no cell matches "{pattern}"', where="--only", remedy=remedy)
    cells = [
        cell
        for cell in plan.cells
        if not only or any(fnmatch.fnmatch(cell.id, pattern) for pattern in only)
    ]
    if part is None:
        return cells
    # Only cells that can run here are split, so that each OS has its own shards.
    return shard([cell for cell in cells if cell.platform == host_platform()], *part)


def locks_for_run(plan: Plan, cells: Sequence[Cell], *, locked: bool) -> list[Locked]:
    results = [_as_it_is(plan, cell) for cell in cells] if locked else []
    results = results or lock_cells(plan, cells, LockOptions())
    for result in results:
        if result.error:
            log.error("%s has no usable lock\n%s", result.cell.id, result.error)
        for note in result.remarks if result.written else ():
            level = logging.WARNING if note.concern else logging.INFO
            log.log(level, "%s: %s", result.cell.id, note.concern or note)
    return results


def _as_it_is(plan: Plan, cell: Cell) -> Locked:
    state = lock_state(plan.config, cell, plan.cells[cell])
    if not state.problem:
        return Locked(cell, state.path, state.lock)
    return Locked(cell, state.path, None, error=ProblemFoundError(state.problem, remedy=_RELOCK))
