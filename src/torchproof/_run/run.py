"""The main job: plan, lock, build, probe, record, report."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from torchproof._errors import ExitCode, InputError, worst
from torchproof._lock.lock import Locked
from torchproof._lock.plan import Plan, mirrors_to_build_from
from torchproof._model.cell import Cell
from torchproof._model.config import Config, Request
from torchproof._model.host import Host
from torchproof._model.lock import Lock
from torchproof._model.result import CellResult, Run, strength
from torchproof._probing.host import detect_host
from torchproof._probing.running import ExchangeFolder
from torchproof._probing.selection import command_probe, select_probes
from torchproof._probing.standalone.built_in import EXCHANGE, Probe
from torchproof._records.runs import new_run, read_runs
from torchproof._report.report import write_report
from torchproof._run.cell_job import CellJob, Record, not_run
from torchproof._run.here import run_here
from torchproof._run.results import EarlierResults, Recorder, unread_peers
from torchproof._run.selection import choose_cells, locks_for_run, plan_for_run
from torchproof._store.store import Store
from torchproof._system.files import shown, work_dir
from torchproof._table.diff import compare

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


@dataclass(frozen=True)
class RunOutcome:
    run: Run  # every chosen cell, also those that were unchanged or could not run here
    paths: list[Path]
    exit_code: ExitCode
    remarks: list[str]  # why the exit code is not what the verdicts alone would give


def run_matrix(config: Config, options: RunOptions) -> RunOutcome:
    _probes_by_names(config, config.requests, options.command)  # before any download
    earlier_runs = read_runs(config.reports)
    host = detect_host()
    store = Store(mirrors_to_build_from(config), disk_budget=config.disk_budget)
    with store.in_use():
        executor, origin = _executor(config, store, slurm=options.slurm)
        plan = plan_for_run(config, locked=options.locked)
        cells = choose_cells(plan, options.only, options.shard)
        locks = locks_for_run(plan, cells, locked=options.locked)
        usable = [each.lock for each in locks if each.lock and each.cell.platform == host.platform]
        probes = _probes_by_names(config, plan.cells.values(), options.command)
        jobs = [_job(plan, lock, probes[plan.cells[lock.cell].probes]) for lock in usable]
        if not options.force:
            earlier = EarlierResults(earlier_runs, origin, None if options.slurm else host)
            jobs = [earlier.applied_to(job) for job in jobs]
        recorder = Recorder(config.reports, origin)
        _execute(jobs, executor, store, host, recorder)
    if recorder.runs or any(each.written for each in locks) or not _has_table(config):
        write_report(config, site=False)
    results = {job.lock.cell.id: job.result() for job in jobs if not job.due}
    results |= {cell_id: result for cell_id, (_, result) in recorder.results.items()}
    run = recorder.main_run or new_run((jobs[0].known_host if jobs else None) or host, origin)
    run = replace(run, cells=tuple(results.get(e.cell.id) or _left_out(e) for e in locks))
    failed_steps = [*plan.failures, *(each.error for each in locks if each.error)]
    code, remarks = _judge(config, list(results.values()), run, earlier_runs)
    code = worst([code, *(error.exit_code for error in failed_steps)])
    return RunOutcome(run, list(recorder.paths), code, remarks)


def _executor(config: Config, store: Store, *, slurm: bool) -> tuple[Executor, str]:
    """With the runs' origin: a result from the login node must not stand in for a GPU node's."""
    if not slurm:
        return run_here, store.origin
    from torchproof._run.slurm import SlurmExecutor  # slow to import

    cluster = SlurmExecutor(config.slurm)
    return cluster.execute, store.origin + cluster.place


def _probes_by_names(
    config: Config, requests: Iterable[Request], command: Sequence[str]
) -> dict[tuple[str, ...] | None, tuple[Probe, ...]]:
    extra = (command_probe(command, Path.cwd()),) if command else ()
    try:
        lists = {request.probes for request in requests}
        probes = {names: (*select_probes(names, config.folder), *extra) for names in lists}
    except InputError as error:
        where = f"{shown(config.path)}: probes"
        raise InputError(error.cause, where=where, remedy=error.remedy) from None
    if not all(probes.values()):
        remedy = "List a probe, leave the key out, or give a command after --."
        raise InputError("the list is empty", where=f"{shown(config.path)}: probes", remedy=remedy)
    return probes


def _job(plan: Plan, lock: Lock, probes: tuple[Probe, ...]) -> CellJob:
    def takes_part(cell: Cell) -> bool:
        names = plan.cells[cell].probes
        return cell.platform == lock.cell.platform and (names is None or EXCHANGE in names)

    others = (cell for cell in plan.cells if cell != lock.cell) if takes_part(lock.cell) else ()
    peers = tuple(cell.id for cell in others if takes_part(cell))
    exchange = ExchangeFolder(work_dir("exchange"), lock.cell.id, peers)
    return CellJob(lock, probes, exchange, plan.config.probe_timeout)


def _execute(
    jobs: Sequence[CellJob], executor: Executor, store: Store, host: Host, recorder: Recorder
) -> None:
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


def _revisit(job: CellJob, recorder: Recorder) -> CellJob | None:
    host, result = recorder.results[job.lock.cell.id] if job.due else (job.known_host, job.result())
    known = {probe.name: probe for probe in result.probes}
    if EXCHANGE not in known or not unread_peers(job, known.pop(EXCHANGE)):
        return None
    return dataclasses.replace(job, known=known, known_findings=result.findings, known_host=host)


def _has_table(config: Config) -> bool:
    return (config.reports / "README.md").exists()


def _left_out(locked: Locked) -> CellResult:
    why = f"no usable lock: {locked.error}" if locked.error else f"needs {locked.cell.platform}"
    return not_run(locked.cell, locked.lock, why)


def _judge(
    config: Config, results: Sequence[CellResult], run: Run, earlier: Sequence[Run]
) -> tuple[ExitCode, list[str]]:
    codes, remarks = [], []
    failed = [result for result in results if result.verdict == "fail"]
    if failed and _failures_count(config, failed, run, earlier):
        codes.append(ExitCode.PROBLEM_FOUND)
    elif failed:
        remarks.append(f'No failure here counts under fail-on = "{config.fail_on}".')
    if weak := [r for r in results if strength(r.evidence) < strength(config.require)]:
        codes.append(ExitCode.COULD_NOT_WORK)
        if config.require != "cpu":
            remarks.append(
                f'The config requires "{config.require}" evidence, '
                f"and {len(weak)} of {len(results)} cells have less."
            )
    if any(probe.outcome == "error" for result in results for probe in result.probes):
        codes.append(ExitCode.COULD_NOT_WORK)
    if run.cells and all(result.cell.platform != run.host.platform for result in run.cells):
        codes.append(ExitCode.COULD_NOT_WORK)
        remarks.append(f"No cell is for {run.host.platform}, so nothing could run here.")
    return worst(codes), remarks


def _failures_count(
    config: Config, failed: Sequence[CellResult], run: Run, earlier: Sequence[Run]
) -> bool:
    if config.fail_on != "regression":
        return config.fail_on == "failure"
    changes = compare(earlier, replace(run, cells=tuple(failed)))
    return any(change.kind == "regression" for change in changes)
