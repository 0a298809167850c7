"""`torchproof doctor`."""

import argparse
import shutil
import textwrap

from msgspec.structs import replace

from torchproof._cli.bug_report import bug_report, conclusion, overview
from torchproof._cli.output import print_findings, print_json, printable
from torchproof._cli.run_table import print_probes
from torchproof._doctor.doctor import Checkup, doctor
from torchproof._errors import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        metavar="PATH",
        help="an interpreter, or an environment's folder; default: the active venv or conda "
        "environment, else python on PATH",
    )
    parser.add_argument(
        "--probe",
        action="append",
        metavar="NAME",
        help="run only this probe, or this script of your own; may be repeated",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument(
        "--markdown",
        action="store_true",
        help="print a block for a bug report, without home paths or tokens",
    )


def execute(args: argparse.Namespace) -> ExitCode:
    checkup = doctor(args.python, args.probe)
    if args.json:
        _print_json(checkup)
    elif args.markdown:
        print(bug_report(checkup))
    else:
        _print_text(checkup)
    if checkup.verdict == "fail":
        return ExitCode.PROBLEM_FOUND
    could_not_work = any(probe.outcome == "error" for probe in checkup.probes)
    return ExitCode.COULD_NOT_WORK if could_not_work else ExitCode.OK


def _print_json(checkup: Checkup) -> None:
    # Scripts that read only `remedy` get the command too.
    findings = tuple(
        replace(each, remedy=f"{each.remedy} Run: `{each.command}`") if each.command else each
        for each in checkup.findings
    )
    print_json(replace(checkup, findings=findings))


def _print_text(checkup: Checkup) -> None:
    print(printable("\n".join(overview(checkup))), end="\n\n")
    if checkup.probes:
        print_probes(checkup.probes)
        print()
    print_findings(checkup.findings)
    width = min(max(shutil.get_terminal_size().columns, 60), 100)
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    paragraphs = [*(f"Note: {note}" for note in checkup.notes), *conclusion(checkup)]
    print("\n\n".join(wrapper.fill(printable(paragraph)) for paragraph in paragraphs))
