"""Makes the cell that suits a machine into an environment to work in: choose, lock, fill, check."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from torchproof._errors import ExitCode, problem_if, worst
from torchproof._lock.lock import Locked, store_for
from torchproof._model.config import Config, Request
from torchproof._model.host import Environment, Host
from torchproof._model.platform import host_platform
from torchproof._model.result import FAILURES, ProbeResult
from torchproof._pick.machine import find_hardware
from torchproof._probing.host import detect_host
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import SCRIPT_SECONDS, checks_packages, select_probes
from torchproof._probing.standalone.built_in import IMPORT, PACKAGES, Probe
from torchproof._prove.prove import Proof, prove_with_others
from torchproof._records.locks import lock_filename
from torchproof._run.checklists import Checklists
from torchproof._sync.choosing import Chosen, choose
from torchproof._sync.filling import Filling
from torchproof._sync.target import read_marker, write_marker

_QUICK = (IMPORT, "numpy", "cublas-gemm")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SyncOptions:
    target: Path
    only: Sequence[str] = ()
    gpus: Sequence[str] = ()
    driver: str | None = None

    @property
    def root(self) -> Path:
        return Path(os.path.realpath(os.path.expanduser(self.target)))  # pathlib's own can raise


@dataclass(frozen=True)
class Synced:
    chosen: Chosen
    filling: Filling
    checks: tuple[ProbeResult, ...]
    proof: Proof | None = None  # where the first check failed

    @property
    def exit_code(self) -> ExitCode:
        outcomes = {check.outcome for check in self.checks}
        unfinished = ExitCode.COULD_NOT_WORK if "error" in outcomes else ExitCode.OK
        return worst(
            [problem_if(outcomes.intersection(FAILURES) or self.chosen.lock.omitted), unfinished]
        )


def sync(config: Config, options: SyncOptions, tell: Callable[[Chosen], None]) -> Synced:
    """`tell` hears of the choice before anything is downloaded."""
    marker = read_marker(options.root)
    hardware = find_hardware(options.gpus, options.driver, host_platform())
    is_described = bool(options.gpus or options.driver)
    with store_for(config).in_use():
        chosen = choose(
            config, options.only, [host_platform()], hardware, "" if is_described else marker.cell
        )
        tell(chosen)
        # A login node's second `sync` must not build the extensions again, for no GPU.
        gpus = list(hardware.gpus.values()) or ([] if is_described else marker.gpus)
        first = _filled(chosen, gpus, options)
        failed = {check.name for check in first.checks if check.outcome in FAILURES}
        if not (failed & {IMPORT, PACKAGES} and checks_packages(_request(chosen))):
            return first
        log.info("it doesn't import, so its lock is proved and repaired")
        locked = Locked(
            chosen.lock.cell, config.envs / lock_filename(chosen.lock.cell), chosen.lock
        )
        return _repaired(first, prove_with_others(chosen.plan, locked), gpus, options)


def _filled(chosen: Chosen, gpus: Sequence[str], options: SyncOptions) -> Synced:
    config, host = chosen.plan.config, detect_host()
    filling = Filling(options.root, chosen.lock, store_for(config, gpus))
    filling.fill()
    probes = _quick_probes(chosen, on_its_gpu=bool(host.gpus) and not options.gpus)
    if not checks_packages(_request(chosen)):
        return Synced(chosen, filling, _check(probes, filling.environment, host, config))
    # Importing every package takes long, so a pass stands until something changes.
    checklist, marker = (
        Checklists(config).of(chosen.lock, _request(chosen)),
        read_marker(options.root),
    )
    question = f"{chosen.lock.digest} {checklist.digest} {checklist.probe.version}"
    if not filling.changes and marker.imported == question:
        return Synced(chosen, filling, _check(probes, filling.environment, host, config))
    checks = _check([*probes, checklist.probe], filling.environment, host, config)
    marker.imported = question if checks[-1].outcome == "pass" else ""
    write_marker(options.root, marker)
    return Synced(chosen, filling, checks)


def _repaired(first: Synced, proof: Proof, gpus: Sequence[str], options: SyncOptions) -> Synced:
    lock = proof.locked.lock
    if not lock or lock.digest == first.chosen.lock.digest:
        return replace(first, proof=proof)
    again = _filled(first.chosen._replace(lock=lock), gpus, options)
    again.filling.is_new = first.filling.is_new
    again.filling.changes[:0] = first.filling.changes
    return replace(again, proof=proof)


def _request(chosen: Chosen) -> Request:
    return chosen.plan.cells[chosen.lock.cell]


def _quick_probes(chosen: Chosen, *, on_its_gpu: bool) -> tuple[Probe, ...]:
    listed = _request(chosen).probes
    names = [name for name in _QUICK if listed is None or name in listed]
    if IMPORT not in names:  # the config wants none of the probe's questions
        return (Probe(IMPORT, "", False, ("python", "-c", "import torch"), SCRIPT_SECONDS),)
    return select_probes([name for name in names if on_its_gpu or name != "cublas-gemm"], Path())


def _check(
    probes: Sequence[Probe], environment: Environment, host: Host, config: Config
) -> tuple[ProbeResult, ...]:
    variables = probe_variables(environment, scrub=True)
    return run_probes(
        probes,
        environment,
        host,
        variables=variables,
        timeout=config.probe_timeout,
        private_paths=True,
    )
