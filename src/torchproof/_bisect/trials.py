"""Locks, builds and runs one point of a bisection. Only the cache is written to."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from torchproof._bisect.search import Mark, Point, Trial, installed_files
from torchproof._catalog.selection import is_excluded
from torchproof._errors import InputError, ToolError
from torchproof._knowledge.companions import TORCH_NAMES
from torchproof._knowledge.gpu_fit import build_of, gpu_fit
from torchproof._lock.lock import store_for
from torchproof._lock.sources import Sources
from torchproof._model.cell import Cell
from torchproof._model.config import Config, Request
from torchproof._model.host import Host
from torchproof._model.lock import Lock, Note
from torchproof._model.result import ProbeResult
from torchproof._model.spelling import is_exact
from torchproof._probing.host import detect_host
from torchproof._probing.logs import log_path, new_log_folder
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import command_probe
from torchproof._resolve.problem import ConflictError, LockJob, Needs
from torchproof._store.uv import UninstallableError
from torchproof._system.files import write_atomic
from torchproof._system.redact import hide_secrets

_ASKS_TO_SKIP = 125  # as for `git bisect run`

log = logging.getLogger(__name__)


class Trials:
    """Tries a command at points.

    A failure of the network, the disk or a tool is raised: it is never a trial's result.
    """

    def __init__(self, config: Config, request: Request, command: Sequence[str]) -> None:
        self.done: dict[Point, Trial] = {}
        self._config, self._request = config, request
        self._probe = command_probe(command, Path.cwd())
        self._logs = new_log_folder()
        self._host = detect_host()
        self._store = store_for(config, [gpu.capability for gpu in self._host.gpus])
        self._by_files: dict[frozenset[tuple[str, str]], Trial] = {}
        self._first_lock: Lock | None = None

    def test(self, point: Point) -> Trial:
        if point not in self.done:
            with self._store.in_use():
                trial = self.done[point] = self._try(point)
            why = "same packages as before" if trial.reused else trial.reason.partition("\n")[0]
            log.info("%s: %s%s", point, trial.mark, f" ({why})" if why else "")
        return self.done[point]

    def _try(self, point: Point) -> Trial:
        try:
            lock = self._lock(point)
        except ConflictError as conflict:
            return Trial(point, "skip", hide_secrets(conflict.cause), obstacle=conflict.packages)
        if lacking := self._newly_omitted(lock):
            why = f"its lock is partial: {hide_secrets('; '.join(lacking))}"
            return Trial(point, "skip", why, lock, obstacle=tuple(n.package for n in lacking))
        files = frozenset(installed_files(lock).items())
        if earlier := self._by_files.get(files):
            return replace(earlier, point=point, reused=True)
        self._by_files[files] = self._build_and_run(point, lock)
        return self._by_files[files]

    def _lock(self, point: Point) -> Lock:
        config, as_of = self._config, point.day or self._config.as_of
        sources = Sources(config, as_of=as_of)
        request = replace(self._request, torch=self._torch(point))
        answer = sources.answer(request)
        cells = [cell for cell in answer.cells if not is_excluded(cell, config.exclusions)]
        if not cells:
            reasons = [] if answer.cells else [absent.reason for absent in answer.absent]
            raise ConflictError("; ".join(reasons) or "the config excludes it", packages=("torch",))
        cell = max(cells, key=lambda cell: preference(cell, self._host))
        locker = None if cell.source == "conda-forge" else config.locker
        job = LockJob(cell, self._needs(point), as_of, config.limits, locker)
        return sources.lock_request(job, request)

    def _torch(self, point: Point) -> str | None:
        asked = point.torch or self._request.torch
        held = next((specifier for name, specifier in point.holds if name in TORCH_NAMES), None)
        if held is None:
            return asked
        if held.startswith("=="):
            return held.removeprefix("==")
        return f"{asked},{held}" if asked and asked != "latest" and not is_exact(asked) else held

    def _needs(self, point: Point) -> Needs:
        locks = filter(None, (trial.lock for trial in self.done.values()))
        by_conda = {pin.name for lock in locks for pin in lock.conda_pins}
        holds = [(name, specifier) for name, specifier in point.holds if name not in TORCH_NAMES]
        return Needs(
            requirements=self._request.requirements,
            constraints=tuple(name + spec for name, spec in holds if name not in by_conda),
            conda_requirements=tuple(f"{name} {spec}" for name, spec in holds if name in by_conda),
        )

    def _newly_omitted(self, lock: Lock) -> list[Note]:
        """What this lock lacks and the first had.

        A package that only some locks lack would fail the command, and be no one's release.
        """
        if self._first_lock is None:
            self._first_lock = lock
            for reason in lock.omitted:
                log.warning("left out of the environment: %s", reason)
        usual = self._first_lock.omitted
        if len(lock.omitted) <= len(usual):
            return []
        return [reason for reason in lock.omitted if reason not in usual]

    def _build_and_run(self, point: Point, lock: Lock) -> Trial:
        # By date, one cell is tried with many locks.
        path = log_path(self._logs, lock.cell.id, f"step-{len(self.done) + 1}")
        try:
            result = self._run(lock, path)
        except UninstallableError as error:
            return Trial(point, "skip", error.cause, lock, obstacle=(error.cause,))
        kept = str(path) if path.exists() else ""
        if result.outcome == "error":
            if result.details.get("started") is False:
                remedy = "Check its name, or add the package that provides it with --with."
                raise InputError(result.reason, remedy=remedy)
            raise ToolError(
                f"the command could not be run: {result.reason}",
                where=point,
                remedy=kept and f"Its output is in {kept}.",
            )
        if result.outcome == "pass":
            return Trial(point, "good", lock=lock, log_file=kept)
        code = result.details.get("exit_code")
        mark: Mark = "skip" if code == _ASKS_TO_SKIP else "bad"
        ending = f"exit code {code}" if code else result.reason
        trial = Trial(point, mark, result.reason, lock, result.log, ending, (result.reason,))
        return replace(trial, details=result.details, log_file=kept)

    def _run(self, lock: Lock, log_file: Path) -> ProbeResult:
        with self._store.lease(lock) as shared, self._store.copy_with_project(lock, shared) as copy:
            environment, unbuilt = copy
            if unbuilt:  # with this torch, the project's own code doesn't build
                write_atomic(log_file, unbuilt.output, durable=False)
                return ProbeResult(
                    self._probe.name, "fail", 0.0, unbuilt.reason, log=unbuilt.output
                )
            (result,) = run_probes(
                [self._probe],
                environment,
                self._host,
                variables=probe_variables(environment, scrub=True),
                timeout=self._config.probe_timeout,
                cell=True,
                log_file=log_file,
            )
        return result


def preference(cell: Cell, host: Host) -> tuple[bool, bool, bool, Version]:
    """Among variants: the newest CUDA that this machine can use, else the CPU build."""
    build = build_of(cell)
    runs = [gpu_fit(build, gpu.capability, host.driver).runs for gpu in host.gpus] if build else []
    usable = bool(runs) and False not in runs
    return usable, usable and all(runs), cell.accelerator.is_cpu, Version(cell.cuda or "0")
