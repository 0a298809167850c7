"""Finds the runs that `diff` was asked about, and compares them."""

from pathlib import Path

from torchproof._config.load import load_config
from torchproof._errors import InputError
from torchproof._model.result import Run
from torchproof._records.runs import read_run, read_runs
from torchproof._system.files import shown
from torchproof._table.change import Change
from torchproof._table.diff import compare


def diff_newest(config: Path | None) -> tuple[Run, list[Change]]:
    """The newest run, against each cell's latest earlier result."""
    *earlier, newest = _recorded(config)
    return newest, compare(earlier, newest)


def diff_named(old: str, new: str, config: Path | None) -> tuple[Run, list[Change]]:
    """Each is a run's file, or its id or the start of it."""
    before, after = _find(old, config), _find(new, config)
    return after, compare([before], after)


def _find(name: str, config: Path | None) -> Run:
    if Path(name).exists() or not name.replace("-", "").isalnum():
        return read_run(Path(name))
    runs = _recorded(config)
    found = [run for run in runs if run.id == name] or [r for r in runs if r.id.startswith(name)]
    if len(found) == 1:
        return found[0]
    latest = ", ".join(run.id for run in (found or runs)[-3:])
    raise InputError(
        f'"{name}" starts {len(found)} ids' if found else f'"{name}" is no file and no run\'s id',
        remedy=f"Give a run's file or its id, such as {latest}.",
    )


def _recorded(config: Path | None) -> list[Run]:
    reports = load_config(config).reports
    if runs := read_runs(reports):
        return runs
    raise InputError(
        "no run is recorded here", where=shown(reports / "runs"), remedy="Run `torchproof run`."
    )
