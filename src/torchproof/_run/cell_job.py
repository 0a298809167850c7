"""Sets out each cell's work, and does it in a built environment."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from torchproof._errors import InputError, ToolError
from torchproof._knowledge.faults import finding, host_findings
from torchproof._lock.plan import Plan
from torchproof._model.cell import Cell
from torchproof._model.config import Config, Request
from torchproof._model.host import Environment, Host
from torchproof._model.lock import Lock
from torchproof._model.result import (
    COMMAND,
    FAILURES,
    CellResult,
    Finding,
    ProbeResult,
    evidence_of,
    verdict_of,
)
from torchproof._probing.checklist import Checklist, failures
from torchproof._probing.logs import log_path, new_log_folder
from torchproof._probing.running import ExchangeFolder, probe_variables, run_probes
from torchproof._probing.selection import (
    checks_packages,
    command_probe,
    command_text,
    named_probes,
    select_probes,
)
from torchproof._probing.standalone.built_in import EXCHANGE, PACKAGES, Probe
from torchproof._run.fingerprints import conditions, project_state
from torchproof._store.copies import remove_bytecode
from torchproof._store.source.toolchain import ToolchainError
from torchproof._store.store import Copy, Store, Unbuilt
from torchproof._system.files import cache_dir, shown, work_dir
from torchproof._system.redact import publishable
from torchproof._table.blame import as_it_counts

Probes = dict[tuple[str, ...] | None, tuple[Probe, ...]]  # by the names that a config lists
Record = Callable[[Host, CellResult], None]

PROJECT = "project"  # the check of a project that has no other
_LOG_SIZE = 3000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CellJob:
    lock: Lock
    probes: tuple[Probe, ...]
    exchange: ExchangeFolder
    timeout: float | None
    conditions: str = ""
    project: str = ""  # its state
    known: dict[str, ProbeResult] = field(default_factory=dict)  # these need not run again
    known_findings: tuple[Finding, ...] = ()
    known_host: Host | None = None  # where they were seen
    commands: frozenset[str] = frozenset({COMMAND})  # the checks that are commands, not scripts
    logs: Path | None = None  # the folder for the whole output of the user's checks
    checklist: Checklist | None = None  # of the `packages` probe

    @property
    def due(self) -> list[Probe]:
        return [probe for probe in self.probes if probe.name not in self.known]

    @property
    def users_checks(self) -> list[Probe]:
        return [probe for probe in self.due if not probe.builtin]

    def result(self, fresh: Sequence[ProbeResult] = ()) -> CellResult:
        seen = self.known | {probe.name: probe for probe in fresh}
        probes = tuple(self._labelled(probe, seen[probe.name]) for probe in self.probes)
        verdict = verdict_of(probes)
        return CellResult(
            self.lock.cell.id,
            self.lock.digest,
            verdict,
            evidence_of(probes),
            probes,
            self.known_findings if verdict == "fail" else (),
            self.lock.cell,
            self.lock.releases,
            omitted=tuple(map(str, self.lock.omitted)),
            conditions=self.conditions,
        )

    def not_done(self, error: Exception) -> CellResult:
        """The result after our own failure: each probe that was due ends in `error`."""
        log.error("%s could not be tested\n%s", self.lock.cell.id, error)
        cause = publishable(str(error), _own_places())
        errors = [ProbeResult(probe.name, "error", 0.0, cause, probe.version) for probe in self.due]
        findings = (error.finding,) if isinstance(error, ToolchainError) else ()
        return replace(self.result(errors), note=cause, findings=findings)

    def _labelled(self, probe: Probe, result: ProbeResult) -> ProbeResult:
        if probe.builtin:
            given = self.checklist if probe.given else None
            return replace(result, project=given.digest) if given else result
        folder = Path(probe.cwd) if probe.cwd else None
        text = command_text(probe.argv, folder) if probe.name in self.commands else ""
        return replace(result, command=text, project=self.project)


def probes_by_names(config: Config, requests: Iterable[Request], command: Sequence[str]) -> Probes:
    extra = named_probes(config) + ((command_probe(command, Path.cwd()),) if command else ())
    try:
        lists = {request.probes for request in requests}
        probes = {names: (*select_probes(names, config.folder), *extra) for names in lists}
    except InputError as error:
        where = f"{shown(config.path)}: probes"
        raise InputError(error.cause, where=where, remedy=error.remedy) from None
    if not all(probes.values()):
        remedy = "List a probe, leave the key out, or give a command under [commands] or after --."
        raise InputError("the list is empty", where=f"{shown(config.path)}: probes", remedy=remedy)
    return probes


def jobs_for(
    plan: Plan,
    locks: Iterable[Lock],
    command: Sequence[str],
    store: Store,
    logs: Path | None = None,
) -> list[CellJob]:
    probes = probes_by_names(plan.config, plan.cells.values(), command)
    jobs = [_job(plan, lock, probes[plan.cells[lock.cell].probes]) for lock in locks]
    jobs = _with_checklists(plan, jobs)
    project = ""
    if any(job.users_checks for job in jobs):
        project, logs = project_state(plan.config), logs or new_log_folder()
    here = {python: conditions(python) for python in {job.lock.cell.python for job in jobs}}
    return [
        dataclasses.replace(
            job,
            conditions=here[job.lock.cell.python] + _built(job.lock, store),
            project=project,
            logs=logs,
        )
        for job in jobs
    ]


def _with_checklists(plan: Plan, jobs: list[CellJob]) -> list[CellJob]:
    if not any(checks_packages(plan.cells[job.lock.cell]) for job in jobs):
        return jobs
    from torchproof._run.checklists import Checklists  # slow to import

    checklists = Checklists(plan.config)

    def listed(job: CellJob) -> CellJob:
        checklist = checklists.of(job.lock, plan.cells[job.lock.cell])
        others = [probe for probe in job.probes if probe.name != PACKAGES]
        probes = sorted([*others, checklist.probe], key=lambda probe: not probe.builtin)
        return dataclasses.replace(job, probes=tuple(probes), checklist=checklist)

    return [listed(job) if checks_packages(plan.cells[job.lock.cell]) else job for job in jobs]


def _built(lock: Lock, store: Store) -> str:
    """A result is not reused once a folder or a build's settings have changed under the lock."""
    with contextlib.suppress(ToolError):  # a folder is gone, which building will say
        return "".join(f"+{recipe[:6]}" for recipe in store.recipes(lock))
    return "+"


def _job(plan: Plan, lock: Lock, probes: tuple[Probe, ...]) -> CellJob:
    def takes_part(cell: Cell) -> bool:
        names = plan.cells[cell].probes
        return cell.platform == lock.cell.platform and (names is None or EXCHANGE in names)

    others = (cell for cell in plan.cells if cell != lock.cell) if takes_part(lock.cell) else ()
    peers = tuple(cell.id for cell in others if takes_part(cell))
    exchange = ExchangeFolder(work_dir("exchange"), lock.cell.id, peers)
    if lock.project and all(probe.builtin for probe in probes):
        probes += (
            Probe(PROJECT, "1", False, ("python", "-c", ""), 300),
        )  # so that it is installed
    commands = frozenset({COMMAND, *(command.name for command in plan.config.commands)})
    return CellJob(lock, probes, exchange, plan.config.probe_timeout, commands=commands)


def not_run(cell: Cell, lock: Lock | None, why: str) -> CellResult:
    note = publishable(why, _own_places())
    if lock is None:
        return CellResult(cell.id, None, "untested", None, (), (), cell, note=note)
    return CellResult(cell.id, lock.digest, "untested", "locked", (), (), cell, note=note)


def probe_cell(
    job: CellJob, environment: Environment, copies: Iterator[Copy], host: Host
) -> CellResult:
    """Runs what is due. Each user's check gets the next of `copies`, so none can spoil another."""
    fresh = _probe(job, [probe for probe in job.due if probe.builtin], environment, host)
    for check, (copy, unbuilt) in zip(job.users_checks, copies, strict=False):
        if unbuilt:
            fresh.append(_without_the_project(check, unbuilt))
            _show_progress(job.lock.cell, fresh[-1])
            continue
        path = job.logs and log_path(job.logs, job.lock.cell.id, check.name)
        (seen,) = _probe(job, [check], copy, host, environment, log_file=path)
        fresh.append(replace(seen, log_file=str(path)) if path and path.exists() else seen)
    result = job.result(fresh)
    if result.verdict == "fail":
        from torchproof._doctor.examination import diagnose  # slow to import; most cells pass

        found = diagnose(environment, host, result.probes, probe_variables(environment, scrub=True))
        failed = (probe for probe in result.probes if probe.outcome in FAILURES)
        if told := [each.told for probe in failed for each in failures(probe)]:
            found = (finding("package-import-failed", told), *found)
    else:
        found = tuple(host_findings(result.probes))
    findings = tuple(_for_a_cell(each, environment) for each in found)
    return as_it_counts(replace(result, findings=findings))


def _without_the_project(check: Probe, unbuilt: Unbuilt) -> ProbeResult:
    reason, said = (
        publishable(text, _own_places()) for text in (unbuilt.reason, unbuilt.output[-_LOG_SIZE:])
    )
    return ProbeResult(
        check.name, "fail", 0.0, reason, check.version, log=said, log_file=str(unbuilt.log_file)
    )


def _probe(
    job: CellJob,
    probes: list[Probe],
    where: Environment,
    host: Host,
    *origins: Environment,
    log_file: Path | None = None,
) -> list[ProbeResult]:
    """Runs probes, and once more after removing damaged bytecode, from the `origins` too."""

    def run() -> list[ProbeResult]:
        return list(
            run_probes(
                probes,
                where,
                host,
                variables=probe_variables(where, scrub=True),
                timeout=job.timeout,
                exchange=job.exchange,
                on_result=partial(_show_progress, job.lock.cell),
                cell=True,
                log_file=log_file,
            )
        )

    results = run() if probes else []
    if not any(finding.id == "damaged-cache" for finding in host_findings(results)):
        return results
    log.warning("%s has damaged bytecode, which is compiled again", job.lock.cell.id)
    for environment in (where, *origins):
        remove_bytecode(environment)
    return run()


def _for_a_cell(finding: Finding, environment: Environment) -> Finding:
    # A cell is mended through its config: a command that edits the cached copy would be undone.
    places = {**_own_places(), environment.root: "<env>"}
    return replace(
        finding,
        summary=publishable(finding.summary, places),
        evidence=publishable(finding.evidence, places),
        remedy=publishable(finding.remedy, places),
        command="",
    )


def _own_places() -> dict[Path, str]:
    return {Path.cwd(): "<project>", cache_dir(): "<cache>"}


def _show_progress(cell: Cell, probe: ProbeResult) -> None:
    if probe.outcome != "skipped" or probe.defect:
        outcome = "defect" if probe.defect else probe.outcome
        log.info("  %-7s %s (%.1f s) in %s", outcome, probe.name, probe.seconds, cell.id)
