"""Cells: one Python, one torch build and one platform each."""

from typing import Literal

from msgspec import Struct
from packaging.version import Version

from torchproof._model.platform import Os, Platform
from torchproof._model.variant import Variant, variant_named

Source = Literal["pypi", "pytorch", "conda-forge"]


class Cell(Struct, frozen=True, omit_defaults=True):
    python: str  # "3.11"
    torch: str  # "2.1.2", with no local tag
    variant: str  # as `Variant` prints it
    os: Os
    arch: str
    source: Source
    name: str = ""  # the config's `name`

    @property
    def id(self) -> str:
        build = f"py{self.python}-torch{self.torch}-{self.variant}-{self.platform}-{self.source}"
        return f"{build}-{self.name}" if self.name else build

    @property
    def platform(self) -> Platform:
        return Platform(self.os, self.arch)

    @property
    def accelerator(self) -> Variant:
        return variant_named(self.variant)

    @property
    def cuda(self) -> str | None:
        return self.accelerator.cuda

    @property
    def sort_key(self) -> tuple[Version, Version, Platform, Version, str]:
        cuda = Version(self.cuda or "0")
        return Version(self.torch), Version(self.python), self.platform, cuda, self.id

    def describe(self) -> dict[str, str]:
        """The cell as commands print it in JSON."""
        keys = ("id", "python", "torch", "variant", "os", "arch", "source")
        return {key: getattr(self, key) for key in keys}


class Absent(Struct, frozen=True):
    """A requested combination that gave no cell."""

    python: str
    torch: str  # a release, or the request where no release matches
    cuda: str  # "all" or a variant
    os: Os
    arch: str
    source: Source
    reason: str
    # False where a mirror may simply lack the build: never publish that as "no build".
    certain: bool = True


class Answer(Struct, frozen=True, omit_defaults=True):
    """What the indexes said to one request."""

    cells: tuple[Cell, ...] = ()
    absent: tuple[Absent, ...] = ()
