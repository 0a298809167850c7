"""Records results as they arrive, and finds the earlier ones that still hold."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from torchproof._model.host import Host
from torchproof._model.result import CellResult, ProbeResult, Run
from torchproof._probing.standalone.built_in import EXCHANGE, IMPORT, Probe
from torchproof._records.runs import new_run, write_run
from torchproof._run.cell_job import CellJob
from torchproof._table.diff import regressions


class Recorder:
    def __init__(self, reports: Path, origin: str, earlier: Sequence[Run]) -> None:
        self._reports, self._origin, self._earlier = reports, origin, earlier
        self.runs: dict[str, Run] = {}
        self.paths: dict[Path, None] = {}
        self.results: dict[str, tuple[Host, CellResult]] = {}

    @property
    def main_run(self) -> Run | None:
        """That of the host which gave the most verdicts."""

        def verdicts(run: Run) -> int:
            return sum(cell.verdict != "untested" for cell in run.cells)

        return max(self.runs.values(), key=verdicts, default=None)

    def record(self, host: Host, result: CellResult) -> None:
        # A later result for a cell replaces its earlier one in the same run.
        run = self.runs.get(host.id) or new_run(host, self._origin, self._earlier)
        if result.verdict == "fail" and regressions(self._earlier, replace(run, cells=(result,))):
            result = replace(result, regressed=True)
        # A run is shared, and a log's path is of this machine alone.
        stored = replace(result, probes=tuple(replace(p, log_file="") for p in result.probes))
        cells = {cell.id: cell for cell in run.cells} | {result.id: stored}
        self.runs[host.id] = run = replace(run, cells=tuple(cells.values()))
        self.paths[write_run(self._reports, run)] = None
        self.results[result.id] = host, result


class EarlierResults:
    """The results to reuse. Only this very cache's count: a fresh clone proves its own cells."""

    def __init__(self, runs: Iterable[Run], origin: str, host: Host | None) -> None:
        # With no `host`, any will do: a scheduler chooses the node, not we.
        self._seen = defaultdict[tuple[str, str | None], list[tuple[Host, CellResult]]](list)
        for run in runs:
            if run.origin == origin and host in (None, run.host):
                for result in run.cells:
                    self._seen[result.id, result.lock_digest].append((run.host, result))

    def applied_to(self, job: CellJob) -> CellJob:
        seen = self._seen[job.lock.cell.id, job.lock.digest]
        seen = [(host, result) for host, result in seen if result.conditions == job.conditions]
        if not seen:
            return job
        # A job that was lost is filed under the host that submitted it, and proves nothing.
        host = max(reversed(seen), key=lambda pair: not pair[1].note)[0]
        results = [result for where, result in seen if where == host]
        latest = {probe.name: probe for result in results for probe in result.probes}
        known = {
            probe.name: replace(latest[probe.name], reused=True, repeats=0)
            for probe in job.probes
            if probe.name in latest and _still_holds(latest[probe.name], probe, job)
        }
        due = {probe.name for probe in job.probes if probe.builtin} - set(known)
        if IMPORT in due:
            known = {}  # the others may have been skipped on its word
        elif due - {EXCHANGE}:
            known.pop(IMPORT, None)  # it tells which of the others can run
        findings = next((r.findings for r in reversed(results) if r.verdict == "fail"), ())
        return dataclasses.replace(job, known=known, known_findings=findings, known_host=host)


def unread_peers(job: CellJob, exchanged: ProbeResult) -> set[str]:
    """The cells whose checkpoints are there now, and were not when this probe ran."""
    if "loaded" not in exchanged.details:  # it could not take part at all
        return set()
    saved = {peer for peer in job.exchange.peers if (job.exchange.folder / peer).is_dir()}
    return saved - set(exchanged.details["loaded"])


def _still_holds(earlier: ProbeResult, probe: Probe, job: CellJob) -> bool:
    if not probe.builtin or earlier.outcome == "error" or earlier.version != probe.version:
        return False
    if earlier.first_try:
        return False
    if probe.given and not (job.checklist and job.checklist.is_answered_by(earlier)):
        return False
    if earlier.outcome == "timeout":
        return earlier.seconds >= (job.timeout or probe.timeout)
    if probe.name == EXCHANGE and "loaded" in earlier.details:
        own_files = job.exchange.folder / job.exchange.writer
        return own_files.is_dir() and not unread_peers(job, earlier)
    return True
