"""Probe results in the terminal, one a line. Skipped never looks like passed."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from torchproof._cli.findings import printable
from torchproof._model.result import Outcome, ProbeResult

STYLES: dict[Outcome, str] = {
    "pass": "green",
    "fail": "bold red",
    "crash": "bold red",
    "timeout": "bold red",
    "skipped": "dim",
    "error": "bold yellow",
}


def outcome_label(outcome: Outcome) -> Text:
    loud = outcome not in ("pass", "skipped")
    return Text(outcome.upper() if loud else outcome, STYLES[outcome])


def print_probes(results: Sequence[ProbeResult]) -> None:
    console = Console(soft_wrap=True, highlight=False)
    width = max((len(result.name) for result in results), default=0)
    for result in results:
        label = outcome_label(result.outcome)
        label.pad_right(8 - len(label))
        console.print(
            Text.assemble("  ", label, f"{result.name:{width}}  ", one_line(result.reason))
        )


def one_line(text: str) -> str:
    """Safe for a terminal: what a probe printed can hold escape codes."""
    return printable(" ".join(text.split()))
