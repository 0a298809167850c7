"""`torchproof sync`."""

import argparse
import logging
import sys
from pathlib import Path

from torchproof._cli import options
from torchproof._cli.output import counted, print_json, printable, repairs_as_json
from torchproof._cli.run_table import print_probes
from torchproof._config.load import find_config, load_config
from torchproof._errors import ExitCode
from torchproof._model.lock import Move
from torchproof._model.result import FAILURES
from torchproof._project.init import write_config_to_work_in
from torchproof._sync.choosing import Chosen
from torchproof._sync.sync import Synced, SyncOptions, sync
from torchproof._sync.target import read_marker
from torchproof._system.files import shown
from torchproof._system.shell import command_line

_MOST_LISTED = 12

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)
    add = parser.add_argument
    add("--only", action="append", default=[], metavar="GLOB", help="cells whose id matches")
    add("--target", type=Path, default=Path(".venv"), metavar="DIR", help="default: .venv")
    options.add_machine(parser)


def execute(args: argparse.Namespace) -> ExitCode:
    wanted = SyncOptions(args.target, args.only, args.gpu, args.driver)
    if not args.config and not find_config():
        read_marker(wanted.root)  # a refusal comes before anything is written
        log.info("wrote %s", write_config_to_work_in())
    synced = sync(load_config(args.config), wanted, tell_choice)
    for reason in synced.chosen.lock.omitted:
        log.warning("the lock is partial: %s", reason)
    if args.json:
        environment = synced.filling.environment
        facts = {
            "id": synced.chosen.lock.cell.id,
            "target": environment.root,
            "python": environment.python,
        }
        seen = {"changes": synced.filling.changes, "probes": synced.checks}
        print_json({**facts, **seen, "repairs": repairs_as_json(synced.chosen.lock)})
    else:
        _print(synced)
    return synced.exit_code


def tell_choice(chosen: Chosen) -> None:
    log.info("%s", printable("\n".join([f"chose {chosen.lock.cell.id}", *chosen.why])))
    for warning in chosen.warnings:
        log.warning("%s: %s", chosen.lock.cell.id, printable(warning))


def _print(synced: Synced) -> None:
    filling, lock = synced.filling, synced.chosen.lock
    root = shown(filling.environment.root)
    if filling.is_new:
        own = f", and {lock.project.name} as editable" if lock.project else ""
        print(f"Made {root}: {counted(len(lock.packages), 'package')} of {lock.cell.id}{own}.")
    elif filling.changes:
        print(f"Changed {counted(len(filling.changes), 'package')} in {root}:")
        print("\n".join(f"  {_worded(change)}" for change in filling.changes))
    else:
        print(f"{root} is up to date with {lock.cell.id}.")
    if extra := filling.extra:
        more = f" and {len(extra) - _MOST_LISTED} more" if len(extra) > _MOST_LISTED else ""
        print(f"Not in the lock, and left as they are: {', '.join(extra[:_MOST_LISTED])}{more}.")
    if synced.proof:
        print(f"{shown(synced.proof.locked.path)}:")
        for line in (*(f"repair: {each}" for each in lock.repairs), *synced.proof.locked.outcome):
            print(f"  {printable(line)}")
    print_probes(synced.checks)
    if any(check.outcome in (*FAILURES, "error") for check in synced.checks):
        python = shown(filling.environment.python)
        print(f"For the cause: {command_line(['torchproof', 'doctor', '--python', python])}")
    print(f"Activate it: {_activation(root, conda=bool(lock.conda_pins))}")


def _worded(change: Move) -> str:
    return (
        f"{change.name} {change.new}, installed anew" if change.old == change.new else str(change)
    )


def _activation(root: str, *, conda: bool) -> str:
    if conda:
        return command_line(
            ["conda", "activate", root if Path(root).is_absolute() else f"./{root}"]
        )
    if sys.platform == "win32":
        return command_line([Path(root, "Scripts", "activate")])
    return command_line(["source", Path(root, "bin", "activate")])
