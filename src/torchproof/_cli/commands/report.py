"""`torchproof report`."""

import argparse

from torchproof._cli.options import add_config, add_json
from torchproof._cli.output import print_json
from torchproof._config.load import load_config
from torchproof._errors import ExitCode
from torchproof._model.table import count_cells, summarise
from torchproof._report.report import write_report
from torchproof._system.files import shown


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)


def execute(args: argparse.Namespace) -> ExitCode:
    config = load_config(args.config)
    table = write_report(config, site=True)
    readme, site = shown(config.reports / "README.md"), shown(config.reports / "site")
    if args.json:
        project = {"project": table.project} if table.project else {}
        print_json({"readme": readme, "site": site, "counts": count_cells(table), **project})
    else:
        if table.project:
            print(table.project.headline)
        print(summarise(table))
        print(f"Wrote {readme} and {shown(config.reports / 'site' / 'index.html')}")
    return ExitCode.OK
