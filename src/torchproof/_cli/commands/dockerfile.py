"""`torchproof dockerfile`."""

import argparse
import logging

from torchproof._cli import options
from torchproof._cli.commands.sync import tell_choice
from torchproof._cli.output import print_json
from torchproof._config.load import load_config
from torchproof._errors import ExitCode, problem_if
from torchproof._sync.dockerfile import choose_for_image, dockerfile

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="cells whose id matches")


def execute(args: argparse.Namespace) -> ExitCode:
    config = load_config(args.config)
    chosen = choose_for_image(config, args.only)
    if len(chosen.plan.cells) > 1 or chosen.warnings:
        tell_choice(chosen)
    text, warnings = dockerfile(chosen.lock, config)
    for warning in warnings:
        log.warning("%s", warning)
    if args.json:
        print_json({"id": chosen.lock.cell.id, "dockerfile": text, "warnings": warnings})
    else:
        print(text, end="")
    return problem_if(chosen.lock.omitted)
