"""Runs the matrix: plan, lock, build, probe, record, report."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from torchproof._errors import ExitCode, worst
from torchproof._lock.lock import Locked, store_for
from torchproof._lock.plan import Plan
from torchproof._model.config import Config
from torchproof._model.host import Host
from torchproof._model.lock import Lock
from torchproof._model.result import CellResult, Run
from torchproof._model.table import Support, Table
from torchproof._probing.host import detect_host, misnamed_gpu
from torchproof._probing.standalone.built_in import EXCHANGE
from torchproof._records.runs import new_run
from torchproof._report.report import write_report
from torchproof._run.cell_job import CellJob, Record, jobs_for, not_run, probes_by_names
from torchproof._run.here import run_here
from torchproof._run.policy import Complaint, judge
from torchproof._run.results import EarlierResults, Recorder, unread_peers
from torchproof._run.selection import choose_cells, locks_for_run, plan_for_run
from torchproof._store.store import Store
from torchproof._table.history import condensed_runs

Executor = Callable[[Sequence[CellJob], Store, Host, Record], None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunOptions:
    only: Sequence[str] = ()
    shard: tuple[int, int] | None = None
    force: bool = False
    locked: bool = False
    command: Sequence[str] = ()
    slurm: bool = False
    logs: Path | None = None  # a folder for the output of the user's checks, in place of the cache


@dataclass(frozen=True)
class RunOutcome:
    run: Run  # every chosen cell, also those that were unchanged or could not run here
    paths: list[Path]
    exit_code: ExitCode
    remarks: list[str]  # why the exit code is not what the verdicts alone would give
    complaints: list[Complaint]
    project: Support | None = None  # what the table now says of it, over all runs


def run_matrix(config: Config, options: RunOptions) -> RunOutcome:
    probes_by_names(config, config.requests, options.command)  # refused before any download
    host = detect_host()
    if not options.slurm and (facts := misnamed_gpu(host, os.environ)):
        log.warning("%s", ": ".join(facts))
    store = store_for(config, [gpu.capability for gpu in host.gpus])
    with store.in_use():
        executor, origin = _executor(config, store, slurm=options.slurm)
        plan = plan_for_run(config, locked=options.locked)
        cells = choose_cells(plan, options.only, options.shard)
        locks = locks_for_run(plan, cells, locked=options.locked)
        earlier = condensed_runs(config.reports, _runnable(locks, host), set_aside_damaged=True)
        jobs = jobs_for(plan, _runnable(locks, host), options.command, store, options.logs)
        jobs = _without_known(jobs, earlier, origin, host, options)
        recorder = _execute(jobs, executor, store, host, Recorder(config.reports, origin, earlier))
    table = _update_table(config, locks, recorder, earlier)
    run = _whole_run(jobs, locks, recorder, host, origin)
    outcome = _judged(plan, locks, run, earlier, list(recorder.paths))
    return dataclasses.replace(outcome, project=table.project or None) if table else outcome


def _executor(config: Config, store: Store, *, slurm: bool) -> tuple[Executor, str]:
    """Chooses where probes run, and names that place: a result is reused only in its own."""
    if not slurm:
        return run_here, store.origin
    from torchproof._run.slurm import SlurmExecutor  # slow to import

    cluster = SlurmExecutor(config.slurm)
    return cluster.execute, store.origin + cluster.place


def _runnable(locks: Sequence[Locked], host: Host) -> list[Lock]:
    return [each.lock for each in locks if each.lock and each.cell.platform == host.platform]


def _without_known(
    jobs: list[CellJob], earlier: Sequence[Run], origin: str, host: Host, options: RunOptions
) -> list[CellJob]:
    if options.force:
        return jobs
    known = EarlierResults(earlier, origin, None if options.slurm else host)
    return [known.applied_to(job) for job in jobs]


def _execute(
    jobs: Sequence[CellJob], executor: Executor, store: Store, host: Host, recorder: Recorder
) -> Recorder:
    for job in jobs:
        if not job.due:
            log.info("skipping %s: its lock, probes and host are unchanged", job.lock.cell.id)
    if due := [job for job in jobs if job.due]:
        executor(due, store, host, recorder.record)
    # Cells that came early have not yet seen the checkpoints of those that came later.
    revisits = [again for job in reversed(jobs) if (again := _revisit(job, recorder))]
    if revisits:
        log.info("going back to load the later cells' checkpoints")
        executor(revisits, store, host, recorder.record)
    return recorder


def _revisit(job: CellJob, recorder: Recorder) -> CellJob | None:
    host, result = recorder.results[job.lock.cell.id] if job.due else (job.known_host, job.result())
    known = {probe.name: probe for probe in result.probes}
    if EXCHANGE not in known or not unread_peers(job, known.pop(EXCHANGE)):
        return None
    return dataclasses.replace(job, known=known, known_findings=result.findings, known_host=host)


def _update_table(
    config: Config, locks: Sequence[Locked], recorder: Recorder, earlier: Sequence[Run]
) -> Table | None:
    changed = recorder.runs or any(each.written for each in locks)
    # A command that was removed leaves the table even if nothing has to run.
    named = (p.is_named_command for run in earlier for result in run.cells for p in result.probes)
    if changed or any(named) or not (config.reports / "README.md").exists():
        return write_report(config, site=False)
    return None


def _whole_run(
    jobs: Sequence[CellJob], locks: Sequence[Locked], recorder: Recorder, host: Host, origin: str
) -> Run:
    results = {job.lock.cell.id: job.result() for job in jobs if not job.due}
    results |= {cell_id: result for cell_id, (_, result) in recorder.results.items()}
    run = recorder.main_run or new_run((jobs[0].known_host if jobs else None) or host, origin)
    return replace(run, cells=tuple(results.get(each.cell.id) or _left_out(each) for each in locks))


def _left_out(locked: Locked) -> CellResult:
    why = f"no usable lock: {locked.error}" if locked.error else f"needs {locked.cell.platform}"
    return not_run(locked.cell, locked.lock, why)


def _judged(
    plan: Plan, locks: Sequence[Locked], run: Run, earlier: Sequence[Run], paths: list[Path]
) -> RunOutcome:
    config = plan.config
    here = replace(run, cells=tuple(r for r in run.cells if r.cell.platform == run.host.platform))
    # A cell with no lock has its error's own exit code.
    complaints = judge(
        config, [replace(here, cells=tuple(r for r in here.cells if r.lock_digest))], earlier
    )
    errors = [*plan.failures, *(each.error for each in locks if each.error)]
    codes = [*(each.code for each in complaints), *(error.exit_code for error in errors)]
    remarks = list(_remarks(config, complaints, len(here.cells)))
    if run.cells and not here.cells:
        codes.append(ExitCode.COULD_NOT_WORK)
        remarks.append(f"No cell is for {run.host.platform}, so nothing could run here.")
    return RunOutcome(run, paths, worst(codes), remarks, complaints)


def _remarks(config: Config, complaints: Sequence[Complaint], cells: int) -> Iterator[str]:
    yield from (f"{c.cell}: {c.text}" for c in complaints if c.ground in ("partial", "unjudged"))
    if {c.code for c in complaints if c.ground in ("failed", "partial", "unjudged")} == {
        ExitCode.OK
    }:
        yield f'No failure here counts under fail-on = "{config.fail_on}".'
    if weak := sum(complaint.ground == "weak" for complaint in complaints):
        less = f"{weak} of {cells} cells have less"
        yield f'The config requires "{config.require}" evidence, and {less}.'
