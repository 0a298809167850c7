"""A difference between runs."""

from typing import Literal

from msgspec import Struct

from torchproof._model.result import Outcome, Verdict

# Worst first.
Kind = Literal["regression", "flaky", "fix", "untested", "new-release", "new", "changed"]


class Move(Struct, frozen=True):
    """A package's versions. None is a package that was not there."""

    name: str
    old: str | None
    new: str | None


class ProbeChange(Struct, frozen=True):
    name: str
    old: Outcome | None
    new: Outcome
    reason: str


class Change(Struct, frozen=True):
    kind: Kind
    id: str
    summary: str
    old: Verdict | None
    new: Verdict
    probes: tuple[ProbeChange, ...] = ()
    packages: tuple[Move, ...] = ()
