"""Decides what a config's `fail-on` and `require` make of results: for `run`, CI and JUnit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from torchproof._errors import ExitCode
from torchproof._model.config import Config, FailOn, Require
from torchproof._model.result import FAILURES, CellResult, Run, strength
from torchproof._table.diff import Change

Ground = Literal["failed", "untested", "weak"]


class Complaint(NamedTuple):
    """One way in which a cell falls short."""

    ground: Ground
    run: Run
    cell: str
    text: str
    code: ExitCode  # OK for a failure that `fail-on` lets pass


def failure_code(fail_on: FailOn, *, regressed: bool) -> ExitCode:
    counts = fail_on == "failure" or (fail_on == "regression" and regressed)
    return ExitCode.PROBLEM_FOUND if counts else ExitCode.OK


def judge(config: Config, runs: Sequence[Run], changes: Iterable[Change]) -> list[Complaint]:
    """`changes` are those from the earlier runs to these."""
    return [*_failures(config.fail_on, runs, changes), *shortfalls(runs, config.require)]


def shortfalls(runs: Sequence[Run], require: Require) -> Iterator[Complaint]:
    """What was not tested, or not as required. Any one of the runs may give the evidence."""
    best: dict[str, tuple[Run, CellResult]] = {}
    for run, result in _results(runs):
        errors = [f"{p.name}: {p.reason}" for p in result.probes if p.outcome == "error"]
        if errors or result.verdict == "untested":
            text = result.note or "; ".join(errors) or "no probe ran"
            yield Complaint("untested", run, result.id, text, ExitCode.COULD_NOT_WORK)
        if result.id not in best or strength(result.evidence) > strength(
            best[result.id][1].evidence
        ):
            best[result.id] = run, result
    for run, result in best.values():
        if strength("cpu") <= strength(result.evidence) < strength(require):
            text = f'the config requires "{require}" evidence, and this is "{result.evidence}"'
            yield Complaint("weak", run, result.id, text, ExitCode.COULD_NOT_WORK)


def _failures(
    fail_on: FailOn, runs: Sequence[Run], changes: Iterable[Change]
) -> Iterator[Complaint]:
    regressed = {change.id for change in changes if change.kind == "regression"}
    for run, result in _results(runs):
        if failed := [probe.name for probe in result.probes if probe.outcome in FAILURES]:
            code = failure_code(fail_on, regressed=result.id in regressed)
            yield Complaint("failed", run, result.id, ", ".join(failed), code)


def _results(runs: Sequence[Run]) -> Iterator[tuple[Run, CellResult]]:
    return ((run, result) for run in runs for result in run.cells)
