"""Flags that several commands share."""

import argparse
from datetime import date
from pathlib import Path


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="default: torchproof.toml, else [tool.torchproof] in pyproject.toml",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_machine(parser: argparse.ArgumentParser, default: str = "this machine's") -> None:
    parser.add_argument(
        "--gpu",
        action="append",
        default=[],
        metavar="NAME",
        help='a model such as "RTX 4090", a compute capability such as 8.6, or "none"; '
        f"repeat it for several; default: {default}",
    )
    parser.add_argument("--driver", metavar="V", help="the NVIDIA driver, such as 550.54.14")


def iso_date(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no date; write it as 2018-12-31") from None
