"""Makes the table from a project's locks and runs, and writes it out."""

import logging

from torchproof._model.config import Config
from torchproof._model.table import Table
from torchproof._records.locks import read_all_locks
from torchproof._report.markdown import format_markdown
from torchproof._report.publish import NotOursError, write_readme
from torchproof._table.load import load_table

log = logging.getLogger(__name__)


def write_report(config: Config, *, site: bool) -> Table:
    """Without `site`, only README.md is written, and nothing is asked of the network."""
    locks = read_all_locks(config.envs)
    if site:
        from torchproof._inspect.locks import inspect_locks  # slow to import

        inspect_locks(locks, config.reports, config.mirrors)
    table = load_table(locks, config.envs, config.reports, config.mirrors)
    try:
        write_readme(config.reports / "README.md", format_markdown(table))
    except NotOursError as error:
        if site:
            raise
        log.warning("%s", error)  # a finished run keeps its own exit code
    if site:
        from torchproof._report.downloads import publish_site

        publish_site(table, locks, config)
    return table
