import argparse
from pathlib import Path

from torchproof._errors import ExitCode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="files", type=Path, action="append", metavar="FILE", help="a project's file")
    add("--config", type=Path, metavar="FILE", help="where to write (default: torchproof.toml)")


def execute(args: argparse.Namespace) -> ExitCode:
    from torchproof._workflows.init import write_starting_config

    path = write_starting_config(args.config, args.files or ())
    flag = f' --config "{path}"' if args.config else ""
    print(f"Wrote {path}. Next: `torchproof plan{flag}`, then `torchproof run{flag}`.")
    return ExitCode.OK
