"""Builds and probes cells on this machine, downloading the next while one is probed."""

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

_ALIKE_BYTES = 10**9  # locks of about one size keep their order, and so share their packages

log = logging.getLogger(__name__)


def run_here(jobs: Sequence[CellJob], store: Store, host: Host, finished: Record) -> None:
    # The largest take longest to probe, and first they do so while the others download.
    jobs = sorted(jobs, key=lambda job: -(job.lock.size // _ALIKE_BYTES))
    leases = [contextlib.ExitStack() for _ in jobs]
    builds: dict[int, Future[Environment]] = {}

    def build(number: int) -> Environment:
        return leases[number].enter_context(store.lease(jobs[number].lock))

    # The pool ends first, so no build is still going when the leases are given back.
    with contextlib.ExitStack() as all_leases, process.pool(1) as builder:
        for lease in leases:
            all_leases.push(lease)
        for number, job in enumerate(jobs):
            try:
                environment = builds.pop(number).result() if number in builds else build(number)
                if number and jobs[number - 1].users_checks and not store.is_intact(environment):
                    leases[number].close()
                    environment = build(number)
                if number + 1 < len(jobs) and store.fits_beside(jobs[number + 1].lock):
                    builds[number + 1] = builder.submit(build, number + 1)
                log.info("probing %s (%d of %d)", job.lock.cell.id, number + 1, len(jobs))
                result = _probe(job, environment, store, host)
            except (ToolError, OSError) as error:
                result = job.not_done(error)
            finished(host, result)
            leases[number].close()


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
