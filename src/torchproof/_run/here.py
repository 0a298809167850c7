"""Builds and probes cells on this machine, downloading the next ones while one is probed."""

import contextlib
import logging
from collections.abc import Generator, Sequence
from concurrent.futures import Future

from torchproof._errors import ToolError
from torchproof._model.host import Environment, Host
from torchproof._model.lock import Lock
from torchproof._model.result import CellResult
from torchproof._run.cell_job import CellJob, Record, probe_cell
from torchproof._store.store import Store
from torchproof._system import disk, process

_AHEAD = 2  # cells that are built, one at a time, while another is probed
_ALIKE_BYTES = 10**9  # locks of about one size keep their order, and so share their packages

log = logging.getLogger(__name__)


def run_here(jobs: Sequence[CellJob], store: Store, host: Host, finished: Record) -> None:
    # The largest take longest to probe, and first they do so while the others download.
    jobs = sorted(jobs, key=lambda job: -(job.lock.size // _ALIKE_BYTES))
    leases = [contextlib.ExitStack() for _ in jobs]
    builds: dict[int, Future[Environment | None]] = {}

    def build(number: int) -> Environment:
        return leases[number].enter_context(store.lease(jobs[number].lock))

    def build_ahead(number: int, before: Future[Environment | None] | None) -> Environment | None:
        """Never with space that an earlier cell is still waiting for."""
        in_turn = before is None or before.exception() or before.result()
        return build(number) if in_turn and store.fits_beside(jobs[number].lock) else None

    # The pool ends first, so no build is still going when the leases are given back.
    with contextlib.ExitStack() as all_leases, process.pool(1) as builder:
        for lease in leases:
            all_leases.push(lease)
        for number, job in enumerate(jobs):
            try:
                early = builds.pop(number).result() if number in builds else None
                environment = early or build(number)
                exposed = early and any(each.users_checks for each in jobs[:number][-_AHEAD:])
                if exposed and not store.is_intact(environment):
                    leases[number].close()
                    environment = build(number)
                for later in range(number + 1, len(jobs))[:_AHEAD]:
                    if later not in builds or _was_put_off(builds[later]):
                        builds[later] = builder.submit(build_ahead, later, builds.get(later - 1))
                log.info("probing %s (%d of %d)", job.lock.cell.id, number + 1, len(jobs))
                result = _probe(job, environment, store, host)
            except (ToolError, OSError) as error:
                result = job.not_done(error)
            finished(host, result)
            leases[number].close()


def _was_put_off(build: Future[Environment | None]) -> bool:
    return build.done() and not build.exception() and build.result() is None


def _probe(job: CellJob, environment: Environment, store: Store, host: Host) -> CellResult:
    with contextlib.closing(_untouched_copies(job.lock, environment, store)) as copies:
        return probe_cell(job, environment, copies, host)


def _untouched_copies(lock: Lock, environment: Environment, store: Store) -> Generator[Environment]:
    """A copy for each check. One serves until written to, which may reach the original too."""
    with contextlib.ExitStack() as leases:
        while True:
            with store.private_copy(environment) as copy:
                fingerprint = disk.fingerprint(copy.root)
                yield copy
                while disk.fingerprint(copy.root) == fingerprint:
                    yield copy
            environment = leases.enter_context(store.lease(lock))
