"""Writes the site, with each lock in every form that can be had."""

import logging
import time
from collections.abc import Iterator, Sequence
from functools import partial

from torchproof import __version__
from torchproof._errors import NetworkError, ToolError
from torchproof._index import conda, settings
from torchproof._lock.export import export_text, install_command
from torchproof._model.config import Config, Mirrors
from torchproof._model.lock import Lock
from torchproof._model.table import Table
from torchproof._pick.fit import guide
from torchproof._records.lock_text import format_lock, lock_filename
from torchproof._report.publish import write_site
from torchproof._report.site import Download, site_files
from torchproof._system.memo import remembered
from torchproof._table.install import lock_command

_PROGRESS_SECONDS = 10

log = logging.getLogger(__name__)


def publish_site(table: Table, locks: Sequence[Lock], config: Config) -> None:
    downloads = {}
    for lock in locks:
        name = lock_filename(lock.cell)
        downloads[lock.cell.id] = [Download(name, format_lock(lock), lock_command(lock.cell, name))]
    for lock, name, content in _exports(locks, config.mirrors):
        downloads[lock.cell.id].append(Download(name, content, install_command(lock, name)))
    write_site(config.reports / "site", site_files(table, guide(table), downloads))


def _exports(locks: Sequence[Lock], mirrors: Mirrors) -> Iterator[tuple[Lock, str, str]]:
    """An export that fails costs only that download."""
    setting = f"{__version__} {settings.pypi_urls(mirrors)} {conda.channel_url(mirrors)}"
    unreachable: dict[bool, NetworkError] = {}  # by whether conda is needed

    def export(lock: Lock) -> tuple[str, str]:
        if error := unreachable.get(bool(lock.conda_pins)):
            raise NetworkError(error.cause)  # each new try would cost seconds of retries
        return export_text(lock, mirrors)

    failures = []
    told = time.monotonic()
    for number, lock in enumerate(locks):
        if time.monotonic() - told > _PROGRESS_SECONDS:
            log.info("exported %d of %d locks", number, len(locks))
            told = time.monotonic()
        try:
            key = f"{setting} {format_lock(lock)}"
            yield lock, *remembered("exports", key, tuple[str, str], partial(export, lock))
        except ToolError as error:
            if isinstance(error, NetworkError):
                unreachable.setdefault(bool(lock.conda_pins), error)
            failures.append(f"{lock.cell.id}: {error}")
    if failures:
        log.warning(
            "%d of %d locks are offered without pylock.toml or conda-lock.yml; the first is %s",
            len(failures),
            len(locks),
            failures[0],
        )
