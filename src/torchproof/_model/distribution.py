"""Files that an index offers."""

from typing import Protocol

from msgspec import Struct

from torchproof._model.cell import Source
from torchproof._model.platform import Platform

# In place of a variant, for a wheel that no installer accepts, such as 1.7.0 for Windows.
MALFORMED = "malformed"


class DistFile(Struct, frozen=True, omit_defaults=True):
    """A wheel or a source archive."""

    filename: str
    url: str  # with no credentials
    sha256: str = ""
    size: int = 0
    uploaded: str = ""  # ISO 8601, UTC
    requires_python: str = ""
    yanked: bool = False

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")


class Offer(Struct, frozen=True):
    """One torch build that a source holds for some platform."""

    python: str
    torch: str  # with no local tag
    variant: str | None  # None until the wheel itself has been read
    file: DistFile


class Builds(Protocol):
    """What the planner asks of the catalog."""

    def offers(self, source: Source, platform: Platform, python: str, cuda: str) -> list[Offer]: ...

    def pythons(self, source: Source, platform: Platform, cuda: str) -> set[str]: ...

    def variant(self, source: Source, offer: Offer) -> str: ...
