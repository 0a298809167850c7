"""`torchproof cache info` and `torchproof cache prune`."""

import argparse

from msgspec.structs import asdict

from torchproof._cli.options import add_json
from torchproof._cli.output import print_json
from torchproof._errors import ExitCode
from torchproof._model.spelling import format_size, parse_size
from torchproof._store.inventory import CacheContents, prune, take_inventory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    add_json(actions.add_parser("info", help="show where the cache is, and what is in it"))
    prune = actions.add_parser("prune", help="remove what torchproof made and is not in use")
    prune.add_argument(
        "--keep",
        type=_size,
        default=0,
        metavar="SIZE",
        help="keep the most recently used, up to a size such as 20GB",
    )
    add_json(prune)


def execute(args: argparse.Namespace) -> ExitCode:
    freed = prune(args.keep) if args.action == "prune" else None
    inventory = take_inventory()
    if args.json:
        print_json(asdict(inventory) | ({} if freed is None else {"freed": freed}))
    else:
        if freed is not None:
            print(f"Freed {format_size(freed)}.")
        _print_inventory(inventory)
    return ExitCode.OK


def _print_inventory(inventory: CacheContents) -> None:
    print(f"{inventory.path}: {format_size(inventory.size)}; {format_size(inventory.free)} free")
    for entry in inventory.entries:
        used = "in use" if entry.in_use else f"{entry.last_used.astimezone():%Y-%m-%d %H:%M}"
        print(f"  {entry.kind:<11}  {format_size(entry.size):>8}  {used:<16}  {entry.name}")
    if len(inventory.entries) > 1:
        print("Entries share files, so their sizes can add up to more than the total.")


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
