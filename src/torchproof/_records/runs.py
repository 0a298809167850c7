"""The runs in a `reports` folder: one file each, so that folders merge by copying."""

import secrets
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from torchproof import __version__
from torchproof._model.host import Host
from torchproof._model.result import RUN_FORMAT, Run, evidence_of, verdict_of
from torchproof._records.versioned import DamagedRecordError, read_versioned, set_aside
from torchproof._system.files import write_atomic


def new_run(host: Host, origin: str = "") -> Run:
    now = datetime.now(timezone.utc)
    run_id = f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"
    return Run(RUN_FORMAT, run_id, now, __version__, host, (), origin)


def write_run(reports: Path, run: Run) -> Path:
    path = reports / "runs" / f"{run.id}.json"
    write_atomic(path, msgspec.json.encode(run) + b"\n")
    return path


def read_run(path: Path) -> Run:
    run = read_versioned(path, Run, RUN_FORMAT)
    try:
        _check(run)
    except ValueError as error:
        raise DamagedRecordError(path, error) from error
    return run


def read_runs(reports: Path) -> list[Run]:
    """Oldest first, each once. A damaged file is renamed to `*.damaged`, and named."""
    runs: dict[str, Run] = {}
    for path in sorted((reports / "runs").glob("*.json")):
        try:
            run = read_run(path)
        except DamagedRecordError as error:
            set_aside(path, error)
            continue
        # A copy taken while the run was going has fewer cells than the final one.
        if run.id not in runs or len(run.cells) > len(runs[run.id].cells):
            runs[run.id] = run
    return sorted(runs.values(), key=lambda run: (run.started, run.id))


def _check(run: Run) -> None:
    if run.started.tzinfo is None:
        raise ValueError("its start has no time zone")
    if not run.id.replace("-", "").isalnum():
        raise ValueError("its id is not one that torchproof gives")
    for result in run.cells:
        result.cell.sort_key  # noqa: B018 - raises on a version that is none
        claimed = (result.id, result.verdict, result.evidence or "locked")
        if claimed != (result.cell.id, verdict_of(result.probes), evidence_of(result.probes)):
            raise ValueError(f"what it says of {result.id} doesn't follow from its probes")
