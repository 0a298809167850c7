"""Tells whether each cell's lock still matches its inputs, and brings it up to date."""

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchproof._errors import InputError, TorchproofError
from torchproof._lock.dates import how_to_lift
from torchproof._lock.plan import Plan, describe_files, make_plan
from torchproof._lock.repairs import donor_for
from torchproof._lock.upgrade import named_in, refuse_unknown, refuse_unmovable
from torchproof._model.cell import Cell
from torchproof._model.config import Config, LockerName, Request
from torchproof._model.lock import Lock, Move, Note, Repair, package_moves
from torchproof._records.locks import (
    NewerLockError,
    has_its_sources,
    has_repairs,
    lock_filename,
    read_all_locks,
    read_lock,
    sources_filename,
    without_secrets,
    write_lock,
)
from torchproof._resolve.problem import LockJob, Needs
from torchproof._store.source.origins import Origins
from torchproof._store.store import Store
from torchproof._system.files import ForeignFileError, relative, shown
from torchproof._system.process import each
from torchproof._system.redact import for_hashing, hide_secrets

if TYPE_CHECKING:
    from torchproof._knowledge.suited import Gpus
    from torchproof._lock.sources import Sources


log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LockOptions:
    upgrade: bool = False
    as_of: date | None = None
    locker: LockerName | None = None
    packages: tuple[str, ...] = ()  # to upgrade, while the other pins and the plan stay
    undated: bool = False  # drop the date that a lock has stored
    only: tuple[str, ...] = ()  # patterns of the cell ids for which the plan may move
    gpus: "Gpus | None" = None  # keep to the builds that suit them

    @property
    def anew(self) -> bool:
        return self.upgrade or bool(self.as_of and not self.packages)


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
    outcome: tuple[Note, ...] = ()  # what else came of the options, even where nothing is written

    @property
    def remarks(self) -> list[Note]:
        if not self.lock:
            return []
        built = [Note(f"built in a second step: {s.name} {s.release}") for s in self.lock.sources]
        omitted = [Note(f"left out: {reason}") for reason in self.lock.omitted]
        moved = [Note(f"moved: {move}") for move in self.moves]
        repairs = [Note(f"repair: {repair}") for repair in self.lock.repairs]
        doubts = () if self.lock.proved else self.lock.doubts
        return [*self.lock.notes, *doubts, *built, *repairs, *omitted, *moved, *self.outcome]


def lock_config(
    config: Config, options: LockOptions, choose: Callable[[Plan], Iterable[Cell]]
) -> tuple[Plan, list[Locked]]:
    refuse_unmovable(options.packages)
    if options.undated and config.as_of:
        raise InputError(
            f"--no-as-of can't lift the date that `as-of` sets here, {config.as_of}",
            where=shown(config.path),
            remedy="Remove that setting, then lock with --no-as-of again.",
        )
    with Store(config.mirrors).in_use():
        plan = make_plan(config, anew=options.anew, as_of=options.as_of, only=options.only)
        if not (gpus := options.gpus):
            return plan, lock_cells(plan, choose(plan), options)
        from torchproof._lock.machine import plan_for_machine, refusals  # slow to import

        plan_for_machine(plan, plan.cells, gpus, anew=options.anew, as_of=options.as_of)
        cells = list(choose(plan))
        plan.failures += refusals(plan, cells, gpus, options.as_of)
        suited = [cell for cell in cells if not gpus.objection(cell)]
        for cell in (cell for cell in cells if suited and cell not in suited):
            log.info("passed over %s: %s", cell.id, gpus.objection(cell))
        return plan, lock_cells(plan, suited, options)


def store_for(config: Config, gpus: Sequence[str | None] = ()) -> Store:
    """The cache, as this config builds in it. `gpus` are the capabilities to compile for."""
    mirrors = config.mirrors
    if any(r.has_files or any("@" in text for text in r.requirements) for r in config.requests):
        # An index or a repository that those name: only there are its credentials.
        from torchproof._project.reading import mirrors_for

        mirrors = mirrors_for(config)
    origins = Origins(mirrors, config.envs, config.reports)
    return Store(
        mirrors, disk_budget=config.disk_budget, origins=origins, gpus=list(filter(None, gpus))
    )


def lock_cells(plan: Plan, cells: Iterable[Cell], options: LockOptions) -> list[Locked]:
    # One cell's failure stops no other, and leaves its old lock as it was.
    states = [lock_state(plan.config, cell, plan.cells[cell]) for cell in cells]
    locks = [state.lock for state in states if state.lock]
    refuse_unknown(options.packages, locks, all_current=not any(s.problem for s in states))
    results = {state.cell: Locked(state.cell, state.path, state.lock) for state in states}
    if due := [state for state in states if _is_due(state, options)]:
        from torchproof._lock.sources import Sources  # slow to import; reruns don't need it

        refresh = options.upgrade or bool(options.packages)
        sources = Sources(plan.config, refresh=refresh, gpus=plan.gpus)
        inherits = any(not state.lock for state in due) and has_repairs(plan.config.envs)
        others = read_all_locks(plan.config.envs) if inherits else []
        relock = functools.partial(_relock, plan, sources, options, others)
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
    other_date |= options.undated and bool(state.lock.as_of)
    other_locker = _locker(state, options.locker) not in (None, state.lock.locker)
    named = bool(named_in(state.lock, options.packages))
    wanted = options.upgrade or other_date or other_locker or named
    if wanted and state.other_owner:
        log.warning("%s stays as it is: %s owns its lock", state.cell.id, state.other_owner)
    return wanted and not state.other_owner


def _locker(state: LockState, chosen: LockerName | None) -> LockerName | None:
    return None if state.cell.source == "conda-forge" else chosen


def _relock(
    plan: Plan, sources: "Sources", options: LockOptions, others: Sequence[Lock], state: LockState
) -> Locked:
    config, cell, old = plan.config, state.cell, state.lock
    again = f" again: {state.problem}" if state.problem and state.path.exists() else ""
    log.info("locking %s%s", cell.id, again)
    job = replace(
        lock_job(config, state, options),
        repairs=old.repairs if old else _inherited_repairs(plan, cell, others),
    )
    try:
        lock = sources.lock_request(job, state.request)
        if old:
            sources.refuse_loss_to_an_outage(old, lock)
    except TorchproofError as error:
        return Locked(cell, state.path, None, error=error)
    outcome = [note.reworded(hide_secrets) for note in lock.holds]
    lock = as_stored(lock, config, state)
    if old and not state.problem and old.digest == lock.digest:
        lock = replace(lock, proved=old.proved)
    if old and options.packages and not state.problem and _is_as_it_was(old, lock):
        return Locked(cell, state.path, old, outcome=tuple(outcome))
    write_lock(config.envs, lock)
    before = old or _predecessor(plan, cell)
    moves = package_moves(before.releases, lock.releases) if before else ()
    if old and options.packages:
        outcome = [*_rebuilds(old, lock), *outcome]
    if old and old.as_of and options.undated:
        outcome.append(Note(f"lifted: the as-of date, {old.as_of}"))
    return Locked(cell, state.path, lock, written=True, moves=moves, outcome=tuple(outcome))


def _inherited_repairs(plan: Plan, cell: Cell, others: Sequence[Lock]) -> tuple[Repair, ...]:
    """For a first lock: those of the cell that it replaces, or else of another system's."""
    own = [lock for lock in others if lock.owner == owner_name(plan.config)]
    replaced = [
        lock
        for lock in own
        if lock.cell not in plan.cells
        and (lock.cell.platform, lock.cell.python) == (cell.platform, cell.python)
    ]
    latest = max(replaced, key=lambda lock: lock.cell.sort_key, default=None)
    donor = latest or donor_for(cell, own)
    return donor.repairs if donor else ()


def _is_as_it_was(old: Lock, new: Lock) -> bool:
    # Not by digest: a further file of a locked release is no reason to make its results stale.
    def facts(lock: Lock) -> tuple[object, ...]:
        return lock.releases, lock.conda_pins, lock.as_of, lock.locker, len(lock.omitted)

    return facts(old) == facts(new)


def _rebuilds(old: Lock, new: Lock) -> list[Note]:
    before = {(pin.name, pin.version): pin.filename for pin in old.conda_pins}
    pairs = ((before.get((p.name, p.version), p.filename), p.filename) for p in new.conda_pins)
    return [Note(f"moved: {was} -> {now}") for was, now in pairs if was != now]


def lock_job(config: Config, state: LockState, options: LockOptions) -> LockJob:
    # Short of an upgrade, the old lock's date and versions stay.
    old = None if options.anew else state.lock
    kept_date = date.fromisoformat(old.as_of) if old and old.as_of and not options.undated else None
    return LockJob(
        state.cell,
        Needs(requirements=state.request.requirements),
        as_of=options.as_of or config.as_of or kept_date,
        limits=config.limits,
        locker=_locker(state, options.locker or config.locker),
        previous=old if options.packages or config.as_of in (None, kept_date) else None,
        repositories=tuple(s.location for s in state.lock.sources) if state.lock else (),
        upgrade=named_in(old, options.packages),
        lift=how_to_lift(config, by_flag=bool(options.as_of)),
    )


def as_stored(lock: Lock, config: Config, state: LockState) -> Lock:
    lock = replace(without_secrets(lock), omissions_count=bool(lock.omitted), holds=())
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
    elif changed := next(_changed_folders(config, lock), ""):
        problem = f"what {changed} needs has changed"
    elif not has_its_sources(config.envs, lock):
        problem = f"{sources_filename(cell)} is missing or was edited"
    owner = _other_owner(config, request, lock)
    if owner and problem:
        raise InputError(
            f"this lock belongs to {owner}, and doesn't match this config",
            where=shown(path),
            remedy="Set a `name` or another `envs` in the config; with --from, another --output.",
        )
    return LockState(cell, request, path, inputs, lock, problem, owner)


def _changed_folders(config: Config, lock: Lock) -> Iterator[str]:
    for source in filter(None, [lock.project, *lock.sources]):
        if source.kind == "folder":
            folder = Path(os.path.normpath(config.envs.parent / source.location))
            if _declared(folder, source.extras) != source.declares:
                yield source.name


@functools.cache
def _declared(folder: Path, extras: tuple[str, ...]) -> str:
    from torchproof._project.packages import declared_state  # slow to import

    return declared_state(folder, extras)


def owner_name(config: Config) -> str:
    return relative(config.path, config.envs)


def _other_owner(config: Config, request: Request, lock: Lock) -> str:
    """The other config that owns a lock, if any. A renamed or deleted one's may be taken over.

    So may that of `lock --from FILE`, by a config that asks for that file and nothing more.
    """
    owner = lock.owner.encode().decode("unicode_escape")  # the header is ASCII
    path = (config.envs / owner).resolve()
    own = (
        config.path,
        *(() if request.requirements or request.project else request.from_files[:1]),
    )
    is_ours = any(path == file.resolve() for file in own)
    return shown(path) if not is_ours and path.is_file() else ""


def _inputs_digest(config: Config, request: Request) -> str:
    lines = sorted(map(_canonical, request.requirements))
    lines += [describe_files(request), f"limits {config.limits}", f"as-of {config.as_of}"]
    lines += [f"locker {config.locker}"] if config.locker == "pip-tools" else []
    lines += [f"glibc {config.glibc}"] if config.glibc_on(request.platform) else []
    if own := request.project:
        lines.append(f"project {relative(own.folder, config.folder)} {own.extras}")
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _canonical(text: str) -> str:
    requirement = Requirement(text)
    requirement.name = canonicalize_name(requirement.name)
    return for_hashing(str(requirement))
