"""Limits that torch's metadata leaves out; the data is in limits.toml."""

import functools
from importlib.resources import files

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._model.cell import Cell, Source
from torchproof._model.platform import Os


class Limit(msgspec.Struct, frozen=True):
    package: str
    specifier: str
    reason: str
    source: str
    torch: str = ""
    os: tuple[Os, ...] = ()
    sources: tuple[Source, ...] = ()
    required: bool = False  # the package is added, not only bounded
    only_with: str = ""  # holds only where this package is locked too

    @property
    def requirement(self) -> str:
        return self.package + self.specifier

    def holds_for(self, torch: str, os: Os) -> bool:
        in_range = SpecifierSet(self.torch).contains(Version(torch).base_version)
        return in_range and (not self.os or os in self.os)


@functools.cache
def all_limits() -> tuple[Limit, ...]:
    data = files(__package__).joinpath("limits.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, tuple[Limit, ...]])["limit"]


def limits_for(cell: Cell) -> tuple[Limit, ...]:
    return tuple(
        limit
        for limit in all_limits()
        if limit.holds_for(cell.torch, cell.os)
        and (not limit.sources or cell.source in limit.sources)
    )


def supports_numpy2(torch: str, os: Os) -> bool:
    return not any(
        limit.requirement == "numpy<2" and limit.holds_for(torch, os) for limit in all_limits()
    )
