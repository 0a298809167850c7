"""`torchproof pick`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchproof._cli.options import add_json
from torchproof._errors import ExitCode

if TYPE_CHECKING:
    from torchproof._pick.machine import Hardware
    from torchproof._pick.pick import Machine, Picked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help='a model such as "RTX 4090", a compute capability such as 8.6, or "none"; '
        "repeat it for several; default: this machine's",
    )
    parser.add_argument("--driver", metavar="V", help="the NVIDIA driver, such as 550.54.14")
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
    from torchproof._cli.choices import format_picked
    from torchproof._cli.findings import printable
    from torchproof._cli.output import print_json
    from torchproof._pick.machine import load_project, save_lock
    from torchproof._pick.pick import pick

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


def _machine(args: argparse.Namespace) -> tuple["Machine", "Hardware"]:
    from packaging.specifiers import SpecifierSet

    from torchproof._model import spelling
    from torchproof._model.platform import host_platform
    from torchproof._pick.machine import find_hardware
    from torchproof._pick.pick import Machine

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


def _as_json(picked: "Picked") -> dict[str, Any]:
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
