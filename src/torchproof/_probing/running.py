"""Runs an environment's probes: the import, the other built-in ones at once, then the user's."""

import contextlib
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from torchproof._index.conda import learn_users_secrets
from torchproof._model.host import Environment, Host
from torchproof._model.result import FAILURES, ProbeResult
from torchproof._probing.busy_gpus import BusyGpus, spare_mib
from torchproof._probing.changes import installed_versions, with_changes
from torchproof._probing.forks import Forks, forks_for
from torchproof._probing.launching import launch
from torchproof._probing.logs import launch_logged
from torchproof._probing.selection import probes_folder
from torchproof._probing.sharing import GpuMemory, at_once, gpu_turn
from torchproof._probing.standalone.attempt import (
    Attempted,
    Bench,
    attempt,
    scratch_folder,
    without_running,
)
from torchproof._probing.standalone.built_in import BUILT_IN, EXCHANGE, IMPORT, Probe
from torchproof._probing.standalone.judging import short_reason
from torchproof._probing.standalone.machine import gpus_present
from torchproof._probing.standalone.variables import activated
from torchproof._system import process
from torchproof._system.files import cache_dir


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
    log_file: Path | None = None,
) -> tuple[ProbeResult, ...]:
    """Results in the order of `probes`. With `private_paths` they name real folders.

    With `cell`, a user's check counts only if it ran on this environment's own Python and torch.
    `log_file` gets the whole output, and is for one such check alone.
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
            partial(launch_logged, log_file) if log_file else launch,
            environment.root if cell else None,
        )
        with contextlib.closing(_as_they_finish(probes, bench)) as finished:
            for seen in finished:
                results[seen.name] = msgspec.convert(seen._asdict(), ProbeResult)
                if on_result:
                    on_result(results[seen.name])
    return tuple(results[probe.name] for probe in probes)


def _as_they_finish(probes: Sequence[Probe], bench: Bench) -> Generator[Attempted]:
    busy = BusyGpus()
    yield from _built_in_ones([probe for probe in probes if probe.builtin], bench, busy)
    for probe in probes:
        if not probe.builtin:
            before = installed_versions(bench.cell_root) if bench.cell_root else {}
            with gpu_turn(needed=bench.gpus > 0):
                seen = _on_a_free_gpu(probe, bench, busy)
            yield with_changes(seen, before, bench.cell_root) if bench.cell_root else seen


def _built_in_ones(probes: Sequence[Probe], bench: Bench, busy: BusyGpus) -> Generator[Attempted]:
    others = [probe for probe in probes if probe.name != IMPORT]
    on_gpu = any(_gpu_mib(probe, bench) for probe in others)
    with gpu_turn(needed=on_gpu), forks_for(bench) as forks:
        imported = None
        for probe in probes:
            if probe.name == IMPORT:
                # Alone, since it also writes the bytecode that the others then only read.
                imported = attempt(probe, forks.for_import() if others else bench)
                yield imported
        due = []
        for probe in others:
            if skipped := without_running(probe, imported, bench.gpus):
                yield skipped
            else:
                due.append(probe)
        again: dict[Probe, Attempted | None] = dict.fromkeys(due)
        if forks.ready or len(due) > 1:
            for probe, seen in _side_by_side(due, bench, forks):
                if seen.outcome in ("pass", "skipped") and "short_of_memory" not in seen.details:
                    del again[probe]
                    yield seen
                else:
                    again[probe] = seen
        for probe, first in again.items():
            yield _noting(first, _on_a_free_gpu(probe, bench, busy))


def _side_by_side(
    probes: Sequence[Probe], bench: Bench, forks: Forks
) -> Generator[tuple[Probe, Attempted]]:
    memory = GpuMemory(spare_mib() if bench.gpus else 0)

    def run(probe: Probe) -> tuple[Probe, Attempted]:
        own_bench = forks.for_probe(probe.name)
        with memory.taking(_gpu_mib(probe, bench)):
            return probe, attempt(probe, own_bench)

    slow_first = sorted(probes, key=lambda probe: (-probe.timeout, not BUILT_IN[probe.name].trains))
    with process.pool(at_once()) as pool:
        for future in as_completed([pool.submit(run, probe) for probe in slow_first]):
            yield future.result()


def _gpu_mib(probe: Probe, bench: Bench) -> int:
    return BUILT_IN[probe.name].gpu_mib if bench.gpus else 0


def _noting(first: Attempted | None, alone: Attempted) -> Attempted:
    """What a probe does alone and in a new process counts. An earlier failure is not hidden."""
    if first is None or first.outcome not in FAILURES or alone.outcome not in ("pass", "skipped"):
        return alone
    remark = f"on a second try, alone and in a new process; first {first.outcome}: {first.reason}"
    return alone._replace(
        reason=short_reason("; ".join(filter(None, [alone.reason, remark]))),
        details={**alone.details, "first_try": first.outcome},
        log=first.log,
    )


def _on_a_free_gpu(probe: Probe, bench: Bench, busy: BusyGpus) -> Attempted:
    seen = attempt(probe, bench)
    on_gpu = bench.gpus and (not probe.builtin or BUILT_IN[probe.name].uses_gpu)
    failed = on_gpu and seen.outcome in FAILURES
    holders = busy.wait(f"{seen.reason}\n{seen.log}") if failed else None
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
