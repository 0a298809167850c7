"""Reads the results of `large-index`, which finds defects of a build and never fails it for one."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from torchproof._model.result import ProbeResult

PROBE = "large-index"

# The first release stored the overflow as a failure, and told it from others only in these words.
_FIRST_VERSION = "eacd2306d3fd"
_STEP = re.compile(r"(^|\(during: )nll_loss over \d+ elements")
_OVERFLOW = re.compile(
    r"^nll_loss over \d+ elements gave |illegal memory access|device-side assert"
)
_FORWARD_DEFECT = "the forward pass of nll_loss past 2^31 elements gives a wrong sum or crashes"


def overflow_as_defect(probe: ProbeResult) -> ProbeResult:
    """An overflow that the first release stored as a failure, as it is stored today."""
    is_first = (probe.name, probe.version) == (PROBE, _FIRST_VERSION)
    if not (is_first and probe.outcome in ("fail", "crash") and _STEP.search(probe.reason)):
        return probe
    if not _OVERFLOW.search(f"{probe.reason}\n{probe.log}"):
        return probe
    reason, details = f"known defect of this build: {_FORWARD_DEFECT}", {"defect": _FORWARD_DEFECT}
    return replace(probe, outcome="skipped", reason=reason, gpus_used=1, details=details)


def passes_of(probe: ProbeResult) -> tuple[str, ...]:
    """What a pass of this probe checked. The first release had only the forward pass."""
    if (probe.name, probe.outcome) != (PROBE, "pass"):
        return ()
    passes = probe.details.get("passes")
    return tuple(map(str, passes)) if passes and isinstance(passes, list) else ("forward",)


def standing_defect(attempts: Sequence[ProbeResult]) -> ProbeResult | None:
    """The latest defect among a probe's results, oldest first.

    Only another version of the probe can withdraw it, by checking as much and finding nothing.
    """
    found = None
    for probe in attempts:
        if probe.defect:
            found = probe
        elif found and probe.version not in (found.version, _FIRST_VERSION):
            checked = found.details.get("passes", ("forward", "backward"))
            found = None if set(checked) <= set(passes_of(probe)) else found
    return found
