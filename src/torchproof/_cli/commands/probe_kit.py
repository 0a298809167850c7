"""`torchproof probe-kit`."""

import argparse
from pathlib import Path

from torchproof._errors import ExitCode
from torchproof._probing.bundling import write_kit
from torchproof._system.shell import command_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("torchproof-kit.py"),
        metavar="FILE",
        help="default: %(default)s",
    )


def execute(args: argparse.Namespace) -> ExitCode:
    write_kit(args.output)
    print(f"Wrote {args.output}. On the other host, with the Python that has torch:")
    print(" ", command_line(["python", args.output.name, "--output", "run.json"]))
    print("Then copy run.json into the runs folder of your reports, and run `torchproof report`.")
    return ExitCode.OK
