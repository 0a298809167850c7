"""Applies what `--prove` found to a lock. A repair gives way to everything that the user asks."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from torchproof._lock.upgrade import named_in
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock, Repair, warning
from torchproof._resolve.demands import Demand
from torchproof._resolve.problem import ConflictError, LockJob


def repaired(job: LockJob, plain: Lock, attempt: Callable[[LockJob], Lock]) -> Lock:
    """The job's lock with each of its repairs that can stand, the first ones foremost.

    `plain` is its lock with none. The job's needs are settled, so no pin is loosened for a repair.
    """
    kept, dropped, lock = list(job.repairs), [], plain
    while kept:
        try:
            lock = attempt(_with(job, kept))
            if len(lock.omitted) <= len(plain.omitted):
                break
            named = [note.package for note in lock.omitted]
        except ConflictError as conflict:
            named = list(conflict.packages)
        lock = plain
        dropped.append(next((r for r in reversed(kept) if r.package in named), kept[-1]))
        kept.remove(dropped[-1])
    lost = [
        warning(f"the repair {each.requirement} no longer fits, and was dropped; lock with --prove")
        for each in dropped
    ]
    applied = tuple(each for each in kept if named_in(lock, [each.package]))
    return replace(lock, repairs=applied, notes=(*lock.notes, *lost))


def _with(job: LockJob, repairs: Sequence[Repair]) -> LockJob:
    needs = replace(
        job.needs,
        requirements=(*job.needs.requirements, *(r.package for r in repairs if r.added)),
        constraints=(*job.needs.constraints, *(r.requirement for r in repairs if r.specifier)),
    )
    return replace(job, needs=needs, asked=(*job.asked, *map(_demand, repairs)), repairs=())


def _demand(repair: Repair) -> Demand:
    told = (
        f"torchproof's repair is {repair.requirement} ({repair.reason}), and "
        "`lock --upgrade --prove` would try without it"
    )
    by = f"torchproof's repair {repair.requirement}"
    return Demand(repair.package, by, repair.specifier, told, "limit")


def donor_for(cell: Cell, locks: Iterable[Lock]) -> Lock | None:
    """The lock of another system whose repairs suit this cell, at best of its Python and torch."""
    others = [lock for lock in locks if lock.cell.platform != cell.platform]
    alike = [lock for lock in others if lock.cell.python == cell.python]
    same = [lock for lock in alike if lock.cell.torch == cell.torch]
    # With several other releases of torch, nothing says which is the nearest in what it needs.
    is_only = len({(lock.cell.python, lock.cell.torch) for lock in alike or others}) == 1
    fitting = same or (alike or others if is_only else [])
    return max(fitting, key=lambda lock: (lock.proved, len(lock.repairs)), default=None)
