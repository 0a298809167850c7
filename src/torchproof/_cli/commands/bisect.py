"""`torchproof bisect -- COMMAND`."""

import argparse
import re
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict

from torchproof._bisect.bisect import BisectOptions, bisect
from torchproof._bisect.search import Conclusion, Trial
from torchproof._cli.options import add_config, add_json, iso_date
from torchproof._cli.output import error_lines, print_json, printable
from torchproof._errors import ExitCode, InputError, problem_if
from torchproof._model import spelling

Value = TypeVar("Value")

_LOG_LINES = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    end: dict[str, Any] = {"type": _flag(_end), "metavar": "VERSION|DATE"}
    add("--good", **end, help="where the command passes; default: the oldest release")
    add(
        "--bad",
        **end,
        help="where it fails; default: the newest release, or today. "
        "A release older than --good finds the oldest that works",
    )
    add_config(parser)
    add("--python", type=_flag(spelling.parse_python), metavar="V", help="such as 3.11")
    add("--torch", type=_flag(_torch), metavar="SPEC", help="a version or a range")
    add("--source", type=_flag(spelling.parse_source), metavar="S", help="default: pypi")
    add("--cuda", type=_flag(spelling.parse_cuda), metavar="V", help="cpu, or such as 12.1")
    many: dict[str, Any] = {"action": "append", "default": []}
    add(
        "--with",
        **many,
        type=_flag(spelling.parse_requirement),
        dest="requirements",
        metavar="REQUIREMENT",
        help="one more package to install",
    )
    add("--from", **many, type=Path, dest="files", metavar="FILE", help="a dependency file")
    add("--no-limits", action="store_true", help="leave out built-in limits, such as numpy<2")
    add("--timeout", type=_flag(_seconds), metavar="SECONDS", help="count a longer run as bad")
    add_json(parser)
    add("command", nargs="+", metavar="COMMAND", help="after --; exit 0 is good, 125 skips")


def execute(args: argparse.Namespace) -> ExitCode:
    options = BisectOptions(
        config=args.config,
        good=args.good,
        bad=args.bad,
        python=args.python,
        torch=args.torch,
        source=args.source,
        cuda=args.cuda,
        requirements=tuple(args.requirements),
        from_files=tuple(args.files),
        limits=not args.no_limits,
        timeout=args.timeout,
    )
    found = bisect(args.command, options)
    if args.json:
        fields = {key: value for key, value in asdict(found.conclusion).items() if key != "failure"}
        moves = found.conclusion.changes
        fields["changes"] = [{"package": m.name, "old": m.old, "new": m.new} for m in moves]
        print_json(fields | {"steps": [_step(trial) for trial in found.trials]})
    else:
        _print_conclusion(found.conclusion)
    return problem_if(found.conclusion.failure)


def _step(trial: Trial) -> dict[str, object]:
    return {
        "torch": trial.lock.cell.torch if trial.lock else trial.point.torch,
        "date": trial.point.day,
        "pins": trial.point.pins,
        "outcome": trial.mark,
        "reason": trial.reason,
        "reused": trial.reused,
        "log_file": trial.log_file or None,
    }


def _print_conclusion(found: Conclusion) -> None:
    lines = []
    if failure := found.failure:
        errors = error_lines(failure.details)
        output = [*(errors or failure.log.strip().splitlines()[-_LOG_LINES:]), failure.ending]
        output += [f"Log: {failure.log_file}"] if failure.log_file else []
        lines += [f"The failure ({failure.point}):", *(f"  {line}" for line in output), ""]
    if found.changes:
        lines.append(f"Changed from {found.last_good} to {found.first_bad}:")
        lines += [f"  {move}" for move in found.changes]
        lines.append("")
    print(printable("\n".join([*lines, found.summary])))


def _flag(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    def parse_flag(text: str) -> Value:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(f"{error.cause}. {error.remedy}") from None

    return parse_flag


def _end(text: str) -> str | date:
    if re.match(r"\d{4}|.*/", text):
        return iso_date(text)
    if not re.match(r"v?\d|latest$", text):
        remedy = "Write it as 2.1.2 or as 2024-03-01."
        raise InputError(f'"{text}" is neither a torch version nor a date', remedy=remedy)
    return _torch(text)


def _torch(text: str) -> str:
    if "+" in text:
        remedy = "Give the version alone, and the build with --source pytorch --cuda."
        raise InputError(f'"{text}" has a local tag', remedy=remedy)
    return spelling.parse_torch(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d{1,8}(\.\d+)?", text) or not float(text):
        raise InputError(f'"{text}" is not a number of seconds', remedy="Write it as 120.")
    return float(text)
