"""`torchproof init`."""

import argparse
from pathlib import Path

from torchproof._ci.workflow import write_workflow
from torchproof._errors import ExitCode, InputError
from torchproof._pick.shipped import shipped_cells
from torchproof._project.init import write_starting_config
from torchproof._system.shell import quoted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="files", type=Path, action="append", metavar="FILE", help="a project's file")
    add("--config", type=Path, action="append", metavar="FILE", help="default: torchproof.toml")
    add(
        "--ci",
        choices=("github",),
        help="also write a scheduled workflow; --config may be repeated",
    )


def execute(args: argparse.Namespace) -> ExitCode:
    configs = args.config or []
    if len(configs) > 1 and (args.files or not args.ci):
        remedy = "Several go only with --ci, and must exist already."
        raise InputError("init writes one config at a time", where="--config", remedy=remedy)
    if args.ci:
        return _write_workflow(configs, args.files or [])
    path = write_starting_config(configs[0] if configs else None, args.files or (), shipped_cells)
    flag = f" --config {quoted(str(path))}" if args.config else ""
    print(f"Wrote {path}. Next: `torchproof plan{flag}`, then `torchproof run{flag}`.")
    return ExitCode.OK


def _write_workflow(configs: list[Path], files: list[Path]) -> ExitCode:
    written = write_workflow(configs, files)
    print(f"Wrote {' and '.join(map(str, written.paths))}.")
    if written.source:
        print(f'It installs torchproof from "{written.source}"; TORCHPROOF_SOURCE overrides that.')
    else:
        print(
            "torchproof is not on PyPI, and this copy came from no address that a runner can "
            "reach.\nSet the repository variable TORCHPROOF_SOURCE to what pip should install, "
            "such as git+https://HOST/torchproof@COMMIT."
        )
    print('To publish the table on Pages, set the repository variable TORCHPROOF_PAGES to "true".')
    return ExitCode.OK
