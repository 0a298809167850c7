"""The runs in a `reports` folder: one file each, so that folders merge by copying."""

import logging
import secrets
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, get_args

import msgspec

from torchproof import __version__
from torchproof._errors import InputError
from torchproof._model.cell import Source
from torchproof._model.host import Host
from torchproof._model.platform import Os
from torchproof._model.result import (
    RUN_FORMAT,
    Blame,
    Evidence,
    Outcome,
    ProbeResult,
    Run,
    Verdict,
    evidence_of,
)
from torchproof._records.versioned import DamagedRecordError, leave_out, read_versioned, set_aside
from torchproof._system.files import shown, write_atomic

# Drift, or a wrong time zone. Such a run is likely the newest, until another says that it follows.
_CLOCK_SLACK = timedelta(days=1)

log = logging.getLogger(__name__)


class UnknownSystemError(InputError):
    """A sound run, from a kind of host that only a later release knows."""


def new_run(host: Host, origin: str = "", earlier: Iterable[Run] = ()) -> Run:
    now = datetime.now(timezone.utc)
    run_id = f"{now:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}"
    follows = tuple(run.id for run in earlier if run.started > now)
    return Run(RUN_FORMAT, run_id, now, __version__, host, (), origin, follows)


def is_ahead(run: Run) -> bool:
    return run.started > datetime.now(timezone.utc) + _CLOCK_SLACK


def in_order(runs: Iterable[Run]) -> list[Run]:
    """The runs, oldest first. A wrong clock can't put a run after one that was made later.

    A run from the future comes just before the first that saw it, and else before all.
    """
    runs = sorted(runs, key=lambda run: (run.started, run.id))
    seen_at = {id: run.started for run in reversed(runs) for id in run.follows}
    long_ago = datetime.min.replace(tzinfo=timezone.utc)

    def place(run: Run) -> tuple[datetime, bool]:
        by_clock = long_ago if is_ahead(run) else run.started
        return seen_at.get(run.id, by_clock), run.id not in seen_at

    return sorted(runs, key=place)


def write_run(reports: Path, run: Run) -> Path:
    path = reports / "runs" / f"{run.id}.json"
    write_atomic(path, msgspec.json.encode(run) + b"\n")
    return path


def read_run(path: Path) -> Run:
    try:
        try:
            run = read_versioned(path, Run, RUN_FORMAT)
        except DamagedRecordError:
            stored = read_versioned(path, dict[str, Any], RUN_FORMAT)
            run = msgspec.convert(_in_known_words(stored, path), Run)
        _check(run)
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DamagedRecordError(path, cause) from error
    return run


def read_runs(reports: Path, *, set_aside_damaged: bool = False) -> list[Run]:
    """The stored runs, oldest first and each once."""
    runs: dict[str, Run] = {}
    for path in run_files(reports):
        run = read_if_sound(path, set_aside_damaged=set_aside_damaged)
        # A copy taken while the run was going has fewer cells than the final one.
        if run and (run.id not in runs or len(run.cells) > len(runs[run.id].cells)):
            runs[run.id] = run
    return in_order(runs.values())


def run_files(reports: Path) -> list[Path]:
    return sorted((reports / "runs").glob("*.json"))


def read_if_sound(path: Path, *, set_aside_damaged: bool) -> Run | None:
    # A damaged file is named; only a command that writes runs may have it renamed.
    try:
        run = read_run(path)
    except DamagedRecordError as error:
        (set_aside if set_aside_damaged else leave_out)(error)
    except UnknownSystemError as error:
        log.warning("%s: %s, so it is left out", error.where, error.cause)
    else:
        if is_ahead(run):
            log.warning("%s is dated in the future, so it outranks no other run", shown(path))
        return run
    return None


def unread_files(reports: Path, runs: Iterable[Run]) -> list[Path]:
    """Those that could not be read, also if they were set aside. `runs` spares rereading."""
    known = {run.id for run in runs}
    unread = sorted((reports / "runs").glob("*.json.damaged"))
    for path in (path for path in run_files(reports) if path.stem not in known):
        try:
            read_run(path)
        except InputError:
            unread.append(path)
    return unread


def _in_known_words(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Reads each word of a later release as the known one that claims the least."""
    if _is_new(os := stored["host"]["os"], Os):
        cause = f'it is from a system that this torchproof doesn\'t know, "{os}"'
        raise UnknownSystemError(cause, where=shown(path), remedy="Upgrade torchproof.")
    cells = []
    for result in stored["cells"]:
        if _is_new(result["cell"]["os"], Os) or _is_new(result["cell"]["source"], Source):
            log.warning(
                "%s: %s needs a later torchproof, so it is left out", shown(path), result["id"]
            )
            continue
        for probe in result["probes"]:
            if _is_new(probe["outcome"], Outcome):
                said = f'recorded as "{probe["outcome"]}", which needs a later torchproof'
                probe |= {"outcome": "error", "reason": f"{said}: {probe['reason']}".rstrip(": ")}
        for finding in result["findings"]:
            if _is_new(finding["blame"], Blame):
                finding["blame"] = "environment"  # in doubt, a failure is the lock's
        if _is_new(result["verdict"], Verdict):
            result["note"] = f'its verdict, "{result["verdict"]}", needs a later torchproof'
            result["verdict"] = "untested"
        if _is_new(result["evidence"], Evidence):
            result["evidence"] = evidence_of(msgspec.convert(result["probes"], list[ProbeResult]))
        cells.append(result)
    return stored | {"cells": cells}


def _is_new(word: object, known: object) -> bool:
    return isinstance(word, str) and word not in get_args(known)


def _check(run: Run) -> None:
    if run.started.tzinfo is None:
        raise ValueError("its start has no time zone")
    if not run.id.replace("-", "").isalnum():
        raise ValueError("its id is not one that torchproof gives")
    for result in run.cells:
        result.cell.sort_key  # noqa: B018 - raises on a version that is none
        if result.id != result.cell.id:
            raise ValueError(f"{result.id} is not the id of its cell")
