"""Builds cells on this machine one at a time, and probes each while the next is downloaded."""

import contextlib
import logging
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait

from torchproof._errors import ToolError
from torchproof._model.host import Environment, Host
from torchproof._model.lock import Lock
from torchproof._model.result import CellResult
from torchproof._probing.sharing import cells_at_once
from torchproof._run.cell_job import CellJob, Record, probe_cell
from torchproof._store.store import Copy, Store
from torchproof._system import disk, process

_ALIKE_BYTES = 10**9  # locks of about one size keep their order, and so share their packages
_POLL_SECONDS = 0.5  # on Windows, Ctrl-C doesn't end a longer wait

log = logging.getLogger(__name__)


def run_here(jobs: Sequence[CellJob], store: Store, host: Host, finished: Record) -> None:
    # The largest take longest to probe, and first they do so while the others download.
    jobs = sorted(jobs, key=lambda job: -(job.lock.size // _ALIKE_BYTES))
    # A user's checks may want a port or a file to themselves, and can write to shared packages.
    has_checks = any(job.users_checks for job in jobs)
    at_once, recording = 1 if has_checks or host.gpus else cells_at_once(), threading.Lock()

    def record(result: CellResult) -> None:
        with recording:
            finished(host, result)

    def probe(number: int, environment: Environment, lease: contextlib.ExitStack) -> None:
        job = jobs[number]
        with lease:
            try:
                if has_checks and number and not store.is_intact(environment):
                    lease.close()
                    environment = lease.enter_context(store.lease(job.lock))
                log.info("probing %s (%d of %d)", job.lock.cell.id, number + 1, len(jobs))
                result = _probe(job, environment, store, host)
            except (ToolError, OSError) as error:
                result = job.not_done(error)
            record(result)

    # The pool ends first, so no probe is still going when the leases are given back.
    with contextlib.ExitStack() as leases, process.pool(at_once) as probers:
        going: set[Future[None]] = set()
        for number, job in enumerate(jobs):
            lease = leases.enter_context(contextlib.ExitStack())
            while len(going) > at_once or (going and not store.fits_beside(job.lock)):
                going = _after_one(going)
            try:
                environment = lease.enter_context(store.lease(job.lock))
            except (ToolError, OSError) as error:
                record(job.not_done(error))
            else:
                going.add(probers.submit(probe, number, environment, lease))
        while going:
            going = _after_one(going)


def _after_one(going: set[Future[None]]) -> set[Future[None]]:
    """Those that are left once one has ended."""
    while not (ended := wait(going, _POLL_SECONDS, FIRST_COMPLETED).done):
        pass
    for future in ended:
        future.result()
    return going - ended


def _probe(job: CellJob, environment: Environment, store: Store, host: Host) -> CellResult:
    with contextlib.closing(_untouched_copies(job.lock, environment, store)) as copies:
        return probe_cell(job, environment, copies, host)


def _untouched_copies(lock: Lock, environment: Environment, store: Store) -> Generator[Copy]:
    """A copy for each check. One serves until written to, which may reach the original too."""
    with contextlib.ExitStack() as leases:
        while True:
            with store.copy_with_project(lock, environment) as copy:
                fingerprint = disk.fingerprint(copy.environment.root)
                yield copy
                while disk.fingerprint(copy.environment.root) == fingerprint:
                    yield copy
            environment = leases.enter_context(store.lease(lock))
