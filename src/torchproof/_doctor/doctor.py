"""Examines an existing environment as it is."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from torchproof._doctor.checks.host import read_limits
from torchproof._doctor.examination import LoadedLibrary, examine
from torchproof._doctor.locate import locate
from torchproof._doctor.subject import Subject
from torchproof._model.host import Host
from torchproof._model.result import (
    Evidence,
    Finding,
    ProbeResult,
    Verdict,
    evidence_of,
    verdict_of,
)
from torchproof._probing.host import detect_host
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import select_probes

log = logging.getLogger(__name__)


class Examined(Struct, frozen=True):
    root: str
    interpreter: str
    kind: str
    python: str
    torch: str | None
    cuda: str | None
    packages: dict[str, str]  # those that bear on torch
    libraries: tuple[LoadedLibrary, ...]


class Checkup(Struct, frozen=True):
    verdict: Verdict
    evidence: Evidence
    environment: Examined
    host: Host
    probes: tuple[ProbeResult, ...]
    not_run: tuple[str, ...]  # default probes that --probe left out
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]


def doctor(python: str | None, probe_names: Sequence[str] | None) -> Checkup:
    environment = locate(python)
    probes = select_probes(probe_names, Path.cwd())
    host, variables = detect_host(), probe_variables(environment, scrub=False)
    subject = Subject(environment, host, variables)
    log.info("examining %s (Python %s)", environment.python, subject.interpreter.version)
    if subject.interpreter.torch:
        subject.results = run_probes(
            probes, environment, host, variables=variables, on_result=_progress, private_paths=True
        )
    examination = examine(subject, read_limits())
    usual = [probe.name for probe in select_probes(None, Path.cwd())]
    ran = evidence_of(subject.results)
    return Checkup(
        "fail" if examination.findings else verdict_of(subject.results),
        "inspected" if ran == "locked" else ran,
        _examined(subject, examination.libraries),
        host,
        tuple(subject.results),
        tuple(name for name in usual if name not in {probe.name for probe in probes}),
        examination.findings,
        examination.notes,
    )


def _progress(result: ProbeResult) -> None:
    if result.outcome != "skipped":
        log.info("%s: %s", result.name, result.outcome)


def _examined(subject: Subject, libraries: tuple[LoadedLibrary, ...]) -> Examined:
    environment, has_torch = subject.environment, subject.interpreter.torch
    related = ("torch", "nvidia-", "cud", "nccl", "numpy", "triton", "mkl")
    packages = [
        package
        for package in reversed(subject.inventory.packages)
        if package in subject.companions or any(word in package.name for word in related)
    ]
    return Examined(
        str(environment.root),
        str(environment.python),
        environment.kind,
        subject.interpreter.version,
        subject.torch_version or None if has_torch else None,
        subject.cuda or None if has_torch else None,
        dict(sorted({package.name: package.version for package in packages}.items())),
        libraries,
    )
