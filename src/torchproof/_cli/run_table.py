"""Prints probe results and the table that ends a run. Skipped never looks like passed."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from torchproof._cli.output import counted, error_lines, print_findings, printable
from torchproof._model.config import Config
from torchproof._model.result import CellResult, Outcome, ProbeResult
from torchproof._model.table import Support
from torchproof._system.files import shown

if TYPE_CHECKING:  # slow to import, and `doctor` prints probes too
    from torchproof._run.run import RunOutcome

Shown = Outcome | Literal["defect"]

STYLES: dict[Shown, str] = {
    "pass": "green",
    "fail": "bold red",
    "crash": "bold red",
    "timeout": "bold red",
    "skipped": "dim",
    "defect": "yellow",
    "error": "bold yellow",
}
_VERDICTS = {
    "pass": Text("pass    ", STYLES["pass"]),
    "fail": Text("FAIL    ", STYLES["fail"]),
    "partial": Text("PARTIAL ", STYLES["error"]),
    "untested": Text("untested", STYLES["error"]),
}
_COUNTS: dict[Shown, str] = {
    "pass": "passed",
    "fail": "failed",
    "crash": "crashed",
    "timeout": "timed out",
    "error": "in error",
    "defect": "known defect",
    "skipped": "skipped",
}
_LOG_LINES = 12
_NOTEWORTHY = {"changed", "first_try"}  # details for which even a pass is shown


def print_run(outcome: "RunOutcome", config: Config) -> None:
    run = outcome.run
    if not run.cells:
        print("This shard has no cells.")
        return
    elsewhere = [r for r in run.cells if r.cell.platform != run.host.platform and r.lock_digest]
    here = [result for result in run.cells if result not in elsewhere]
    for result in here:
        _print_trouble(result)
    _print_table(here)
    _print_skipped(here)
    print()
    for platform, count in Counter(result.cell.platform for result in elsewhere).items():
        print(f"Locked, not run here: {counted(count, 'cell')} for {platform}.")
    for remark in outcome.remarks:
        print(printable(remark))
    if outcome.project:
        print(printable(_headline(outcome.project, here)))
    for folder in {Path(p.log_file).parent for r in here for p in r.probes if p.log_file}:
        print(f"Logs:  {shown(folder)}")
    for path in outcome.paths:
        print(f"Run:   {shown(path)}")
    print(f"Table: {shown(config.reports / 'README.md')}")
    print(f"Locks: {shown(config.envs)}")


def _headline(project: Support, results: Sequence[CellResult]) -> str:
    """The table keeps a pass when a cell can't be tested again, and that is no news of this run."""
    claimed = {*project.passed, *project.mixed}
    untested = sum(r.verdict == "untested" and r.cell.torch in claimed for r in results)
    but = f" (over all runs; this one left {counted(untested, 'cell')} of those untested)"
    return project.headline + (but if untested else "")


def _print_trouble(result: CellResult) -> None:
    wrong = [
        probe
        for probe in result.probes
        if shown_outcome(probe) not in ("pass", "skipped") or {*probe.details} & _NOTEWORTHY
    ]
    if not wrong or result.note:
        return
    print(f"\n{result.id}")
    for probe in wrong:
        errors = error_lines(probe.details) if probe.outcome == "fail" else []
        if errors and "changed" not in probe.details:  # the reason would say the same, in one line
            print_probes([replace(probe, reason=f"exit code {probe.details['exit_code']}")])
        else:
            print_probes([probe])
        if lines := "\n".join(errors or probe.log.rstrip().splitlines()[-_LOG_LINES:]):
            print(textwrap.indent(printable(lines), "    | ", lambda _: True))
        if probe.log_file:
            print(f"    Log: {shown(Path(probe.log_file))}")
    if result.findings:
        print()
        print_findings(result.findings)


def _print_table(results: Sequence[CellResult]) -> None:
    if not results:
        return
    console = Console(soft_wrap=True, highlight=False)
    width = max(len(result.id) for result in results)
    console.print(Text(f"\n{'cell':{width}}  verdict   evidence   probes", "bold"))
    for result in results:
        evidence = result.evidence or "none"
        verdict = "partial" if result.omitted and result.verdict == "pass" else result.verdict
        row = (f"{result.id:{width}}  ", _VERDICTS[verdict], f"  {evidence:9}  ")
        console.print(Text.assemble(*row, _summary(result)))


def _summary(result: CellResult) -> str:
    if result.note:
        return one_line(result.note.splitlines()[0])
    outcomes = Counter(map(shown_outcome, result.probes))
    text = ", ".join(f"{outcomes[o]} {word}" for o, word in _COUNTS.items() if o in outcomes)
    return f"{text} (unchanged)" if all(probe.reused for probe in result.probes) else text


def _print_skipped(results: Sequence[CellResult]) -> None:
    cells: defaultdict[tuple[str, str], list[CellResult]] = defaultdict(list)
    for result in results:
        for probe in result.probes:
            if shown_outcome(probe) == "skipped":
                cells[one_line(probe.reason), probe.name].append(result)
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for (reason, name), where in cells.items():
        scope = f" in {where[0].id}" if len(where) == 1 else f" in {len(where)} cells"
        groups[reason, "" if len(where) == len(results) else scope].append(name)
    if groups:
        print("\nSkipped, so not shown to work:")
    for (reason, scope), names in groups.items():
        print(f"  {', '.join(names)}{scope}: {reason}")


def shown_outcome(probe: ProbeResult) -> Shown:
    return "defect" if probe.defect else probe.outcome


def outcome_label(outcome: Shown) -> Text:
    loud = outcome not in ("pass", "skipped")
    return Text(outcome.upper() if loud else outcome, STYLES[outcome])


def print_probes(results: Sequence[ProbeResult]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    width = max((len(result.name) for result in results), default=0)
    for result in results:
        label = outcome_label(shown_outcome(result))
        label.pad_right(8 - len(label))
        console.print(
            Text.assemble("  ", label, f"{result.name:{width}}  ", one_line(result.reason))
        )


def one_line(text: str) -> str:
    """The text on one line and safe for a terminal: a probe's output can hold escape codes."""
    return printable(" ".join(text.split()))
