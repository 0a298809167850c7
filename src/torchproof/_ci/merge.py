"""The scheduled workflow's last work: merge the shards, judge them, and extend the history."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from msgspec.structs import replace

from torchproof._ci import history
from torchproof._ci.schedule import (
    BUNDLE,
    LOCKS,
    RESULTS,
    Job,
    Schedule,
    SummaryLine,
    read_schedule,
)
from torchproof._config.load import load_config
from torchproof._errors import ExitCode, InputError, worst
from torchproof._model.config import Config
from torchproof._model.result import Run
from torchproof._model.table import summarise
from torchproof._records.facts import add_facts, read_facts
from torchproof._records.runs import read_run, read_runs, write_run
from torchproof._report.changes import changes_as_markdown
from torchproof._report.markdown import escape
from torchproof._report.report import write_report
from torchproof._run.policy import judge
from torchproof._table.blame import as_it_counts
from torchproof._table.diff import Change, compare

# With the diff's own cap, these keep a summary within GitHub's 1 MiB.
_MOST_LINES, _MOST_BYTES = 30, 500
_STATUS = {
    ExitCode.OK: "nothing counts as a failure",
    ExitCode.PROBLEM_FOUND: "failed",
    ExitCode.BAD_INPUT: "a config can't be used",
    ExitCode.COULD_NOT_WORK: "incomplete",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Merged:
    summary: str
    status: ExitCode
    site: Path


def merge_shards() -> Merged:
    schedule = read_schedule()
    configs = {name: load_config(Path(name)) for name in schedule.configs}
    shared = configs[schedule.configs[0]]
    records, parent = (
        history.CarriedFiles(list(configs.values()), Path.cwd()),
        history.latest_commit(),
    )
    _restore(schedule, records, parent, shared.reports)
    runs = {job: list(_handed_in(job)) for job in schedule.jobs}
    earlier = _record([run for of_job in runs.values() for run in of_job], schedule, shared.reports)
    remarks = [*schedule.remarks, *(gap for job in runs for gap in _gaps(job, runs[job]))]
    changes: list[Change] = []
    for name, config in configs.items():
        own = [run for job in runs if job.config == name for run in runs[job]]
        remarks += _verdicts(config, own, earlier)
        changes += _changes(earlier, own)
    table = write_report(shared, site=True)
    label = f"{schedule.planned:%Y%m%dT%H%M%SZ}"
    history.bundle_next_commit(records, parent, f"Record the run {label}", BUNDLE)
    status = worst(remark.code for remark in remarks)
    reported = f"Shards that reported: {sum(map(bool, runs.values()))} of {len(runs)}."
    parts = [f"## torchproof: {_STATUS[status]}", f"{reported} {escape(summarise(table))}"]
    parts += [escape(table.project.headline)] if table.project else []
    parts += [*_sections(remarks), changes_as_markdown(list(dict.fromkeys(changes)), label)]
    return Merged("\n\n".join(parts), status, shared.reports / "site")


def _restore(
    schedule: Schedule, records: history.CarriedFiles, commit: str | None, reports: Path
) -> None:
    committed_facts = read_facts(reports)
    history.restore(records, commit)
    records.unpack(LOCKS)
    if commit != schedule.history:  # an old run is being repeated, and must not undo newer locks
        history.restore(records, commit)
    add_facts(reports, committed_facts)


def _handed_in(job: Job) -> Iterator[Run]:
    """A shard's runs. A file that is no whole run leaves its cells unreported in the summary."""
    for path in sorted((RESULTS / job.name / "runs").glob("*.json")):
        try:
            run = read_run(path)
        except InputError as error:
            log.warning("%s", error)
            continue
        if cells := tuple(as_it_counts(r) for r in run.cells if r.id in job.cells):
            yield replace(run, cells=cells)


def _record(new: Sequence[Run], schedule: Schedule, reports: Path) -> list[Run]:
    """Returns the runs from before this one, which are the same if the merge is repeated."""
    known = {run.id: run for run in read_runs(reports, set_aside_damaged=True)}
    now, own = datetime.now(timezone.utc), {run.id for run in new}
    # Shards see no history, so they can't say which misdated runs they follow.
    ahead = tuple(id for id, run in known.items() if run.started > now and id not in own)
    for run in new:
        if known.pop(run.id, None) is None:  # a shard may not rewrite history
            write_run(reports, replace(run, follows=ahead))
    return [run for run in known.values() if run.started < schedule.planned or run.id in ahead]


def _gaps(job: Job, runs: Sequence[Run]) -> Iterator[SummaryLine]:
    who = f"{job.name} ({job.config}, on {', '.join(job.runner.labels)})"
    reported = {result.id for run in runs for result in run.cells}
    if missing := [cell for cell in job.cells if cell not in reported]:
        what = "stopped early" if runs else "never reported"
        text = f"{who} {what}; no result for {len(missing)} of {len(job.cells)} cells"
        yield SummaryLine(
            "Incomplete shards", f"{text}: {', '.join(missing)}", ExitCode.COULD_NOT_WORK
        )
    if job.runner.gpu and any(not run.host.gpus for run in runs):
        yield SummaryLine("Incomplete shards", f"{who} found no GPU", ExitCode.COULD_NOT_WORK)


def _changes(earlier: Sequence[Run], runs: Sequence[Run]) -> Iterator[Change]:
    """What changed. Like hosts' shards are joined, since each comparison reads all the history."""
    by_host = defaultdict(list)
    for run in runs:
        by_host[run.host.id].append(run)
    for alike in by_host.values():
        joined = replace(alike[0], cells=tuple(result for run in alike for result in run.cells))
        for change in compare(earlier, joined):
            yield replace(change, summary=change.summary + _on_cards(joined))


def _verdicts(config: Config, runs: Sequence[Run], earlier: Sequence[Run]) -> Iterator[SummaryLine]:
    for each in judge(config, runs, earlier):
        failing = f'Failing cells (fail-on = "{config.fail_on}")'
        heading = failing if each.ground == "failed" else "Not fully tested"
        yield SummaryLine(heading, f"{each.cell}{_on_cards(each.run)}: {each.text}", each.code)


def _on_cards(run: Run) -> str:
    cards = sorted({gpu.name for gpu in run.host.gpus})
    return f" (on {', '.join(cards)})" if cards else ""


def _sections(remarks: Sequence[SummaryLine]) -> Iterator[str]:
    sections = defaultdict(list)
    for remark in dict.fromkeys(remarks):
        line = escape(remark.text).encode()
        cut = line[:_MOST_BYTES].decode(errors="ignore") + ("…" if line[_MOST_BYTES:] else "")
        sections[remark.heading].append(f"- {cut}")
    for heading, lines in sections.items():
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"- and {len(lines) - _MOST_LINES} more"]
        yield "\n".join([f"### {escape(heading)}", "", *lines])
