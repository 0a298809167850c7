"""Does the workflow's first two jobs: relocks and shares out the cells, then runs one share."""

import dataclasses
import logging
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from torchproof._ci import history
from torchproof._ci.history import CarriedFiles
from torchproof._ci.schedule import (
    LOCKS,
    RESULTS,
    Schedule,
    SummaryLine,
    fan_out,
    read_runners,
    read_schedule,
    write_schedule,
)
from torchproof._config.load import load_config
from torchproof._errors import ExitCode, InputError, NetworkError, TorchproofError, suggest
from torchproof._lock.lock import Locked, LockOptions, lock_cells, lock_state
from torchproof._lock.plan import Plan, make_plan, stored_plan
from torchproof._model.cell import Cell
from torchproof._model.config import Config
from torchproof._run.policy import failure_code
from torchproof._run.run import RunOptions, RunOutcome, run_matrix
from torchproof._system.files import relative
from torchproof._system.redact import publishable

_UNREACHABLE = "Sources out of reach (their earlier locks and results are kept)"
_NOT_LOCKED = "Not locked"
_UPGRADE = LockOptions(upgrade=True)

log = logging.getLogger(__name__)


def plan_schedule(paths: Sequence[Path | None], gpu_runners: str) -> Schedule:
    planned, root = datetime.now(timezone.utc), Path.cwd()
    runners = read_runners(gpu_runners)
    configs = {relative(config.path, root): config for config in map(load_config, paths)}
    records, commit = history.CarriedFiles(list(configs.values()), root), history.latest_commit()
    history.restore(records, commit)
    remarks = [remark for name, config in configs.items() for remark in _relock(name, config)]
    cells: dict[str, list[Cell]] = {name: _locked_cells(config) for name, config in configs.items()}
    records.pack_locks(LOCKS)
    schedule = Schedule(planned, commit, list(configs), fan_out(cells, runners), remarks)
    write_schedule(schedule)
    return schedule


def _relock(name: str, config: Config) -> list[SummaryLine]:
    # One config's trouble stops no other.
    try:
        plan = make_plan(config, anew=True)
        results = _upgrade(plan)
    except TorchproofError as error:
        return [_remark(name, error, error.exit_code)]
    remarks = [_remark(name, error, error.exit_code) for error in plan.failures]
    for result in results:
        if result.error:
            subject = name if isinstance(result.error, NetworkError) else result.cell.id
            remarks.append(_remark(subject, result.error, _status(config, result, result.error)))
    return list(dict.fromkeys(remarks))


def _upgrade(plan: Plan) -> list[Locked]:
    if not plan.failures:
        return lock_cells(plan, plan.cells, _UPGRADE)
    # Some source is down. One cell finds out which, since each failure costs seconds of retries.
    results = []
    for source in sorted({cell.source for cell in plan.cells}):
        first, *others = (cell for cell in plan.cells if cell.source == source)
        results += lock_cells(plan, [first], _UPGRADE)
        if not isinstance(results[-1].error, NetworkError):
            results += lock_cells(plan, others, _UPGRADE)
    return results


def _status(config: Config, result: Locked, error: TorchproofError) -> ExitCode:
    """The exit code for a failure to lock.

    A conflict is the cell's failure, and a regression if the cell could be locked before.
    """
    if error.exit_code == ExitCode.COULD_NOT_WORK:
        return error.exit_code
    counts = failure_code(config.fail_on, regressed=result.path.exists()) != ExitCode.OK
    return error.exit_code if counts else ExitCode.OK


def _remark(subject: str, error: TorchproofError, code: ExitCode) -> SummaryLine:
    log.error("%s: %s", subject, error)
    heading = _UNREACHABLE if isinstance(error, NetworkError) else _NOT_LOCKED
    return SummaryLine(heading, publishable(f"{subject}: {error}"), code)


def _locked_cells(config: Config) -> list[Cell]:
    """The cells whose lock matches its inputs, also where it could not be renewed."""
    try:
        cells = stored_plan(config).cells.items()
        return [cell for cell, request in cells if not lock_state(config, cell, request).problem]
    except TorchproofError:  # relocking met it too, and has reported it
        return []


def run_job(name: str) -> tuple[RunOutcome, Config]:
    # Results go straight to the folder that is uploaded, so a shard that is killed keeps them.
    jobs = {job.name: job for job in read_schedule().jobs}
    if name not in jobs:
        raise InputError(f'no job is called "{name}"', remedy=suggest(name, jobs))
    config = load_config(Path(jobs[name].config))
    CarriedFiles([config], Path.cwd()).unpack(LOCKS)
    # Only the merge sees the history and the other runners' evidence, so only it can judge.
    config = replace(config, reports=(RESULTS / name).absolute(), fail_on="never", require="cpu")
    # The runner's cache ends with the job, so the logs go into its artifact.
    options = RunOptions(jobs[name].cells, force=True, locked=True, logs=config.reports / "logs")
    return dataclasses.replace(run_matrix(config, options), remarks=[], project=None), config
