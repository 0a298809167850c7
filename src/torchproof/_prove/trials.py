"""Builds and probes the locks that one cell's proof tries, and counts the builds."""

import contextlib
import logging
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from torchproof._errors import ToolError
from torchproof._knowledge.names import versions_in
from torchproof._lock.upgrade import named_in
from torchproof._model.host import Environment, Host
from torchproof._model.lock import Lock, Repair
from torchproof._model.result import ProbeResult
from torchproof._probing.checklist import Checklist, Failure, excused, failures
from torchproof._probing.running import probe_variables, run_probes
from torchproof._prove.relocking import Relocker
from torchproof._prove.search import Tester, Trial
from torchproof._store.copies import share_bytecode
from torchproof._store.store import Store
from torchproof._store.uv import UninstallableError

MOST_BUILDS = 40
_MOST_LOCKS = 3 * MOST_BUILDS  # a hold that conflicts costs no build, but takes time too
_BUILDS_TO_FINISH = 3  # the lock that is written may differ from all that were tried
_BUILDS_A_FAILURE = 5

log = logging.getLogger(__name__)


class Trials:
    """A fault of the host, the network or a tool is raised: it is never a trial's result."""

    def __init__(
        self,
        checklist: Checklist,
        relocker: Relocker,
        store: Store,
        host: Host,
        timeout: float | None,
    ) -> None:
        self.checklist, self._relocker, self._store = checklist, relocker, store
        self._host, self._timeout = host, timeout
        self.tried: list[str] = []
        self._built: dict[str, Lock | None] = {}  # by digest; None for one that was cached
        self._results: dict[tuple[str, Checklist], ProbeResult] = {}
        self._locks = 0
        self._latest: Environment | None = None

    @property
    def builds(self) -> int:
        return len(self._built)

    def probe(self, lock: Lock, subjects: Collection[str] | None = None) -> ProbeResult:
        """Checks the whole list, or the part about these subjects."""
        checklist = self.checklist if subjects is None else self.checklist.about(subjects)
        if (lock.digest, checklist) not in self._results:
            self._built.setdefault(lock.digest, None if self._store.has(lock) else lock)
            with self._store.lease(lock) as environment:
                if self._latest and self._latest.root != environment.root:
                    share_bytecode(self._latest, environment)
                self._latest = environment
                (result,) = run_probes(
                    [checklist.probe],
                    environment,
                    self._host,
                    variables=probe_variables(environment, scrub=True),
                    timeout=self._timeout,
                )
            if result.outcome not in ("pass", "skipped") and not failures(result):
                raise ToolError(f"its packages could not be checked: {result.reason}")
            if result.outcome == "error":
                raise ToolError(f"the host stopped the check: {result.reason}")
            self._results[lock.digest, checklist] = result
        return self._results[lock.digest, checklist]

    def hidden(self, start: Lock, lock: Lock, result: ProbeResult) -> list[Failure]:
        """Imports that a moved package stops early, at something that the host lacks.

        They may never have reached their fault, so they don't show that a repair works.
        """
        moved = dict(versions_in(lock).items() - versions_in(start).items())
        earlier = (each for (digest, _), each in self._results.items() if digest == start.digest)
        known = {excuse.told for each in earlier for excuse in excused(each)}
        return [e for e in excused(result) if e.told not in known and moved.keys() & e.involved]

    def tester(self, start: Lock, subjects: Collection[str], waiting: int = 0) -> Tester:
        """It leaves builds for as many other failures as are `waiting`."""
        most = MOST_BUILDS - _BUILDS_TO_FINISH - waiting * _BUILDS_A_FAILURE

        def test(repairs: Sequence[Repair], *, leading: bool = True) -> Trial | None:
            if self.builds >= most or self._locks >= _MOST_LOCKS:
                return None
            lock = self._lock(start, repairs)
            if not lock or (leading and repairs[0] not in lock.repairs):
                self._tell(start, repairs[:1], "it conflicts with what else is needed")
                return None
            try:
                result = self.probe(lock, subjects)
            except UninstallableError as error:
                self._tell(start, lock.repairs, error.cause.partition("\n")[0])
                return None
            failure = next(iter(failures(result)), None)
            if not failure and (hidden := self.hidden(start, lock, result)):
                self._tell(start, lock.repairs, f"it can't be checked here: {hidden[0].told}")
                return None
            self._tell(start, lock.repairs, failure.told if failure else "it imports")
            return Trial(lock, failure)

        return test

    def discard_all_but(self, kept: Lock) -> None:
        for lock in filter(None, self._built.values()):
            if lock.digest != kept.digest:
                with contextlib.suppress(ToolError, OSError):  # the next prune gets it
                    self._store.discard(lock)

    def _lock(self, start: Lock, repairs: Sequence[Repair]) -> Lock | None:
        """A new hold gives that very release, or nothing is learnt of it."""
        self._locks += 1
        exact = {each if each in start.repairs else _exact(each): each for each in repairs}
        lock = self._relocker.with_repairs(start, tuple(exact))
        kept = {each.package for each in lock.repairs}
        if any(r.package not in kept and named_in(lock, [r.package]) for r in start.repairs):
            return None
        return replace(lock, repairs=tuple(exact[each] for each in lock.repairs))

    def _tell(self, start: Lock, repairs: Sequence[Repair], outcome: str) -> None:
        new = [_exact(each).requirement for each in repairs if each not in start.repairs]
        listed = ", ".join(new[:4]) + (f" and {len(new) - 4} more" if len(new) > 4 else "")
        if new and (line := f"{listed}: {outcome}") not in self.tried:
            self.tried.append(line)
            log.info("  %s", line)


def _exact(repair: Repair) -> Repair:
    return replace(repair, specifier=repair.specifier.replace("<=", "=="))
