"""Nox sessions for a torchproof config.

from torchproof.nox import add_sessions

add_sessions()
"""

import logging
import os
import sys
from pathlib import Path

import nox

from torchproof._config.load import load_config
from torchproof._errors import TorchproofError
from torchproof._lock.plan import stored_plan

__all__ = ["add_sessions"]

_COMMANDS = {
    "matrix": ("run", "Lock, build and probe every cell."),
    "lock": ("lock", "Write each cell's lock; `-- --upgrade` resolves anew."),
    "report": ("report", "Write the table and the site."),
}


def add_sessions(config: str | os.PathLike[str] | None = None) -> None:
    """Add `matrix`, `lock`, `report`, and one session for each locked cell.

    `config` is relative to the noxfile; the default is that of the `torchproof` command.
    Arguments after `--` go to the command. Listing the sessions touches no network.
    """
    path = None if config is None else Path(config).absolute()
    flags = [] if path is None else ["--config", str(path)]
    for name, (command, summary) in _COMMANDS.items():
        _add(name, summary, [command, *flags], default=name == "matrix")
    logging.getLogger("charset_normalizer").setLevel(logging.WARNING)  # nox prints every level
    try:
        cells = stored_plan(load_config(path)).cells
    except TorchproofError as error:
        # The user's other sessions must still work; `matrix` reports it again, and fails.
        print(f"torchproof lists no cells: {error}", file=sys.stderr)
        return
    for cell in cells:
        _add(cell.id, "Build and probe this cell.", ["run", *flags, "--only", cell.id], False)


def _add(name: str, summary: str, arguments: list[str], default: bool) -> None:
    def session(session: nox.Session) -> None:
        session.run(sys.executable, "-m", "torchproof", *arguments, *session.posargs, log=False)

    session.__doc__ = summary
    # torchproof builds the cells' environments itself, and shares them between sessions.
    nox.session(name=name, venv_backend="none", default=default)(session)
