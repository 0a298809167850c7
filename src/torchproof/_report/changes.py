"""A diff in words, for a terminal and for a CI job's summary."""

from collections import Counter
from collections.abc import Iterator, Sequence

from torchproof._model.result import check_label
from torchproof._report.legend import DEFECT
from torchproof._report.markdown import escape
from torchproof._table.diff import Change, Kind

_HEADINGS: dict[Kind, str] = {
    "regression": "Regressions",
    "flaky": "Flaky",
    "fix": "Fixes",
    "untested": "No longer tested",
    "new-release": "New torch releases",
    "new": "New cells",
    "changed": "Other changes",
}
_MOST_MARKDOWN = 900_000  # GitHub drops a job summary of more than 1 MiB


def changes_as_text(changes: Sequence[Change], run: str) -> str:
    lines = []
    for heading, group in _groups(changes):
        lines.append(f"{heading}:")
        for change in group:
            lines.append(f"  {change.id}: {' '.join(change.summary.split())}")
            lines += [f"    {' '.join(detail.split())}" for detail in _details(change)]
        lines.append("")
    return "\n".join([*lines, _tally(changes, run)])


def changes_as_markdown(changes: Sequence[Change], run: str) -> str:
    lines = ["## torchproof diff", "", escape(_tally(changes, run))]
    for heading, group in _groups(changes):
        lines += ["", f"### {heading}", ""]
        for change in group:
            lines.append(f"- **{escape(change.id)}**: {escape(change.summary)}")
            lines += [f"  - {escape(detail)}" for detail in _details(change)]
    text = "\n".join(lines)
    if len(text.encode()) > _MOST_MARKDOWN:
        kept = text.encode()[:_MOST_MARKDOWN].rpartition(b"\n")[0].decode()
        return f"{kept}\n\nThe rest is cut; `torchproof diff` prints all of it."
    return text


def _groups(changes: Sequence[Change]) -> Iterator[tuple[str, list[Change]]]:
    for kind, heading in _HEADINGS.items():
        if group := [change for change in changes if change.kind == kind]:
            yield heading, group


def _details(change: Change) -> Iterator[str]:
    for probe in change.probes:
        old = DEFECT.label if probe.old_defect else probe.old
        new = DEFECT.label if probe.defect else probe.new
        outcome, why = f"{old} to {new}" if old else new, probe.defect or probe.reason
        yield f"{check_label(probe.name, probe.command)}: {outcome}" + (f" ({why})" if why else "")
    moves = [
        f"{move.name} {move.old} to {move.new}"
        if move.old and move.new
        else f"{move.name} {move.new or move.old} {'added' if move.new else 'removed'}"
        for move in change.packages
    ]
    if moves:
        yield f"packages: {', '.join(moves)}"


def _tally(changes: Sequence[Change], run: str) -> str:
    counts = Counter(_HEADINGS[change.kind].lower() for change in changes)
    listed = ", ".join(f"{heading}: {count}" for heading, count in counts.items())
    return f"In run {run}, {listed}." if changes else f"Run {run} changed nothing."
