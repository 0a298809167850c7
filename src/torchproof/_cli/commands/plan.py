"""`torchproof plan`."""

import argparse
import logging

from torchproof._cli import options
from torchproof._cli.output import counted, print_json
from torchproof._config.load import load_config
from torchproof._errors import ExitCode
from torchproof._lock.plan import make_plan

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)


def execute(args: argparse.Namespace) -> ExitCode:
    plan = make_plan(load_config(args.config))
    for failure in plan.failures:
        log.error("%s", failure)
    if args.json:
        print_json({"cells": [cell.describe() for cell in plan.cells], "absent": plan.absent})
    else:
        print(f"{counted(len(plan.cells), 'cell')}:")
        print("\n".join(f"  {cell.id}" for cell in plan.cells))
        if plan.absent:
            print("No build:")
            print("\n".join(f"  {reason}" for reason in plan.absences()))
    return max((failure.exit_code for failure in plan.failures), default=ExitCode.OK)
