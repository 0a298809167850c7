"""Cells: one Python, one torch build and one platform each."""

import re
from typing import Literal

from msgspec import Struct
from packaging.version import Version

from torchproof._model.platform import Os, Platform

Source = Literal["pypi", "pytorch", "conda-forge"]


class Cell(Struct, frozen=True, omit_defaults=True):
    python: str  # "3.11"
    torch: str  # "2.1.2", with no local tag
    variant: str  # "cpu" or "cu121"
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
    def cuda(self) -> str | None:
        return cuda_of_variant(self.variant)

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


def variant_of_cuda(cuda: str | None) -> str:
    """ "12.1.105" gives "cu121"; no CUDA gives "cpu"."""
    if not cuda:
        return "cpu"
    major, minor = [*cuda.split("."), "0"][:2]
    return f"cu{major}{minor}"


def cuda_of_variant(variant: str) -> str | None:
    """The last digit is the minor version: "cu92" is 9.2 and "cu130" is 13.0."""
    match = re.fullmatch(r"cu(\d+)(\d)", variant)
    return f"{match[1]}.{match[2]}" if match else None


class Answer(Struct, frozen=True, omit_defaults=True):
    """What the indexes said to one request."""

    cells: tuple[Cell, ...] = ()
    absent: tuple[Absent, ...] = ()
