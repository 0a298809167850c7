"""`torchproof audit`."""

import argparse
import textwrap
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from torchproof._audit.audit import Audit, audit
from torchproof._audit.checks import Machine
from torchproof._cli.options import add_json
from torchproof._cli.output import counted, print_findings, print_json, printable
from torchproof._errors import ExitCode
from torchproof._knowledge.listing import python_ranges
from torchproof._model import spelling
from torchproof._model.platform import LINUX
from torchproof._model.variant import variant_named
from torchproof._pick.machine import find_hardware


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="uv.lock, poetry.lock or pylock.toml"
    )
    parser.add_argument(
        "--os",
        action="append",
        default=[],
        help="linux, windows, macos and the like; may be repeated; default: those three",
    )
    parser.add_argument("--python", metavar="V", help="such as 3.11; default: each that it allows")
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help='a model such as "RTX 4090", or a compute capability; may be repeated',
    )
    parser.add_argument("--driver", metavar="V", help="the NVIDIA driver, such as 550.54.14")
    add_json(parser)


def execute(args: argparse.Namespace) -> ExitCode:
    platforms = [spelling.parse_platform(name) for name in args.os]
    python = spelling.parse_python(".".join(args.python.split(".")[:2])) if args.python else None
    # A lock is for other machines too, so nothing is taken from this one.
    hardware = find_hardware(args.gpu or ["none"], args.driver, LINUX)
    result = audit(args.file, platforms, python, Machine(hardware.gpus, hardware.driver))
    if args.json:
        # Scripts that read only `remedy` get the lines too.
        findings = (replace(f, remedy=f"{f.remedy}\n{f.lines}".strip()) for f in result.findings)
        print_json(replace(result, findings=tuple(findings)))
    else:
        _print_text(result)
    if result.findings:
        return ExitCode.PROBLEM_FOUND
    return ExitCode.OK if result.complete else ExitCode.COULD_NOT_WORK


def _print_text(result: Audit) -> None:
    if result.examined:
        print(printable("\n".join(_overview(result))), end="\n\n")
    numbers: dict[str, int] = {}
    for number, found in enumerate(result.findings, start=1):
        first = numbers.setdefault(found.lines, number)
        lines = found.lines if first == number or not found.lines else f"as for finding {first}"
        print_findings([found], number, lines)
    remarks = [f"Note: {note}." for note in result.notes]
    remarks += [f"Not checked: {text}." for text in result.not_checked]
    for remark in remarks:
        print(textwrap.fill(printable(remark), 100, subsequent_indent="  ", break_on_hyphens=False))
    if not result.complete and not result.findings:
        print("This is no pass. Run it again where the wheels can be read.")
    elif result.examined or result.findings:
        found_here = counted(len(result.findings), "fault") if result.findings else "No fault"
        print(f"{found_here} found. Nothing was installed or run.")


def _overview(result: Audit) -> Iterator[str]:
    for each in result.examined:
        where = [each.platform, f"Python {python_ranges(each.pythons)}", *each.options]
        variant = f", {variant_named(each.variant).label}" if each.variant else ""
        yield f"{', '.join(where)}: torch {each.torch}{variant}"
