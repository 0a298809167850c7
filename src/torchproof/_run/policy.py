"""Decides what a config's `fail-on` and `require` make of results: for `run`, CI and JUnit."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from torchproof._errors import ExitCode
from torchproof._model.config import Config, FailOn, Require
from torchproof._model.result import FAILURES, CellResult, Run, strength
from torchproof._records.runs import unread_files
from torchproof._table.diff import regressions, unjudged

Ground = Literal["failed", "partial", "untested", "weak", "unjudged"]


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


def judge(config: Config, runs: Sequence[Run], earlier: Sequence[Run]) -> list[Complaint]:
    complaints = list(shortfalls(runs, config.require, config.fail_on))
    for run in runs:
        complaints += _failures(config, run, earlier)
    return complaints


def shortfalls(
    runs: Sequence[Run], require: Require, fail_on: FailOn = "failure"
) -> Iterator[Complaint]:
    """What was not tested, or not as required. Any one of the runs may give the evidence."""
    best: dict[str, tuple[Run, CellResult]] = {}
    for run, result in ((each, result) for each in runs for result in each.cells):
        if result.omitted:
            text = f"its lock is partial: {'; '.join(result.omitted)}"
            yield Complaint("partial", run, result.id, text, failure_code(fail_on, regressed=False))
        errors = [f"{p.label}: {p.reason}" for p in result.probes if p.outcome == "error"]
        if errors or result.verdict == "untested":
            text = result.note or "; ".join(errors) or "no probe ran"
            yield Complaint("untested", run, result.id, text, ExitCode.COULD_NOT_WORK)
        _, so_far = best.setdefault(result.id, (run, result))
        if strength(result.evidence) > strength(so_far.evidence):
            best[result.id] = run, result
    for run, result in best.values():
        if strength("cpu") <= strength(result.evidence) < strength(require):
            text = f'the config requires "{require}" evidence, and this is "{result.evidence}"'
            yield Complaint("weak", run, result.id, text, ExitCode.COULD_NOT_WORK)


def _failures(config: Config, run: Run, earlier: Sequence[Run]) -> Iterator[Complaint]:
    failing = replace(run, cells=tuple(result for result in run.cells if result.verdict == "fail"))
    regressed, doubts = set[str](), {}
    if failing.cells and config.fail_on == "regression":
        regressed = regressions(earlier, failing)
        doubts = unjudged(failing, unread_files(config.reports, earlier))
    for result in failing.cells:
        failed = ", ".join(probe.label for probe in result.probes if probe.outcome in FAILURES)
        code = failure_code(config.fail_on, regressed=result.id in regressed)
        yield Complaint("failed", run, result.id, failed, code)
        if result.id in doubts and result.id not in regressed:
            yield Complaint("unjudged", run, result.id, doubts[result.id], ExitCode.COULD_NOT_WORK)
