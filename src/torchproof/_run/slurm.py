"""Builds each cell here, where the network is, and probes it in a Slurm job.

submitit submits the jobs, and `squeue` says what became of them. submitit would ask `sacct`,
which many clusters lack: there a cancelled job would be awaited forever.
"""

import contextlib
import dataclasses
import getpass
import hashlib
import logging
import math
import pickle
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import submitit

from torchproof._errors import ToolError
from torchproof._model.config import Slurm
from torchproof._model.host import Environment, Host
from torchproof._model.result import CellResult
from torchproof._probing.host import detect_host
from torchproof._run.cell_job import CellJob, Record, probe_cell
from torchproof._store.store import Copy, Store
from torchproof._system import process
from torchproof._system.files import work_dir
from torchproof._system.redact import secrets_handed_on

Value = TypeVar("Value")

POLL_SECONDS = 2.0
_SILENT_POLLS = 60  # of a controller that doesn't answer, before its jobs count as lost
_FILE_GRACE_SECONDS = 60  # a network file system may show a result late
_ENDED = frozenset(
    "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED"  # noqa: SIM905
    " TIMEOUT".split()
)
GONE = "GONE"

log = logging.getLogger(__name__)


class _Submitted(NamedTuple):
    cell_job: CellJob
    job: "submitit.Job[tuple[Host, CellResult]]"
    held: contextlib.ExitStack  # keeps its environment from eviction


class SlurmExecutor:
    def __init__(self, settings: Slurm) -> None:
        self._settings = settings
        self._queue = Queue(settings, work_dir("slurm"))

    @property
    def place(self) -> str:
        nodes = f"{self._settings.partition} {_gpus(self._settings)}"
        return f"-slurm-{hashlib.sha256(nodes.encode()).hexdigest()[:8]}"

    def execute(self, jobs: Sequence[CellJob], store: Store, host: Host, finished: Record) -> None:
        waiting, running = list(jobs), dict[str, _Submitted]()
        try:
            while waiting or running:
                if waiting and (not running or store.fits_beside(waiting[0].lock)):
                    self._submit(waiting.pop(0), store, running, host, finished)
                else:
                    time.sleep(POLL_SECONDS)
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
        finished: Record,
    ) -> None:
        try:
            with contextlib.ExitStack() as held:
                environment = held.enter_context(store.lease(job.lock))
                checks = [probe for probe in job.probes if not probe.builtin]
                copies = [
                    held.enter_context(store.copy_with_project(job.lock, environment))
                    for _ in checks
                ]
                submitted = self._queue.submit(_on_the_node, job, environment, copies)
                running[submitted.job_id] = _Submitted(job, submitted, held.pop_all())
        except (ToolError, OSError) as error:
            finished(job.known_host or host, job.not_done(error))
        else:
            log.info("submitted %s as Slurm job %s", job.lock.cell.id, submitted.job_id)


def _gpus(settings: Slurm) -> str:
    """As --gres has them: "2", or "a100:2"."""
    return f"{settings.gpu_type}:{settings.gpus}" if settings.gpu_type else str(settings.gpus)


def _collect(submitted: _Submitted, state: str, host: Host, finished: Record) -> None:
    with submitted.held:
        try:
            host, result = result_of(submitted.job, state)
            log.info("%s: %s", result.id, result.verdict)
        except ToolError as error:
            host, result = submitted.cell_job.known_host or host, submitted.cell_job.not_done(error)
        finished(host, result)


def _on_the_node(
    job: CellJob, environment: Environment, copies: list[Copy]
) -> tuple[Host, CellResult]:
    # submitit ignores SIGTERM, and would go on to record the probes that Slurm killed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    host = detect_host()
    if host != job.known_host:
        job = dataclasses.replace(job, known={})
    return host, probe_cell(job, environment, iter(copies), host)


class Queue:
    """The jobs of one run. They share a name, by which they are all found and cancelled."""

    def __init__(self, settings: Slurm, folder: Path) -> None:
        if not shutil.which("sbatch"):
            remedy = "Run this on a Slurm login node, or leave out --executor."
            raise ToolError("there is no sbatch on PATH", remedy=remedy)
        self._name = f"torchproof-{secrets.token_hex(4)}"
        self._silent = 0
        self._executor = submitit.SlurmExecutor(folder / self._name)
        wanted = {
            "partition": settings.partition,
            "account": settings.account,
            "cpus_per_task": settings.cpus,
            "gres": f"gpu:{_gpus(settings)}" if settings.gpus else None,
            "mem": f"{math.ceil(settings.memory / 2**20)}M" if settings.memory else None,
            "qos": settings.qos,
        }
        self._executor.update_parameters(
            job_name=self._name,
            time=settings.minutes,
            signal_delay_s=5,
            additional_parameters={"no-requeue": True},
            **{key: value for key, value in wanted.items() if value},
        )

    def submit(self, function: Callable[..., Value], *arguments: Any) -> "submitit.Job[Value]":
        try:
            with secrets_handed_on():
                return self._executor.submit(function, *arguments)
        except submitit.core.utils.FailedJobError as error:
            remedy = "Check the config's [slurm] table against `sinfo`."
            raise ToolError(f"Slurm refused the job: {error}".strip(), remedy=remedy) from error

    def ended(self, job_ids: list[str]) -> dict[str, str]:
        """The final state of those that have one."""
        filters = [f"--user={getpass.getuser()}", f"--name={self._name}", "--states=all"]
        # Without --all, it leaves out the jobs in hidden partitions.
        command = ["squeue", "--all", "--noheader", "--format=%i %T", *filters]
        listed = process.run(command, timeout=60)
        self._silent = 0 if listed.ok else self._silent + 1
        if 0 < self._silent < _SILENT_POLLS:
            return {}
        states = dict(line.split()[:2] for line in listed.stdout.splitlines() if " " in line)
        found = {job_id: states.get(job_id, GONE) for job_id in job_ids}
        return {job_id: state for job_id, state in found.items() if state in (*_ENDED, GONE)}

    def cancel_all(self) -> None:
        # Not through `process.run`, which starts nothing after Ctrl-C.
        arguments = ["scancel", f"--user={getpass.getuser()}", f"--name={self._name}"]
        subprocess.run(arguments, check=False, capture_output=True, timeout=60)


def result_of(job: "submitit.Job[Value]", state: str) -> Value:
    # Only a job that ended by itself counts: Slurm's signals would look like a probe's crash.
    ended_how = f"Slurm job {job.job_id} " + ("was lost" if state == GONE else f"ended as {state}")
    if state not in ("COMPLETED", GONE):
        said = (job.stderr() or "").strip().splitlines()[-1:] if state == "FAILED" else []
        raise ToolError(": ".join([ended_how, *said]))
    deadline = time.monotonic() + (_FILE_GRACE_SECONDS if state == "COMPLETED" else 0)
    while not job.paths.result_pickle.exists():
        if time.monotonic() >= deadline:
            remedy = "The cache (TORCHPROOF_CACHE) must be on a disk that the nodes share."
            raise ToolError(f"{ended_how} and left no result", remedy=remedy)
        time.sleep(1)
    outcome, value = pickle.loads(job.paths.result_pickle.read_bytes())
    if outcome != "success":
        raise ToolError(f"{ended_how}: {str(value).strip().splitlines()[-1]}")
    result: Value = value
    return result
