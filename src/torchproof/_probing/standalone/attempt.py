"""Runs one probe in a process and a temporary folder of its own."""

import contextlib
import json
import os
import re
import shlex
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchproof._probing.standalone import judging
from torchproof._probing.standalone.built_in import EXCHANGE, IMPORT, Probe, unmet_need
from torchproof._probing.standalone.host_faults import host_fault
from torchproof._probing.standalone.judging import Ended
from torchproof._probing.standalone.machine import encodable
from torchproof._system.programs import find_program
from torchproof._system.redact import hide_secrets, publishable

# Workers talk over Unix sockets in the temporary folder, and a socket's path holds 104 bytes.
_LONGEST_TEMP_PATH = 32
_RUNNERS = ("pytest", "py.test", "coverage", "torchrun", "accelerate", "deepspeed", "jupyter")
_OUTSIDER = ".torchproof-outsider"  # probes/_startup writes it


class CannotStartError(OSError):
    """There is no such program, or the system refuses to run it."""


class Bench(NamedTuple):
    """What the probes of one environment share."""

    python: Path
    variables: Mapping[str, str]
    probes_folder: Path
    scratch: Path
    gpus: int
    timeout: float | None  # None: each probe's own
    places: Mapping[Path, str] | None  # labels for folders; None keeps the real paths
    # Takes the command, variables, folder and timeout. It may raise CannotStartError.
    launch: Callable[[Sequence[str], Mapping[str, str], Path, float], Ended]
    cell_root: Path | None = None  # set where a check must use this environment's Python


class Attempted(NamedTuple):
    """The fields of a `ProbeResult`."""

    name: str
    outcome: str
    seconds: float
    reason: str
    version: str
    gpus_used: int = 0
    details: Mapping[str, Any] = {}
    log: str = ""


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    if parent is None:
        parent = Path(tempfile.gettempdir())
        too_long = len(os.fsencode(parent)) > _LONGEST_TEMP_PATH
        if too_long and sys.platform != "win32" and os.access("/tmp", os.W_OK):
            parent = Path("/tmp")
        folder = Path(tempfile.mkdtemp(prefix="torchproof-", dir=parent))
    else:
        folder = Path(tempfile.mkdtemp(prefix="", dir=parent))
    try:
        yield folder
    finally:
        _remove(folder)


def without_running(probe: Probe, imported: Attempted | None, gpus: int) -> Attempted | None:
    """The result of a probe that is known beforehand to have nothing to check."""
    if not probe.builtin or probe.name == IMPORT:
        return None
    if imported is not None and imported.outcome != "pass":
        failed = "could not be tried" if imported.outcome == "error" else "failed"
        reason = f"import torch {failed}"
    elif probe.name == EXCHANGE and not probe.argv[2:]:
        reason = "no other cells to exchange with"
    else:
        reason = unmet_need(probe.name, imported.details if imported else {}, gpus)
    return Attempted(probe.name, "skipped", 0.0, reason, probe.version) if reason else None


def attempt(probe: Probe, bench: Bench) -> Attempted:
    try:
        with scratch_folder(bench.scratch) as folder:
            return _attempt_in(folder, probe, bench)
    except OSError as error:
        reason = judging.short_reason(_cleaner(probe, bench, bench.scratch)(str(error)))
        details = {"started": False} if isinstance(error, CannotStartError) else {}
        return Attempted(probe.name, "error", 0.0, reason, probe.version, details=details)


def _attempt_in(folder: Path, probe: Probe, bench: Bench) -> Attempted:
    timeout = bench.timeout or probe.timeout
    variables = _variables(folder, probe, bench, timeout)
    cwd = Path(probe.cwd or folder)
    argv = [_program(probe.argv[0], bench, cwd), *probe.argv[1:]]
    ended = bench.launch(argv, variables, cwd, timeout)
    clean = _cleaner(probe, bench, folder)
    ended = ended._replace(output=clean(ended.output), telling=ended.telling.cleaned(clean))
    report: dict[str, Any] = {}
    if probe.builtin:
        with contextlib.suppress(FileNotFoundError, ValueError):
            report = _each_string(json.loads((folder / "result.json").read_bytes()), clean)
        outcome, reason = judging.judge_built_in(ended, timeout, report)
    else:
        outcome, reason = judging.judge_users(ended, timeout)
        report["details"] = {"exit_code": ended.returncode} if outcome == "fail" else {}
        report["details"].update(judging.telling_details(ended.telling))
    went_well = outcome in ("pass", "skipped")
    fault, why = ("", "") if went_well else host_fault(ended, reason, probe.builtin, {cwd, folder})
    if fault:
        outcome, reason = "error", f"{why} ({reason})"
        report["details"] = {**report.get("details", {}), "host_fault": fault}
    elif (folder / _OUTSIDER).exists():
        outsider = (folder / _OUTSIDER).read_text("utf-8", "replace")
        outcome, reason = "error", clean(_from_outside(outsider))
    elif not probe.builtin and outcome in ("pass", "fail"):
        # Only now: what a test raised on the way is no sign of a fault of the host.
        reason = judging.telling_reason(ended) if outcome == "fail" else ended.telling.totals
    return Attempted(
        probe.name,
        outcome,
        round(ended.seconds, 2),
        judging.short_reason(reason),
        probe.version,
        report.get("gpus_used", 0),
        report.get("details", {}),
        "" if went_well else judging.short_log(ended),
    )


def _variables(folder: Path, probe: Probe, bench: Bench, timeout: float) -> dict[str, str]:
    variables = {
        **bench.variables,
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder)),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "PYTHONUNBUFFERED": "1",  # what was printed before a crash must not die in a buffer
        "TORCHPROOF_GPUS": str(bench.gpus),
    }
    if probe.builtin:
        variables.pop("PYTHONSAFEPATH", None)  # the probes' helpers lie beside them
        # Two threads still exercise OpenMP, and leave cores to the probes that run beside this.
        variables.setdefault("OMP_NUM_THREADS", "2")
        variables.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        variables["TORCHPROOF_RESULT"] = str(folder / "result.json")
        variables["TORCHPROOF_TIMEOUT"] = str(timeout)
        variables.setdefault("TORCHPROOF_BYTECODE", str(bench.scratch / "bytecode"))
    if probe.given:
        variables["TORCHPROOF_GIVEN"] = str(folder / "given.json")
        (folder / "given.json").write_text(probe.given, encoding="utf-8")
    hooked = {}
    if bench.python.suffix.lower() == ".exe":
        # Windows has no signal that asks for a stack, so each Python sets an alarm of its own.
        hooked["TORCHPROOF_STACK_AT"] = str(time.time() + timeout - min(2, timeout / 4))
    if bench.cell_root and not probe.builtin:
        hooked["TORCHPROOF_CELL"] = str(bench.cell_root)
        hooked["TORCHPROOF_OUTSIDER"] = str(folder / _OUTSIDER)
        hooked["PATH"] = _with_runners_barred(os.get_exec_path(variables), folder, bench.cell_root)
    if hooked:
        hook = str(bench.probes_folder / "_startup")
        hooked["PYTHONPATH"] = os.pathsep.join(filter(None, [hook, variables.get("PYTHONPATH")]))
    return {**variables, **hooked}


def _program(name: str, bench: Bench, cwd: Path) -> str:
    """A program's path. Windows itself would search our own PATH and folder, not the child's."""
    if re.fullmatch(r"(?i)python3?(\.exe)?", name):
        return str(bench.python)
    if os.path.dirname(name):
        found = find_program(name, [str(cwd)]) or str(cwd / name)
    else:
        found = find_program(name, os.get_exec_path(bench.variables)) or ""
    if not found:
        raise CannotStartError(
            f"can't start {name}: it is neither in the environment nor on the PATH"
        )
    if bench.cell_root and _is_outsider(Path(found), bench.cell_root):
        raise CannotStartError(_from_outside(found))
    return found


def _with_runners_barred(path: Sequence[str], folder: Path, cell_root: Path) -> str:
    """A PATH on which the host's usual test runners only report that they were called.

    The start-up hook sees any other, but not past a `PYTHONPATH=src` in a Makefile.
    """
    barred = folder / ".torchproof-barred"
    for name in _RUNNERS if sys.platform != "win32" else ():
        found = find_program(name, path)
        if found and _is_outsider(Path(found), cell_root):
            barred.mkdir(exist_ok=True)
            report = f"printf %s {shlex.quote(found)} > {shlex.quote(str(folder / _OUTSIDER))}"
            (barred / name).write_bytes(os.fsencode(f"#!/bin/sh\n{report}\nexit 127\n"))
            (barred / name).chmod(0o700)
    return os.pathsep.join([path[0], str(barred), *path[1:]] if barred.exists() else path)


def _is_outsider(program: Path, cell_root: Path) -> bool:
    return cell_root not in program.parents and _has_own_python(program)


def _has_own_python(program: Path) -> bool:
    """Whether it is a Python, or starts one by its path. `env python` would find the cell's."""
    if re.fullmatch(r"(?i)python[\d.]*(\.exe)?", program.name) or program.parent.name == "shims":
        return program.parent.name != "shims" or "pyenv" in str(program)
    if program.suffix.lower() == ".exe":
        return program.parent.name.lower() == "scripts"
    with contextlib.suppress(OSError), program.open("rb") as file:
        # For a long path, installers write a shell script whose second line starts the Python.
        return bool(re.match(rb"#!(.*\n'''exec')?.*/(python|pypy)[\d.]*\b(?!/)", file.read(2048)))
    return False


def _from_outside(program: str) -> str:
    name = re.sub(r"(?i)\.exe$", "", os.path.basename(program))
    remedy = f'Add it to the config, under [matrix]: requirements = ["{name}"]'
    if re.fullmatch(r"(?i)python[\d.]*|.*\.py", name):
        remedy = "Run it with plain `python`, which is the cell's."
    return f"{program} uses a Python from outside the cell, so it would not test the cell. {remedy}"


def _cleaner(probe: Probe, bench: Bench, folder: Path) -> Callable[[str], str]:
    if bench.places is None:
        return lambda text: hide_secrets(encodable(text))
    places = {bench.probes_folder: "<probes>", bench.scratch: "<tmp>", folder: "<tmp>"}
    if probe.cwd:
        places[Path(probe.cwd)] = "<project>"
    places = {**bench.places, **places}
    return lambda text: publishable(encodable(text), places)


def _each_string(value: Any, clean: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _each_string(item, clean) for key, item in value.items()}
    if isinstance(value, list):
        return [_each_string(item, clean) for item in value]
    return clean(value) if isinstance(value, str) else value


def _remove(folder: Path) -> None:
    for pause in (0, 0.1, 0.5, 2):  # Windows holds a killed process's files for a moment
        time.sleep(pause)
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return
        for parent, folders, files in os.walk(folder):  # what a script made read-only
            # Only Windows minds a file's mode, and elsewhere the file may be a hard link.
            for name in folders + (files if sys.platform == "win32" else []):
                with contextlib.suppress(OSError):
                    if not Path(parent, name).is_symlink():
                        Path(parent, name).chmod(stat.S_IRWXU)
