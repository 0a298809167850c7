"""How a build suits a machine. The site and `pick` both answer from these values."""

from typing import Literal

from msgspec import Struct

from torchproof._model.result import Evidence

NO_GPU = ""  # stands where a compute capability would
NOTHING_MATCHES = (
    "The table has no build for this OS, Python, torch version and source together. "
    "It may hold only the newest patch of each torch minor."
)

# Whether a build has kernels for a GPU, or what was seen when it ran on one.
Support = Literal["failed", "passed", "kernels", "ptx", "none", "unknown"]


class Objection(Struct, frozen=True, omit_defaults=True):
    """With a `part`, it holds only where that part of the machine is older than `minimum`."""

    text: str
    advice: str = ""
    fatal: bool = True  # otherwise a caveat
    part: Literal["driver", "glibc"] | None = None
    minimum: str = ""


class Fit(Struct, frozen=True):
    """One build on one compute capability."""

    evidence: Evidence
    basis: str  # what the evidence amounts to, in words
    support: Support
    objections: tuple[Objection, ...]


class Guide(Struct, frozen=True):
    """Every locked cell's fit to every known GPU."""

    capabilities: tuple[str, ...]
    fits: tuple[Fit, ...]  # each once
    cells: tuple[tuple[str, tuple[int, ...]], ...]  # in pick's order: an id, and a fit a capability
