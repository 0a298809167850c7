"""`torchproof pick`."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._cli.options import add_json, add_machine
from torchproof._cli.output import print_json, printable
from torchproof._errors import ExitCode
from torchproof._model import spelling
from torchproof._model.cell import Cell
from torchproof._model.platform import host_platform
from torchproof._pick.machine import Hardware, find_hardware
from torchproof._pick.pick import Choice, Machine, Picked, Rejection, pick
from torchproof._pick.shipped import load_project, save_lock

_MOST_ALTERNATIVES = 3
_MOST_NAMED = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_machine(parser)
    parser.add_argument("--python", metavar="V", help="such as 3.11; default: any")
    parser.add_argument("--os", help="linux, windows, macos and the like; default: this machine's")
    parser.add_argument("--torch", metavar="SPEC", help='a version, a range or "latest"')
    parser.add_argument("--source", metavar="S", help="pypi, pytorch or conda-forge; default: any")
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="write the best build's hashed lock there"
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="pick from this project's table; default: the published one, which is built in",
    )
    add_json(parser)


def execute(args: argparse.Namespace) -> ExitCode:
    machine, hardware = _machine(args)
    table, project = load_project(args.config)
    picked = pick(table, machine)
    path = command = None
    if args.output and picked.choices:
        path, command = save_lock(picked.choices[0].entry.cell, args.output, project)
    if args.json:
        print_json(_as_json(picked) | ({"lock": path} if path else {}))
    else:
        parts = [" + ".join(hardware.gpus) or "no GPU", str(machine.platform)]
        parts += [f"driver {machine.driver}"] if machine.driver else []
        origin = "the project's" if project else "built in"
        print(printable(f"Machine: {', '.join(parts)}"))
        print(f"Table: {origin}; latest run: {table.updated or 'none yet'}\n")
        print(printable(format_picked(picked, command)))
    return ExitCode.OK if picked.choices else ExitCode.PROBLEM_FOUND


def _machine(args: argparse.Namespace) -> tuple[Machine, Hardware]:
    platform = spelling.parse_platform(args.os) if args.os else host_platform()
    python = spelling.parse_python(".".join(args.python.split(".")[:2])) if args.python else None
    torch = spelling.parse_torch(args.torch) if args.torch else ""
    spec = "" if torch == "latest" else f"=={torch}" if spelling.is_exact(torch) else torch
    source = spelling.parse_source(args.source) if args.source else None
    hardware = find_hardware(args.gpu, args.driver, platform)
    machine = Machine(
        platform,
        tuple(dict.fromkeys(hardware.gpus.values())),
        hardware.driver,
        hardware.glibc,
        python,
        SpecifierSet(spec),
        source,
        latest=torch == "latest",
    )
    return machine, hardware


def _as_json(picked: Picked) -> dict[str, Any]:
    choices = [
        {
            **choice.entry.cell.describe(),
            "evidence": choice.evidence,
            "install": choice.entry.install,
            "basis": choice.basis,
            "caveats": choice.caveats,
        }
        for choice in picked.choices
    ]
    rejected = [{"id": each.entry.id, "reason": each.objection.text} for each in picked.rejected]
    return {"choices": choices, "rejected": rejected, "advice": picked.advice}


def format_picked(picked: Picked, lock_command: str | None) -> str:
    if not picked.choices:
        reasons = _block("Why not", _reasons(picked.rejected))
        return "\n\n".join(["No build fits.", *reasons, *_block("Advice", picked.advice)])
    best = picked.choices[0]
    lines = [
        f"Best: {_describe(best.entry.cell)}",
        f"  Evidence: {best.evidence}. It {best.basis}.",
        *(f"  Note: {caveat}" for caveat in best.caveats),
        f"  Install: {best.entry.install}",
        f"  Hashed lock: {lock_command or 'add --output DIR to write it'}",
    ]
    newer = [each for each in picked.rejected if _torch(each) > _torch(best)]
    others = [f"{_describe(c.entry.cell)} ({c.evidence})" for c in _alternatives(picked.choices)]
    blocks = [*_block("Also fit", others), *_block("Why not newer", _reasons(newer))]
    return "\n\n".join(["\n".join(lines), *blocks])


def _alternatives(choices: Sequence[Choice]) -> list[Choice]:
    """The next best builds, and the newest if weaker evidence ranks it below those."""
    builds: dict[tuple[str, str, str], Choice] = {}
    for choice in choices:
        cell = choice.entry.cell
        builds.setdefault((cell.torch, cell.variant, cell.source), choice)
    shown = list(builds.values())[: 1 + _MOST_ALTERNATIVES]
    newest = max(builds.values(), key=_torch)
    return shown[1:] if newest in shown else [*shown[1:], newest]


def _reasons(rejected: Sequence[Rejection]) -> list[str]:
    releases: dict[str, dict[str, None]] = defaultdict(dict)
    with_cuda = {each.entry.cell.torch for each in rejected if each.entry.cell.cuda}
    for each in rejected:
        cell = each.entry.cell
        if cell.cuda or cell.torch not in with_cuda:  # else the CUDA build's reason is the answer
            releases[each.objection.text][cell.torch] = None
    return [f"{_span(list(versions))}: {reason}" for reason, versions in releases.items()]


def _span(newest_first: list[str]) -> str:
    if len(newest_first) <= _MOST_NAMED:
        return ", ".join(newest_first)
    return f"{len(newest_first)} releases, {newest_first[-1]} to {newest_first[0]}"


def _describe(cell: Cell) -> str:
    return f"torch {cell.torch}, {cell.accelerator.label}, Python {cell.python}, from {cell.source}"


def _torch(judged: Choice | Rejection) -> Version:
    return Version(judged.entry.cell.torch)


def _block(title: str, lines: Sequence[str]) -> list[str]:
    return ["\n  ".join([f"{title}:", *lines])] if lines else []
