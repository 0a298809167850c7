"""Builds each cell here, where the network is, and probes it in a Slurm job."""

import contextlib
import dataclasses
import hashlib
import logging
import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

import submitit

from torchproof._errors import ToolError
from torchproof._model.config import Slurm
from torchproof._model.environment import Environment
from torchproof._model.host import Host
from torchproof._model.result import CellResult
from torchproof._probing.host import detect_host
from torchproof._run import slurm_queue
from torchproof._run.cell_job import CellJob, Finished, probe_cell
from torchproof._store.store import Store
from torchproof._system.files import work_dir

log = logging.getLogger(__name__)


class _Submitted(NamedTuple):
    cell_job: CellJob
    job: "submitit.Job[tuple[Host, CellResult]]"
    held: contextlib.ExitStack  # keeps its environment from eviction


class SlurmExecutor:
    def __init__(self, settings: Slurm) -> None:
        self._settings = settings
        self._queue = slurm_queue.Queue(settings, work_dir("slurm"))

    @property
    def place(self) -> str:
        nodes = f"{self._settings.partition} {self._settings.gpus}"
        return f"-slurm-{hashlib.sha256(nodes.encode()).hexdigest()[:8]}"

    def execute(
        self, jobs: Sequence[CellJob], store: Store, host: Host, finished: Finished
    ) -> None:
        waiting, running = list(jobs), dict[str, _Submitted]()
        try:
            while waiting or running:
                if waiting and (not running or store.fits_beside(waiting[0].lock)):
                    self._submit(waiting.pop(0), store, running, host, finished)
                else:
                    time.sleep(slurm_queue.POLL_SECONDS)
                for job_id, state in self._queue.ended(list(running)).items():
                    _collect(running.pop(job_id), state, host, finished)
        finally:
            self._queue.cancel_all()
            for submitted in running.values():
                submitted.held.close()

    def _submit(
        self,
        job: CellJob,
        store: Store,
        running: dict[str, _Submitted],
        host: Host,
        finished: Finished,
    ) -> None:
        try:
            with contextlib.ExitStack() as held:
                environment, copy = held.enter_context(store.lease(job.lock)), None
                if any(not probe.builtin for probe in job.probes):
                    copy = held.enter_context(store.private_copy(environment))
                submitted = self._queue.submit(_on_the_node, job, environment, copy)
                running[submitted.job_id] = _Submitted(job, submitted, held.pop_all())
        except (ToolError, OSError) as error:
            finished(job.known_host or host, job.not_done(error))
        else:
            log.info("submitted %s as Slurm job %s", job.lock.cell.id, submitted.job_id)


def _collect(submitted: _Submitted, state: str, host: Host, finished: Finished) -> None:
    with submitted.held:
        try:
            host, result = slurm_queue.result_of(submitted.job, state)
            log.info("%s: %s", result.id, result.verdict)
        except ToolError as error:
            host, result = submitted.cell_job.known_host or host, submitted.cell_job.not_done(error)
        finished(host, result)


def _on_the_node(
    job: CellJob, environment: Environment, copy: Environment | None
) -> tuple[Host, CellResult]:
    # submitit ignores SIGTERM, and would go on to record the probes that Slurm killed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    host = detect_host()
    if host != job.known_host:
        job = dataclasses.replace(job, known={})
    return host, probe_cell(job, environment, copy, host)
