"""Proves the locks that can be built here, and hands their repairs on to those of other systems."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from torchproof._errors import ExitCode, TorchproofError, problem_if, worst
from torchproof._index.index import pypi_index
from torchproof._lock.lock import Locked, lock_state, store_for
from torchproof._lock.plan import Plan
from torchproof._lock.repairs import donor_for
from torchproof._model.lock import Lock, Note, Repair
from torchproof._model.result import ProbeResult
from torchproof._probing.checklist import failures
from torchproof._probing.host import detect_host
from torchproof._prove.history import History
from torchproof._prove.relocking import Relocker
from torchproof._prove.search import Search
from torchproof._prove.trials import MOST_BUILDS, Trials
from torchproof._run.checklists import Checklists, declared
from torchproof._system.redact import hide_secrets

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Proof:
    locked: Locked  # as it is stored now; its `outcome` tells what was seen and tried
    builds: int = 0
    code: ExitCode = ExitCode.OK


def prove_locks(plan: Plan, results: Sequence[Locked], *, anew: bool = False) -> list[Proof]:
    """A proof for each result, in order. With `anew`, stored repairs are tried without."""
    prover = _Prover(plan)
    with prover.store.in_use():
        here = [each for each in results if each.lock and each.cell.platform == prover.platform]
        proofs = {each.cell: prover.prove(each, anew=anew) for each in here}
        donors = [proof.locked.lock for proof in proofs.values() if proof.locked.lock]
        earlier = {repair for each in here if each.lock for repair in each.lock.repairs}
        return [proofs.get(each.cell) or prover.hand_on(each, donors, earlier) for each in results]


def prove_with_others(plan: Plan, locked: Locked) -> Proof:
    """Proves one lock, and hands its repairs on to that cell's current locks for other systems."""
    own = locked.cell
    states = [
        lock_state(plan.config, cell, request)
        for cell, request in plan.cells.items()
        if cell.platform != own.platform and (cell.python, cell.torch) == (own.python, own.torch)
    ]
    others = [Locked(each.cell, each.path, each.lock) for each in states if not each.problem]
    return prove_locks(plan, [locked, *others])[0]


def exit_code_of(proofs: Sequence[Proof]) -> ExitCode:
    if proofs and not any(proof.builds or proof.code or proof.locked.error for proof in proofs):
        log.error("No lock is for this system, so none could be proved.")
        return ExitCode.COULD_NOT_WORK
    return worst(proof.code for proof in proofs)


class _Prover:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._host = plan, detect_host()
        self.platform = self._host.platform
        self.store = store_for(plan.config, [gpu.capability for gpu in self._host.gpus])
        self._relocker, self._checklists = Relocker(plan), Checklists(plan.config)
        self._index = pypi_index(plan.config.mirrors)

    def prove(self, locked: Locked, *, anew: bool) -> Proof:
        assert locked.lock
        log.info("proving %s, in at most %d builds", locked.cell.id, MOST_BUILDS)
        checklist = self._checklists.of(locked.lock, self._plan.cells[locked.cell])
        timeout = self._plan.config.probe_timeout
        trials = Trials(checklist, self._relocker, self.store, self._host, timeout)
        owner, lock = self._relocker.other_owner(locked.lock), locked.lock
        try:
            lock = lock if owner else self._best(lock, trials, anew=anew)
            result = trials.probe(lock)
        except TorchproofError as error:
            log.error("%s could not be proved\n%s", locked.cell.id, error)
            cause = Note(f"not proved: {hide_secrets(error.cause)}".partition("\n")[0])
            unproved = dataclasses.replace(locked, lock=replace(locked.lock, proved=False))
            return Proof(_telling(unproved, [cause]), trials.builds, error.exit_code)
        finally:
            trials.discard_all_but(lock)
        lock = replace(lock, proved=not (failures(result) or lock.omitted))
        if owner:
            locked = dataclasses.replace(locked, lock=lock)
            locked = _telling(locked, [Note(f"nothing was stored: {owner} owns this lock")])
        else:
            locked = self._relocker.store(locked, lock)
        told = _report(lock, result, trials)
        return Proof(_telling(locked, told), trials.builds, problem_if(not lock.proved))

    def hand_on(self, locked: Locked, donors: Sequence[Lock], earlier: set[Repair]) -> Proof:
        """The donor's repairs take the place of those `earlier` ones that came from this system."""
        if not (lock := locked.lock):
            return Proof(locked)
        donor = donor_for(lock.cell, donors)
        # One that was proved on its own system knows better.
        if donor and not lock.proved and not self._relocker.other_owner(lock):
            theirs = {repair.package for repair in donor.repairs}
            own = (r for r in lock.repairs if r.package not in theirs and r not in earlier)
            repairs = (*donor.repairs, *own)
            try:
                if set(repairs) != set(lock.repairs):
                    locked = self._relocker.store(locked, self._relocker.settled(lock, repairs))
            except TorchproofError as error:
                log.error("%s could not take the repairs\n%s", lock.cell.id, error)
                return Proof(locked, code=error.exit_code)
        state = "proved earlier, on its own system" if lock.proved else "not proved"
        return Proof(_telling(locked, [Note(f"{state}: it needs {lock.cell.platform}")]))

    def _best(self, lock: Lock, trials: Trials, *, anew: bool) -> Lock:
        if anew and lock.repairs:
            held = {repair.package for repair in lock.repairs}
            free = replace(lock, pins=tuple(pin for pin in lock.pins if pin.name not in held))
            fresh = self._mended(self._relocker.settled(free, ()), trials)
            if not failures(trials.probe(fresh)):
                return fresh
        return self._mended(lock, trials)

    def _mended(self, start: Lock, trials: Trials) -> Lock:
        """Takes the failures in turn. Repairs stand only where they leave fewer, and no new one."""
        history = History(self._index, declared(start, self._plan.cells[start.cell]))
        lock, mended, hopeless = start, set[str](), set[str]()
        at_first = left = failures(trials.probe(lock))
        while failure := next((each for each in left if each.subject not in hopeless), None):
            log.info("%s", failure.told)
            # One that was mended before has been broken again: both sides must now be watched.
            subjects = mended if failure.subject in mended else {failure.subject}
            others = {each.subject for each in left} - hopeless - {failure.subject}
            found = Search(lock, trials.tester(lock, set(subjects)), history).mend(
                failure, refine=trials.tester(lock, set(subjects), waiting=len(others))
            )
            if not found:
                hopeless.add(failure.subject)
                continue
            lock = found
            mended.add(failure.subject)
            left = failures(trials.probe(lock, others)) if others else ()
            left = left or failures(trials.probe(lock))
        if lock is start:
            return start
        lock = self._relocker.settled(lock, lock.repairs)
        result = trials.probe(lock)
        remaining = {
            each.subject for each in (*failures(result), *trials.hidden(start, lock, result))
        }
        return lock if remaining < {each.subject for each in at_first} else start


def _report(lock: Lock, result: ProbeResult, trials: Trials) -> list[Note]:
    builds = f"{trials.builds} build{'s' * (trials.builds != 1)} of at most {MOST_BUILDS}"
    lines = [f"not checked here: {text}" for text in result.details.get("unchecked", ())]
    lines += [f"not counted: {text}" for text in result.details.get("doubts", ())]
    if not failures(result):
        told = "proved: it imports" if lock.proved else "NOT PROVED: it imports, but is partial"
        return [*map(Note, lines), Note(f"{told}, after {builds}")]
    lines += [f"fails: {failure.told}" for failure in failures(result)]
    lines += [f"tried {line}" for line in trials.tried]
    involved = {name for failure in failures(result) for name in failure.involved}
    if pinned := sorted(involved.intersection(trials.checklist.fixed)):
        lines.append(f"not moved, since you or the cell chose the version: {', '.join(pinned)}")
    lines += [
        f"no package in the lock has the module {failure.missing}: add one to the requirements"
        for failure in failures(result)
        if failure.missing and not failure.involved
    ]
    return [*map(Note, lines), Note(f"NOT PROVED, after {builds}")]


def _telling(locked: Locked, notes: Sequence[Note]) -> Locked:
    return dataclasses.replace(locked, outcome=(*locked.outcome, *notes))
