"""Runs an environment's probes: the import, the other built-in ones at once, then the user's."""

import contextlib
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import NamedTuple

import filelock
import msgspec
import psutil

from torchproof._errors import ToolError
from torchproof._index.conda import learn_users_secrets
from torchproof._model.host import Environment, Host
from torchproof._model.result import FAILURES, ProbeResult
from torchproof._probing.busy_gpus import BusyGpus
from torchproof._probing.changes import installed_versions, with_changes
from torchproof._probing.selection import probes_folder
from torchproof._probing.standalone.attempt import (
    Attempted,
    Bench,
    CannotStartError,
    attempt,
    scratch_folder,
    without_running,
)
from torchproof._probing.standalone.built_in import BUILT_IN, EXCHANGE, IMPORT, Probe
from torchproof._probing.standalone.judging import Ended
from torchproof._probing.standalone.machine import gpus_present
from torchproof._probing.standalone.variables import activated
from torchproof._system import process
from torchproof._system.files import cache_dir

_MOST_AT_ONCE = 8
_BYTES_A_PROBE = 2**30

_KEEP_BYTES = 2**17
_MOST_STACKS = 8
_STACK_SECONDS = 2


class ExchangeFolder(NamedTuple):
    """Where cells leave checkpoints for one another: a subfolder each, named by its id."""

    folder: Path
    writer: str
    peers: Sequence[str]


def probe_variables(environment: Environment, *, scrub: bool) -> dict[str, str]:
    # With `scrub`, a result describes the lock alone. Without, nothing is written into it.
    return activated(
        os.environ, environment.root, environment.python, environment.kind, scrub=scrub
    )


def run_probes(
    probes: Sequence[Probe],
    environment: Environment,
    host: Host,
    *,
    variables: Mapping[str, str],
    timeout: float | None = None,
    exchange: ExchangeFolder | None = None,
    on_result: Callable[[ProbeResult], None] | None = None,
    private_paths: bool = False,
    cell: bool = False,
) -> tuple[ProbeResult, ...]:
    """Results in the order of `probes`. With `private_paths` they name real folders.

    With `cell`, a user's check counts only if it ran on this environment's own Python and torch.
    """
    learn_users_secrets()
    if exchange is not None:
        arguments = (str(exchange.folder.absolute()), exchange.writer, *exchange.peers)
        probes = [
            probe._replace(argv=probe.argv + arguments) if probe.name == EXCHANGE else probe
            for probe in probes
        ]
    results = {}
    with scratch_folder() as scratch:
        bench = Bench(
            environment.python,
            variables,
            probes_folder(),
            scratch,
            gpus_present(len(host.gpus), host.gpu_error),
            timeout,
            None if private_paths else _places(environment, exchange),
            launch,
            environment.root if cell else None,
        )
        with contextlib.closing(_as_they_finish(probes, bench)) as finished:
            for seen in finished:
                results[seen.name] = msgspec.convert(seen._asdict(), ProbeResult)
                if on_result:
                    on_result(results[seen.name])
    return tuple(results[probe.name] for probe in probes)


def _as_they_finish(probes: Sequence[Probe], bench: Bench) -> Generator[Attempted]:
    imported, busy = None, BusyGpus()
    for probe in probes:
        if probe.name == IMPORT:
            # Alone, since it also writes the bytecode that the others then only read.
            imported = attempt(probe, bench)
            yield imported
    waiting = []
    for probe in probes:
        if skipped := without_running(probe, imported, bench.gpus):
            yield skipped
        elif probe.builtin and probe.name != IMPORT:
            waiting.append(probe)
    with process.pool(_at_once()) as pool:
        waiting.sort(key=lambda probe: -probe.timeout)  # the slow ones first
        for future in as_completed(
            [pool.submit(_in_turn, probe, bench, busy) for probe in waiting]
        ):
            yield future.result()
    for probe in probes:
        if not probe.builtin:
            before = installed_versions(bench.cell_root) if bench.cell_root else {}
            seen = _in_turn(probe, bench, busy)
            yield with_changes(seen, before, bench.cell_root) if bench.cell_root else seen


def _at_once() -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))  # a scheduler may have given us fewer
    return min(cores, psutil.virtual_memory().available // _BYTES_A_PROBE, _MOST_AT_ONCE)


def _in_turn(probe: Probe, bench: Bench, busy: BusyGpus) -> Attempted:
    """Runs a probe. Those that may use a GPU take turns, with this user's other runs too."""
    inside_a_probe = "TORCHPROOF_GPUS" in os.environ  # which has the turn already
    if not bench.gpus or inside_a_probe or (probe.builtin and not BUILT_IN[probe.name].uses_gpu):
        return attempt(probe, bench)
    user = "user"  # Windows has a temporary folder for each
    if sys.platform != "win32":
        user = str(os.getuid())
    # Not in the cache, which machines may share.
    turn = filelock.FileLock(Path(tempfile.gettempdir(), f"torchproof-{user}-gpu.lock"))
    while True:
        process.raise_if_cancelled()
        with contextlib.suppress(filelock.Timeout), turn.acquire(timeout=0.5):
            return _on_a_free_gpu(probe, bench, busy)


def _on_a_free_gpu(probe: Probe, bench: Bench, busy: BusyGpus) -> Attempted:
    seen = attempt(probe, bench)
    holders = busy.wait(f"{seen.reason}\n{seen.log}") if seen.outcome in FAILURES else None
    if holders is None:
        return seen
    if not holders:
        return attempt(probe, bench)
    return seen._replace(outcome="error", reason=holders, details={"host_fault": "gpu-busy"})


def _places(environment: Environment, exchange: ExchangeFolder | None) -> dict[Path, str]:
    places = {Path.cwd(): "<project>", cache_dir(): "<cache>"}
    if exchange is not None:
        places[exchange.folder.absolute()] = "<exchange>"
    with contextlib.suppress(OSError):  # a venv's standard library lies with its base interpreter
        for line in (environment.root / "pyvenv.cfg").read_text("utf-8", "replace").splitlines():
            key, _, value = (part.strip() for part in line.partition("="))
            home = Path(value)
            base = home.parent if home.name == "bin" else home
            if key == "home" and base != Path("/usr"):
                places[base] = "<python>"
    return {**places, environment.root: "<env>"}


def launch(argv: Sequence[str], variables: Mapping[str, str], cwd: Path, timeout: float) -> Ended:
    try:
        done = process.run(
            argv,
            env=variables,
            cwd=cwd,
            timeout=timeout,
            merge_stderr=True,
            keep=_KEEP_BYTES,
            on_timeout=_ask_for_stacks,
        )
    except ToolError as error:
        raise CannotStartError(error.cause) from error
    return Ended(done.returncode, done.stdout, done.seconds, done.timed_out, done.suspended)


def _ask_for_stacks(tree: list[psutil.Process]) -> None:
    # faulthandler answers SIGABRT with every thread's stack; in turn, so they don't mingle.
    if sys.platform == "win32":
        return
    for member in tree[:_MOST_STACKS]:
        with contextlib.suppress(psutil.Error):
            if sys.platform == "linux":
                member.rlimit(psutil.RLIMIT_CORE, (0, 0))
            member.send_signal(signal.SIGABRT)
            deadline = time.monotonic() + _STACK_SECONDS
            while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)
