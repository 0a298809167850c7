"""Finds the named commands that each cell has today. Results of any others no longer count."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torchproof._catalog.selection import is_excluded
from torchproof._config.load import load_commands
from torchproof._config.project_name import project_name
from torchproof._errors import InputError
from torchproof._model.cell import Cell
from torchproof._model.config import Command, Exclusion
from torchproof._model.result import ProbeResult
from torchproof._probing.selection import command_version
from torchproof._records.plans import StoredPlan

log = logging.getLogger(__name__)


class Asked(NamedTuple):
    """The commands of the configs that share a table."""

    project: str = ""  # its name
    commands: tuple[Command, ...] = ()
    by_cell: Mapping[str, tuple[Command, ...] | None] = {}  # None: its config can't be read
    complete: bool = True  # else a config is unread, or none is known: no failure may be dropped
    planned: frozenset[Cell] = frozenset()  # with a lock or without
    folder: Path | None = None  # the project's

    def of(self, cell_id: str) -> tuple[Command, ...] | None:
        # A lock that no plan lists any more is still in the table.
        return self.by_cell.get(cell_id, self.commands if self.complete else None)

    def counts(self, cell_id: str, probe: ProbeResult) -> bool:
        if not probe.is_named_command or (commands := self.of(cell_id)) is None:
            return True
        return any(
            (c.name, command_version(c.argv)) == (probe.name, probe.version) for c in commands
        )


def asked_commands(envs: Path, plans: Sequence[StoredPlan], config: Path | None) -> Asked:
    """Plans tell whose cells are whose, so the table is the same whichever config writes it."""
    owners = [Path(os.path.normpath(envs / plan.owner)).resolve() for plan in plans]
    paths = sorted({*owners, *([config.resolve()] if config else [])})
    read = {path: _read(path) for path in paths if path.is_file()}
    commands = {path: own for path, (own, _) in read.items()}
    configs = defaultdict(list)
    for owner, plan in zip(owners, plans, strict=True):
        for answer in plan.answers.values() if owner in read else ():
            own, exclusions = read[owner]
            for cell in (cell for cell in answer.cells if not is_excluded(cell, exclusions)):
                configs[cell].append(own)
    first = next((path for path in commands if commands[path]), None)
    return Asked(
        project_name(first.parent) if first else "",
        _joined(commands.values()),
        {cell.id: None if None in own else _joined(own) for cell, own in configs.items()},
        complete=bool(commands) and None not in commands.values(),
        planned=frozenset(configs),
        folder=first.parent if first else None,
    )


def _read(path: Path) -> tuple[tuple[Command, ...] | None, tuple[Exclusion, ...]]:
    try:
        return load_commands(path)
    except InputError as error:
        # `lock --from` makes a dependency file the owner of a plan.
        if path.suffix != ".toml" or (path.name == "pyproject.toml" and not _mentions_us(path)):
            return (), ()
        log.warning("%s: %s, so all its commands' results are kept", error.where, error.cause)
        return None, ()


def _mentions_us(path: Path) -> bool:
    return b"tool.torchproof" in path.read_bytes()


def _joined(lists: Iterable[tuple[Command, ...] | None]) -> tuple[Command, ...]:
    return tuple(dict.fromkeys(command for commands in lists for command in commands or ()))
