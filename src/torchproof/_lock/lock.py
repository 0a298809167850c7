"""Tells whether each cell's lock still matches its inputs, and brings it up to date."""

import functools
import hashlib
import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchproof._errors import InputError, TorchproofError
from torchproof._lock.plan import Plan, describe_files, make_plan
from torchproof._model.cell import Cell
from torchproof._model.config import Config, LockerName, Request
from torchproof._model.lock import Lock, Move, Note, package_moves
from torchproof._records.locks import (
    NewerLockError,
    lock_filename,
    read_lock,
    without_secrets,
    write_lock,
)
from torchproof._resolve.problem import LockJob, Needs
from torchproof._store.store import Store
from torchproof._system.files import ForeignFileError, relative, shown
from torchproof._system.process import each
from torchproof._system.redact import for_hashing

if TYPE_CHECKING:
    from torchproof._lock.sources import Sources


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LockOptions:
    upgrade: bool = False
    as_of: date | None = None
    locker: LockerName | None = None


@dataclass(frozen=True)
class LockState:
    cell: Cell
    request: Request
    path: Path
    inputs: str
    lock: Lock | None
    problem: str = ""  # why it can't be used as it is
    other_owner: str = (
        ""  # another config wrote it from the same inputs, and only that may change it
    )


@dataclass(frozen=True)
class Locked:
    cell: Cell
    path: Path
    lock: Lock | None
    written: bool = False
    moves: tuple[Move, ...] = ()  # against the lock that it replaces
    error: TorchproofError | None = None

    @property
    def remarks(self) -> list[Note]:
        if not self.lock:
            return []
        omitted = [Note(f"left out: {reason}") for reason in self.lock.omitted]
        return [*self.lock.notes, *omitted, *(Note(f"moved: {move}") for move in self.moves)]


def lock_config(config: Config, options: LockOptions) -> tuple[Plan, list[Locked]]:
    with Store(config.mirrors).in_use():
        plan = make_plan(config, anew=options.upgrade or bool(options.as_of), as_of=options.as_of)
        return plan, lock_cells(plan, plan.cells, options)


def lock_cells(plan: Plan, cells: Iterable[Cell], options: LockOptions) -> list[Locked]:
    # One cell's failure stops no other, and leaves its old lock as it was.
    states = [lock_state(plan.config, cell, plan.cells[cell]) for cell in cells]
    results = {state.cell: Locked(state.cell, state.path, state.lock) for state in states}
    if due := [state for state in states if _is_due(state, options)]:
        from torchproof._lock.sources import Sources  # slow to import; reruns don't need it

        sources = Sources(plan.config, refresh=options.upgrade)
        relock = functools.partial(_relock, plan, sources, options)
        results |= {done.cell: done for done in each(relock, due, _workers(due))}
    if any(done.lock for done in results.values()):
        plan.save()
    return list(results.values())


def _workers(due: Sequence[LockState]) -> int:
    if any(state.cell.source == "conda-forge" for state in due):
        return 2  # each conda solve holds the whole channel's listing in memory
    return min(2 * (os.cpu_count() or 1), 8)


def _is_due(state: LockState, options: LockOptions) -> bool:
    if state.problem or not state.lock:
        return True
    other_date = options.as_of is not None and str(options.as_of) != state.lock.as_of
    other_locker = _locker(state, options.locker) not in (None, state.lock.locker)
    wanted = options.upgrade or other_date or other_locker
    if wanted and state.other_owner:
        log.warning("%s stays as it is: %s owns its lock", state.cell.id, state.other_owner)
    return wanted and not state.other_owner


def _locker(state: LockState, chosen: LockerName | None) -> LockerName | None:
    return None if state.cell.source == "conda-forge" else chosen


def _relock(plan: Plan, sources: "Sources", options: LockOptions, state: LockState) -> Locked:
    config, cell, old = plan.config, state.cell, state.lock
    again = f" again: {state.problem}" if state.problem and state.path.exists() else ""
    log.info("locking %s%s", cell.id, again)
    try:
        lock = sources.lock_request(_job(config, state, options), state.request)
        if old:
            sources.refuse_loss_to_an_outage(old, lock)
    except TorchproofError as error:
        return Locked(cell, state.path, None, error=error)
    lock = _as_stored(lock, config, state)
    write_lock(config.envs, lock)
    before = old or _predecessor(plan, cell)
    moves = package_moves(before.packages, lock.packages) if before else ()
    return Locked(cell, state.path, lock, written=True, moves=moves)


def _job(config: Config, state: LockState, options: LockOptions) -> LockJob:
    # Short of an upgrade, the old lock's date and versions stay.
    old = None if options.upgrade or options.as_of else state.lock
    kept_date = date.fromisoformat(old.as_of) if old and old.as_of else None
    return LockJob(
        state.cell,
        Needs(requirements=state.request.requirements),
        as_of=options.as_of or config.as_of or kept_date,
        limits=config.limits,
        locker=_locker(state, options.locker or config.locker),
        previous=old if config.as_of in (None, kept_date) else None,
    )


def _as_stored(lock: Lock, config: Config, state: LockState) -> Lock:
    lock = replace(without_secrets(lock), omissions_count=bool(lock.omitted))
    return replace(lock, owner=owner_name(config), inputs=state.inputs)


def _predecessor(plan: Plan, cell: Cell) -> Lock | None:
    if cell not in plan.successors:
        return None
    try:
        return read_lock(plan.config.envs / lock_filename(plan.successors[cell]))[0]
    except InputError:
        return None


def lock_state(config: Config, cell: Cell, request: Request) -> LockState:
    path, inputs = config.envs / lock_filename(cell), _inputs_digest(config, request)
    if not path.exists():
        return LockState(cell, request, path, inputs, None, "it has no lock")
    try:
        lock, unedited = read_lock(path)
    except (ForeignFileError, NewerLockError):
        raise
    except InputError as error:
        return LockState(cell, request, path, inputs, None, f"its lock is damaged: {error.cause}")
    problem = ""
    if lock.inputs != inputs or lock.cell != cell:
        problem = "its inputs have changed"
    elif not unedited:
        problem = "its lock was edited"
    owner = _other_owner(config, request, lock)
    if owner and problem:
        raise InputError(
            f"this lock belongs to {owner}, and doesn't match this config",
            where=shown(path),
            remedy="Set a `name` or another `envs` in the config; with --from, another --output.",
        )
    return LockState(cell, request, path, inputs, lock, problem, owner)


def owner_name(config: Config) -> str:
    return relative(config.path, config.envs)


def _other_owner(config: Config, request: Request, lock: Lock) -> str:
    """The other config that owns a lock, if any. A renamed or deleted one's may be taken over.

    So may that of `lock --from FILE`, by a config that asks for that file and nothing more.
    """
    owner = lock.owner.encode().decode("unicode_escape")  # the header is ASCII
    path = (config.envs / owner).resolve()
    own = (config.path, *(() if request.requirements else request.from_files[:1]))
    is_ours = any(path == file.resolve() for file in own)
    return shown(path) if not is_ours and path.is_file() else ""


def _inputs_digest(config: Config, request: Request) -> str:
    lines = sorted(map(_canonical, request.requirements))
    lines += [describe_files(request), f"limits {config.limits}", f"as-of {config.as_of}"]
    lines += [f"locker {config.locker}"] if config.locker == "pip-tools" else []
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _canonical(text: str) -> str:
    requirement = Requirement(text)
    requirement.name = canonicalize_name(requirement.name)
    return for_hashing(str(requirement))
