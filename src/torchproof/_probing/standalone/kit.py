"""The probe kit's command: probes one existing interpreter, and writes a run."""

import argparse
import json
import os
import platform
import secrets
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from torchproof import __version__
from torchproof._model.result import RUN_FORMAT, evidence_of, verdict_of
from torchproof._model.variant import variant_of_build
from torchproof._probing.standalone.attempt import (
    Attempted,
    Bench,
    attempt,
    scratch_folder,
    without_running,
)
from torchproof._probing.standalone.built_in import BUILT_IN, EXCHANGE, IMPORT, Probe
from torchproof._probing.standalone.kit_launching import launch
from torchproof._probing.standalone.machine import ask_nvidia_smi, gpus_present, host_fields
from torchproof._probing.standalone.variables import activated
from torchproof._system.programs import find_program

_EXIT_CODES = {"pass": 0, "fail": 1, "untested": 3}
_ANSWER_SECONDS = 120


class BadInterpreterError(Exception):
    """There is nothing to probe."""


def main(probes_folder: Path, scripts: Mapping[str, tuple[str, str]]) -> int:
    """Runs the kit. `scripts` gives each probe's file name and version."""
    parser = _parser()
    args = parser.parse_args()
    if args.output and (args.output.is_dir() or not os.access(args.output.parent, os.W_OK)):
        parser.error(f"can't write {args.output}; name a file in a folder that you may write in")
    if args.timeout is not None and not args.timeout > 0:
        parser.error("--timeout must be a positive number of seconds")
    default = [name for name in BUILT_IN if not BUILT_IN[name].on_request and name != EXCHANGE]
    probes = [
        Probe(name, version, True, ("python", str(probes_folder / file)), BUILT_IN[name].timeout)
        for name, (file, version) in scripts.items()
        if name in (IMPORT, *(args.probe or default))
    ]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's; clean up for it too
    try:
        run = _run(_describe(args.python, probes_folder), probes, probes_folder, args.timeout)
        _write(run, args.output)
    except BadInterpreterError as error:
        parser.error(f"{error}; give --python the interpreter that has torch")
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return _EXIT_CODES["untested"]
    return _EXIT_CODES[run["cells"][0]["verdict"]]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Probe the torch of an existing interpreter, and write a run for torchproof."
    )
    parser.add_argument("--python", default=sys.executable, help="default: the one running this")
    parser.add_argument(
        "--probe",
        action="append",
        choices=[name for name in BUILT_IN if name != EXCHANGE],
        metavar="NAME",
        help="only this probe and import; may be repeated: %(choices)s",
    )
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="for each probe")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="default: stdout, or <the run's id>.json where that is a terminal",
    )
    return parser


def _call(argv: Sequence[str]) -> tuple[int, str]:
    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    try:
        ended = launch(argv, variables, Path.cwd(), _ANSWER_SECONDS)
    except OSError as error:
        return 1, str(error)
    return ended.returncode, ended.output


def _describe(python: str, probes_folder: Path) -> dict[str, Any]:
    folders = [os.curdir] if os.path.dirname(python) else os.get_exec_path()
    inside = [os.path.join(python, part) for part in ("bin", "Scripts", "")]
    program = find_program(python, folders) or find_program("python", inside)
    if program is None:
        raise BadInterpreterError(f"there is no Python at {python}")
    code, output = _call([os.path.abspath(program), str(probes_folder / "_installation.py")])
    answers = [line for line in output.splitlines() if line.startswith('{"python"')]
    if code or not answers:
        last_line = output.strip().rpartition("\n")[2]
        raise BadInterpreterError(f"{python} did not answer as Python 3.6 or newer: {last_line}")
    found: dict[str, Any] = json.loads(answers[0])
    if "__version__" not in found["build"]:
        raise BadInterpreterError(f"{python} has no torch")
    return found


def _run(
    found: Mapping[str, Any], probes: Sequence[Probe], probes_folder: Path, timeout: float | None
) -> dict[str, Any]:
    started = time.gmtime()
    host = {**_platform(), **host_fields(ask_nvidia_smi(_call))}
    root, python = Path(found["root"]), Path(found["executable"])
    variables = activated(os.environ, root, python, found["kind"], scrub=False)
    gpus = gpus_present(len(host["gpus"]), host["gpu_error"])
    places = {Path.cwd(): "<project>", Path(found["base"]): "<python>", root: "<env>"}
    results: list[Attempted] = []
    with scratch_folder() as scratch:
        bench = Bench(python, variables, probes_folder, scratch, gpus, timeout, places, launch)
        for probe in probes:
            imported = results[0] if results else None
            seen = without_running(probe, imported, gpus) or attempt(probe, bench)
            print(f"{seen.outcome:8}{seen.name:16}{seen.reason}".rstrip(), file=sys.stderr)
            results.append(seen)
    return {
        "format": RUN_FORMAT,
        "id": time.strftime("%Y%m%dT%H%M%SZ-", started) + secrets.token_hex(4),
        "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", started),
        "torchproof": __version__,
        "host": host,
        "cells": [_cell_result(found, results)],
    }


def _cell_result(found: Mapping[str, Any], results: Sequence[Attempted]) -> dict[str, Any]:
    cell = {
        "python": found["python"],
        "torch": found["build"]["__version__"].partition("+")[0],
        "variant": str(variant_of_build(found["build"])),
        **_platform(),
        "source": found["source"] or "pytorch",
        # Its own name keeps a build from no known index apart from the released one.
        "name": "" if found["source"] else "custom",
    }
    as_results = cast(Any, results)  # these read only fields that an Attempted has too
    return {
        "id": "py{python}-torch{torch}-{variant}-{os}-{arch}-{source}-{name}".format(**cell).rstrip(
            "-"
        ),
        "lock_digest": None,
        "verdict": verdict_of(as_results),
        "evidence": evidence_of(as_results),
        "probes": [seen._asdict() for seen in results],
        "findings": [],
        "cell": cell,
        "packages": found["packages"],
    }


def _platform() -> dict[str, str]:
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")
    arm = "aarch64" if system == "linux" else "arm64"
    machine = platform.machine().lower()
    arch = {"amd64": "x86_64", "arm64": arm, "aarch64": arm}.get(machine, machine)
    return {"os": system, "arch": arch}


def _write(run: Mapping[str, Any], output: Path | None) -> None:
    if output is None and not sys.stdout.isatty():
        print(json.dumps(run))
        return
    path = output or Path(f"{run['id']}.json")
    partial = path.with_name(f".{run['id']}.partial")
    partial.write_text(json.dumps(run) + "\n", encoding="ascii")
    partial.replace(path)
    print(f"Wrote {path}. Copy it into the runs folder of your reports.", file=sys.stderr)
