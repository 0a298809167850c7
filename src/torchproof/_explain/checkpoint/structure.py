"""What is said of a checkpoint, and the ways in which one can be unreadable."""

from typing import Literal

from msgspec import Struct

State = Literal["whole", "truncated", "damaged", "not-a-checkpoint"]


class Checkpoint(Struct, frozen=True):
    format: str  # "zip", "legacy", "torchscript", "safetensors", or what it is instead
    state: State
    size: int
    storages: int | None = None
    devices: tuple[str, ...] = ()
    oldest_torch: str | None = None  # older ones can't read it
    refused: tuple[str, ...] = ()  # by weights_only=True
    notes: tuple[str, ...] = ()


class UnreadableError(Exception):
    """Its message is the evidence; `summary` and `remedy` replace the kind's own."""

    state: State

    def __init__(self, evidence: str, *, summary: str = "", remedy: str = "") -> None:
        super().__init__(evidence)
        self.summary = summary
        self.remedy = remedy


class TruncatedError(UnreadableError):
    state = "truncated"


class DamagedError(UnreadableError):
    state = "damaged"


class ForeignError(UnreadableError):
    state = "not-a-checkpoint"
