"""The symbol and words for each state, the same in every format."""

from typing import NamedTuple

from torchproof._model.result import Outcome
from torchproof._model.table import ExchangeState, Standing, State
from torchproof._pick.fit_values import Support


class Mark(NamedTuple):
    symbol: str
    label: str
    meaning: str


# Strongest first.
STATES: dict[State, Mark] = {
    "multi-gpu": Mark("★★", "passed on GPUs", "built, and passed its probes across several GPUs"),
    "gpu": Mark("★", "passed on GPU", "built, and passed its probes on one GPU"),
    "cpu": Mark("✓", "passed on CPU", "built, and passed its probes with no GPU used"),
    "inspected": Mark("●", "inspected", "locked, and the build's files were read; not tested"),
    "locked": Mark("○", "locked", "a complete hashed lock exists; not tested"),
    "mixed": Mark("◐", "hosts disagree", "passed on one host and failed on another"),
    "flaky": Mark("≈", "flaky", "a probe both passed and failed, with nothing changed"),
    "failed": Mark("✗", "failed", "a probe failed, crashed or timed out"),
    "unlocked": Mark("◇", "no lock", "it has results, and no lock that they count for"),
}
NO_BUILD = Mark("—", "no build", "the source has no such build")
UNKNOWN = Mark("?", "unknown", "not looked for, or the source couldn't tell")

OUTCOMES: dict[Outcome, str] = {
    "pass": "✓",
    "fail": "✗ fail",
    "crash": "✗ crash",
    "timeout": "✗ timeout",
    "skipped": "skip",
    "error": "error",
}
STANDINGS: dict[Standing, str] = {
    "current": "",
    "emulated": "run under an emulator; no evidence for the real OS",
    "not-from-lock": "not built from a lock",
    "earlier-lock": "an earlier lock",
}
# Where a build's Pythons differ, the first of these that any of them has is shown.
SUPPORT: dict[Support, Mark] = {
    "failed": Mark("✗", "failed", "failed on a host with a GPU of this kind"),
    "passed": Mark("★", "passed", "passed its probes on a GPU of this kind"),
    "kernels": Mark("●", "has kernels", "the build lists kernels for it; inferred, not run"),
    "ptx": Mark("○", "PTX only", "the driver must compile kernels at start; inferred, not run"),
    "none": Mark("—", "no kernels", "the build has no code that runs on it"),
    "unknown": Mark("?", "unknown", "the build's files don't tell"),
}
EXCHANGES: dict[ExchangeState, Mark] = {
    "loads": Mark("✓", "loads", "every format tried loads"),
    "if-trusted": Mark("!", "if trusted", "loads, but some files only with weights_only=False"),
    "partly": Mark("◐", "partly", "some formats load"),
    "fails": Mark("✗", "fails", "no format tried loads"),
}
