"""Locks a plan's cells again with other repairs, and stores what a proof ends with."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from torchproof._lock.lock import Locked, LockOptions, LockState, as_stored, lock_job, lock_state
from torchproof._lock.plan import Plan
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock, Repair, package_moves
from torchproof._records.locks import write_lock

if TYPE_CHECKING:
    from torchproof._lock.sources import Sources


class Relocker:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._state = functools.cache(self._read_state)

    @functools.cached_property
    def _sources(self) -> "Sources":
        from torchproof._lock.sources import Sources  # slow to import; a sound lock needs none

        return Sources(self._plan.config)

    def other_owner(self, lock: Lock) -> str:
        return self._state(lock.cell).other_owner

    def with_repairs(self, lock: Lock, repairs: Sequence[Repair]) -> Lock:
        """With those of the repairs that can stand. Its other pins stay wherever they can."""
        config, state = self._plan.config, dataclasses.replace(self._state(lock.cell), lock=lock)
        options = LockOptions(locker="pip-tools" if lock.locker == "pip-tools" else None)
        job = replace(lock_job(config, state, options), previous=lock, repairs=tuple(repairs))
        return as_stored(self._sources.lock_request(job, state.request), config, state)

    def settled(self, lock: Lock, repairs: Sequence[Repair]) -> Lock:
        """The same, in the order in which repairs are stored."""
        return self.with_repairs(lock, sorted(repairs))

    def store(self, locked: Locked, lock: Lock) -> Locked:
        if not locked.lock or lock == locked.lock:
            return locked
        write_lock(self._plan.config.envs, lock)
        # From before this command, where it had a lock then.
        before = locked.lock.releases | {move.name: move.old or "" for move in locked.moves}
        moves = package_moves({name: v for name, v in before.items() if v}, lock.releases)
        return dataclasses.replace(locked, lock=lock, written=True, moves=moves)

    def _read_state(self, cell: Cell) -> LockState:
        return lock_state(self._plan.config, cell, self._plan.cells[cell])
