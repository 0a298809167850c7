"""`torchproof lock`."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from torchproof._cli import options
from torchproof._cli.output import counted, print_json, printable, repairs_as_json
from torchproof._config.load import config_from_flags, load_config, load_mirrors
from torchproof._errors import ExitCode, InputError, TorchproofError, problem_if, worst
from torchproof._lock.lock import Locked, LockOptions, lock_config, lock_state
from torchproof._lock.plan import Plan, stored_plan
from torchproof._model.config import Request
from torchproof._model.lock import Lock
from torchproof._model.platform import host_platform
from torchproof._run.selection import choose_cells
from torchproof._system.files import shown
from torchproof._system.redact import hide_secrets

if TYPE_CHECKING:
    from torchproof._knowledge.suited import Gpus

_MOST_ABSENT = 12

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)
    add = parser.add_argument
    add(
        "--check",
        action="store_true",
        help="write nothing; exit 1 on a missing, stale or partial lock",
    )
    add("--prove", action="store_true", help="build each lock, and repair it until it imports")
    add("--upgrade", action="store_true", help="plan and resolve anew, and print what moved")
    add(
        "--upgrade-package",
        action="append",
        default=[],
        metavar="NAME",
        help="move this package and what it forces; the other pins stay",
    )
    add("--as-of", type=options.iso_date, metavar="DATE", help="use no release after this day")
    add("--no-as-of", action="store_true", help="lift the date of a lock; its pins stay")
    add("--only", action="append", default=[], metavar="GLOB", help="cells whose id matches")
    add("--locker", choices=("uv", "pip-tools", "conda-lock"), help="default: uv for wheels")
    add("--export", action="store_true", help="also write pylock.toml or conda-lock.yml forms")
    options.add_machine(parser, default="any")
    add = parser.add_argument_group("with no config").add_argument
    add("--from", dest="files", type=Path, action="append", metavar="FILE", help="a project's file")
    add("--python", action="append", metavar="V", help="default: the file's, else this one")
    add("--os", action="append", metavar="OS", help="linux, windows, macos...; default: this one")
    add("--source", metavar="S", help="pypi, pytorch or conda-forge")
    add("--glibc", metavar="V", help="the oldest that the locks must run on, such as 2.28")
    add("--output", type=Path, metavar="DIR", help="where the locks go (default: envs)")


def execute(args: argparse.Namespace) -> ExitCode:
    _refuse_mixed_flags(args)
    if args.files:
        source = args.source or ("conda-forge" if args.locker == "conda-lock" else None)
        mirrors = load_mirrors(args.config)
        config = config_from_flags(
            args.files, args.python, args.os, source, args.output, mirrors, args.glibc
        )
    else:
        config = load_config(args.config)
    if args.check:
        plan = stored_plan(config)
        if plan.cells and not plan.unanswered:  # else the plan is what's wrong, not the pattern
            plan.cells = {cell: plan.cells[cell] for cell in choose_cells(plan, args.only, None)}
        return report_check(plan, as_json=args.json)
    packages, only = tuple(args.upgrade_package), tuple(args.only)
    wanted = LockOptions(
        args.upgrade, args.as_of, args.locker, packages, args.no_as_of, only, _gpus(args)
    )
    plan, results = lock_config(config, wanted, lambda plan: choose_cells(plan, only, None))
    proved = ExitCode.OK
    if args.prove:
        from torchproof._prove.prove import exit_code_of, prove_locks

        proofs = prove_locks(plan, results, anew=args.upgrade)
        results, proved = [proof.locked for proof in proofs], exit_code_of(proofs)
    exports = []
    if args.export:
        from torchproof._lock.export import export_lock

        exports = [export_lock(r.lock, config.envs, config.mirrors) for r in results if r.lock]
    code = report_locks(plan, results, exports, as_json=args.json)
    # A matrix is expected to have holes. Here each OS and Python was asked for by name.
    lacks_a_lock = bool(args.files) and any(not answer.cells for answer in plan.asked_for)
    return worst([code, problem_if(lacks_a_lock), proved])


def _gpus(args: argparse.Namespace) -> "Gpus | None":
    if not (args.gpu or args.driver):
        return None
    from torchproof._knowledge.suited import Gpus
    from torchproof._pick.machine import find_hardware

    # A lock is the same wherever it is made, so nothing is taken from this machine.
    hardware = find_hardware(args.gpu or ["none"], args.driver, host_platform())
    return Gpus(tuple(dict.fromkeys(hardware.gpus.values())), hardware.driver)


def _refuse_mixed_flags(args: argparse.Namespace) -> None:
    changing = ["upgrade", "upgrade_package", "as_of", "no_as_of", "locker", "export", "prove"]
    changing += ["gpu", "driver"]
    given = [f"--{name.replace('_', '-')}" for name in changing if getattr(args, name)]
    if args.check and given:
        remedy = f"Leave out {' and '.join(given)}."
        raise InputError("--check only compares locks with their inputs", remedy=remedy)
    if args.upgrade and args.upgrade_package:
        cause = "--upgrade moves every package, and --upgrade-package only those that it names"
        raise InputError(cause, remedy="Leave out one of them.")
    if args.as_of and args.no_as_of:
        raise InputError(
            "--as-of sets a date, and --no-as-of lifts it", remedy="Leave out one of them."
        )
    if not args.files and args.glibc:
        raise InputError("--glibc goes with --from", remedy="With a config, set `glibc` there.")
    if not args.files and (args.python or args.os or args.source or args.output):
        remedy = "With a config, set `python`, `os`, `source` and `envs` there."
        raise InputError("--python, --os, --source and --output go with --from", remedy=remedy)


def report_locks(
    plan: Plan, results: Sequence[Locked], exports: Sequence[Path], *, as_json: bool
) -> ExitCode:
    errors = [*plan.failures, *(_named(result) for result in results if result.error)]
    for error in errors:
        log.error("%s", error)
    if as_json:
        notes = [str(note) for result in results for note in result.remarks]
        notes += [f"no build: {absent.reason}" for absent in plan.absent]
        notes += [f"not locked: {hide_secrets(str(error))}" for error in errors]
        cells = [_describe(result.lock, result.path) for result in results if result.lock]
        print_json({"cells": cells, "absent": plan.absent, "notes": list(dict.fromkeys(notes))})
    else:
        _print_locks(plan, results, exports)
    partial = any(result.lock and result.lock.omitted for result in results)
    return worst([*(error.exit_code for error in errors), problem_if(partial)])


def report_check(plan: Plan, *, as_json: bool) -> ExitCode:
    states = [lock_state(plan.config, cell, request) for cell, request in plan.cells.items()]
    problems = [f"{state.cell.id}: {state.problem}" for state in states if state.problem]
    problems += map(_unplanned, plan.unanswered)
    if not states and not problems:
        problems.append("the plan has no cells")
    partial = [
        f"{state.cell.id}: its lock is partial: {reason}"
        for state in states
        if state.lock and not state.problem
        for reason in state.lock.omitted
    ]
    if as_json:
        cells = [_describe(s.lock, s.path) for s in states if s.lock and not s.problem]
        print_json({"cells": cells, "notes": [*problems, *partial]})
    elif problems:
        print(
            "\n".join([*partial, *problems, "Run `torchproof lock` to bring the locks up to date."])
        )
    else:
        checked = f"{counted(len(states), 'lock')} checked: all match their inputs."
        print("\n".join([checked, *partial]))
    return problem_if(problems or partial)


def _unplanned(request: Request) -> str:
    if request.has_files:
        files = ", ".join(
            [*map(shown, request.from_files), *["the project"] * bool(request.project)]
        )
        return f"{files} on {request.platform}: changed, or never locked"
    python = f" for Python {request.python}" if request.python else ""
    return f"torch {request.torch or 'latest'}{python} on {request.platform}: never locked"


def _print_locks(plan: Plan, results: Sequence[Locked], exports: Sequence[Path]) -> None:
    for result in results:
        if result.lock and (result.written or result.lock.omitted or result.outcome):
            partial = ", PARTIAL" if result.lock.omitted else ""
            print(f"{shown(result.path)}: {counted(len(result.lock.packages), 'package')}{partial}")
            for line in result.remarks if result.written or partial else result.outcome:
                print(f"  {printable(line)}")
    for path in exports:
        print(f"{shown(path)}: exported")
    for reason in plan.brief_absences(_MOST_ABSENT):
        print(f"No build: {reason}")
    written, failed = sum(r.written for r in results), sum(bool(r.error) for r in results)
    counts = {"written": written, "unchanged": len(results) - written - failed, "failed": failed}
    told = ", ".join(f"{n} {label}" for label, n in counts.items() if n)
    print(f"Locks: {told or 'none'}.")


def _named(result: Locked) -> TorchproofError:
    assert result.error
    named = TorchproofError(f"{result.cell.id} could not be locked\n{result.error}")
    named.exit_code = result.error.exit_code
    return named


def _describe(lock: Lock, path: Path) -> dict[str, object]:
    extra = {"lock": str(path), "packages": lock.packages, "partial": bool(lock.omitted)}
    return {
        **lock.cell.describe(),
        **extra,
        "proved": lock.proved,
        "repairs": repairs_as_json(lock),
    }
