"""Makes the table from a project's locks and runs, and writes it out."""

import logging
from collections.abc import Sequence
from pathlib import Path

from torchproof._model.config import Config, Mirrors
from torchproof._model.lock import Lock
from torchproof._model.table import Table
from torchproof._stages.records.facts import read_facts
from torchproof._stages.records.locks import read_all_locks, read_all_plans
from torchproof._stages.records.runs import read_runs
from torchproof._stages.render.markdown import format_markdown
from torchproof._stages.render.publish import NotOursError, write_readme
from torchproof._stages.results.fold import fold
from torchproof._system.settings import pytorch_url

log = logging.getLogger(__name__)


def write_report(config: Config, *, site: bool) -> Table:
    """Without `site`, only README.md is written, and nothing is asked of the network."""
    locks = read_all_locks(config.envs)
    if site:
        from torchproof._workflows.inspect import inspect_locks  # slow to import

        inspect_locks(locks, config.reports, config.mirrors)
    table = load_table(locks, config.envs, config.reports, config.mirrors)
    try:
        write_readme(config.reports / "README.md", format_markdown(table))
    except NotOursError as error:
        if site:
            raise
        log.warning("%s", error)  # a finished run keeps its own exit code
    if site:
        from torchproof._workflows.site import publish_site

        publish_site(table, locks, config)
    return table


def load_table(locks: Sequence[Lock], envs: Path, reports: Path, mirrors: Mirrors) -> Table:
    by_wheel = read_facts(reports)
    facts = {
        lock.cell.id: by_wheel[pin.hashes[0]]
        for lock in locks
        for pin in lock.pins
        if pin.name == "torch" and pin.hashes[0] in by_wheel
    }
    answers = [answer for plan in read_all_plans(envs) for answer in plan.answers.values()]
    absent = [absent for answer in answers for absent in answer.absent]
    return fold(locks, read_runs(reports), facts, absent, pytorch_url(mirrors))
