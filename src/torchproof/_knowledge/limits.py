"""Says which limits apply beside a torch, of those that its metadata leaves out."""

import functools
from collections.abc import Mapping

import msgspec
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from torchproof._knowledge.companions import companion_version, paired_packages
from torchproof._model.cell import Cell, Source
from torchproof._model.platform import Os
from torchproof._system.files import read_data


class Limit(msgspec.Struct, frozen=True):
    package: str
    specifier: str
    reason: str
    source: str
    torch: str = ""
    os: tuple[Os, ...] = ()
    sources: tuple[Source, ...] = ()
    required: bool = False  # the package is added, not only bounded
    only_with: tuple[str, ...] = ()  # holds only where one of these requirements is met too
    or_else: str = ""  # a package that serves in place of a required one

    @property
    def requirement(self) -> str:
        return self.package + self.specifier

    def admits(self, version: str) -> bool:
        return SpecifierSet(self.specifier).contains(version, prereleases=True)

    def holds_with(self, packages: Mapping[str, str]) -> bool:
        """`packages` gives each version, or an empty one where that is not known yet."""
        return not self.only_with or any(
            not other.specifier or _is_within(packages[other.name], other.specifier)
            for other in map(_requirement, self.only_with)
            if other.name in packages
        )


_requirement = functools.cache(Requirement)


def _is_within(version: str, specifier: SpecifierSet) -> bool:
    try:
        return specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


@functools.cache
def all_limits() -> tuple[Limit, ...]:
    return read_data(__package__, "limits.toml", dict[str, tuple[Limit, ...]])["limit"]


def limits_for(cell: Cell, packages: Mapping[str, str]) -> list[Limit]:
    """The limits on a cell that holds these packages. Each binds its package, if that comes."""
    return [
        limit
        for limit in _for_torch(cell.torch, cell.os)
        if (not limit.sources or cell.source in limit.sources) and limit.holds_with(packages)
    ]


def pairings_for(cell: Cell) -> list[Limit]:
    """Holds each paired package to its release, since old builds of them accept any torch."""
    torch = Version(cell.torch).base_version
    pairs = ((package, companion_version(package, torch)) for package in paired_packages())
    # conda-forge pairs patch releases in its own way; on PyPI, post-releases replaced some.
    numbers = 2 if cell.source == "conda-forge" else 3
    return [
        Limit(
            package,
            f"=={'.'.join(version.split('.')[:numbers])}.*",
            f"the release that goes with torch {torch}",
            "companions.toml",
        )
        for package, version in pairs
        if version
    ]


def limits_beside(torch: str, os: Os) -> list[Limit]:
    """The limits beside this torch, for an environment whose source is not known."""
    return [limit for limit in _for_torch(torch, os) if not limit.only_with]


def _for_torch(torch: str, os: Os) -> list[Limit]:
    release = Version(torch).base_version
    return [
        limit
        for limit in all_limits()
        if release in SpecifierSet(limit.torch) and (not limit.os or os in limit.os)
    ]


def numpy_limit(torch: str, os: Os) -> Limit | None:
    """The bound on NumPy, for a torch that was built for NumPy 1."""
    bounds = (limit for limit in limits_beside(torch, os) if limit.specifier)
    return next((limit for limit in bounds if limit.package == "numpy"), None)
