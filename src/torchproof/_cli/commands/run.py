"""`torchproof run`."""

import argparse
import re
from pathlib import Path

from torchproof._cli import options
from torchproof._cli.output import print_json
from torchproof._config.load import load_config
from torchproof._errors import ExitCode
from torchproof._report.junit import format_junit, remove_old_junit
from torchproof._run.run import RunOptions, run_matrix
from torchproof._system.files import write_atomic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="cells whose id matches")
    add("--force", action="store_true", help="also rerun cells that are unchanged")
    add("--locked", action="store_true", help="refuse a missing or stale lock; never relock")
    add("--shard", type=_shard, metavar="I/N", help="part I of this OS's cells, split N ways")
    add("--executor", choices=("local", "slurm"), default="local", help="where the probes run")
    add("--junit", type=Path, metavar="FILE", help="also write the results as JUnit XML")
    add("command", nargs="*", metavar="-- COMMAND", help="run in each cell, as one more probe")


def execute(args: argparse.Namespace) -> ExitCode:
    if args.junit:
        remove_old_junit(args.junit)
    config = load_config(args.config)
    slurm = args.executor == "slurm"
    chosen = RunOptions(args.only, args.shard, args.force, args.locked, args.command, slurm)
    outcome = run_matrix(config, chosen)
    if args.junit:
        lacking = {
            each.cell: each.text
            for each in outcome.complaints
            if each.ground != "failed" and each.code
        }
        write_atomic(args.junit, format_junit(outcome.run, lacking))
    if args.json:
        print_json(outcome.run)
    else:
        from torchproof._cli.run_table import print_run

        print_run(outcome, config)
    return outcome.exit_code


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d{1,5})/(\d{1,5})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"write it as 2/3, counting from 1, not as {text!r}")
    return int(found[1]), int(found[2])
