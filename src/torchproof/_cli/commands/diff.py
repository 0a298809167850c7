"""`torchproof diff`."""

import argparse
import logging

from torchproof._cli.options import add_config, add_json
from torchproof._cli.output import print_json, printable
from torchproof._errors import ExitCode, InputError, problem_if, worst
from torchproof._report.changes import changes_as_markdown, changes_as_text
from torchproof._table.diff import diff_named, diff_newest

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old",
        nargs="?",
        metavar="OLD",
        help="a run's file or id; default: each cell's latest earlier result",
    )
    parser.add_argument(
        "new", nargs="?", metavar="NEW", help="a run's file or id; default: the newest run"
    )
    add_config(parser)
    add_json(parser)
    parser.add_argument("--markdown", action="store_true", help="print a CI job summary")


def execute(args: argparse.Namespace) -> ExitCode:
    if args.json and args.markdown:
        raise InputError("--json and --markdown exclude each other", remedy="Give one of them.")
    doubts: dict[str, str] = {}
    if args.old is None:
        run, changes, doubts = diff_newest(args.config)
    elif args.new is None:
        raise InputError("OLD needs NEW", remedy="Name two runs, or none for the newest.")
    else:
        run, changes = diff_named(args.old, args.new, args.config)
    if args.json:
        print_json({"changes": changes})
    else:
        words = changes_as_markdown if args.markdown else changes_as_text
        print(printable(words(changes, run.id)))
    regressed = any(change.kind == "regression" for change in changes)
    for cell, why in () if regressed else doubts.items():
        log.error("%s: %s", cell, why)
    return worst([problem_if(regressed), ExitCode.COULD_NOT_WORK if doubts else ExitCode.OK])
