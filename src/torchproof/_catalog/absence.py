"""Words the reason why a combination has no build, with the nearest that exist."""

from dataclasses import dataclass
from datetime import date

from packaging.version import Version

from torchproof._model.cell import Absent
from torchproof._model.distribution import MALFORMED
from torchproof._model.platform import Platform
from torchproof._model.spelling import is_exact

_SOURCES = {"pypi": "PyPI", "pytorch": "the PyTorch index", "conda-forge": "conda-forge"}


@dataclass(frozen=True)
class Nearby:
    releases: list[Version]  # of the source, for any Python and platform
    releases_here: list[Version]  # for this Python and platform
    targets: list[tuple[Platform, str]]  # that the wanted release has a build for
    variants: list[str]  # of the wanted release, for this Python and platform
    as_of: date | None


def explain_absence(absent: Absent, nearby: Nearby) -> str:
    source = _SOURCES[absent.source] + (f", as of {nearby.as_of}," if nearby.as_of else "")
    platform = Platform(absent.os, absent.arch)
    torch, target = f"torch {absent.torch}", f"Python {absent.python} on {platform}"
    if not is_exact(absent.torch):
        have = f"; it has {_span(nearby.releases)}" if nearby.releases else ""
        return f"{source} has no torch that matches {absent.torch}{have}"
    wanted = Version(absent.torch)
    if nearby.variants == [MALFORMED]:
        nearest = _neighbours(wanted, nearby.releases_here) or "none"
        return f"the wheel of {torch} for {target} is one that pip refuses; nearest: {nearest}"
    if nearby.variants:
        others = '; source = "pytorch" has more variants' if absent.source == "pypi" else ""
        have = ", ".join(nearby.variants)
        return f"{source} has {torch} for {target} as {have}, not {absent.cuda}{others}"
    if not nearby.targets:
        anywhere, here = (_neighbours(wanted, v) for v in (nearby.releases, nearby.releases_here))
        reason = f"{source} has no {torch}" + (f"; nearest: {anywhere}" if anywhere else "")
        return reason + (f"; for {target}: {here}" if here and here != anywhere else "")
    nearest_options = []
    if pythons := [Version(python) for where, python in nearby.targets if where == platform]:
        nearest_options.append(f"Python {_neighbours(Version(absent.python), pythons)}")
    if nearby.releases_here:
        nearest_options.append(f"torch {_neighbours(wanted, nearby.releases_here)}")
    if not nearest_options:
        nearest_options = sorted({str(where) for where, _ in nearby.targets})
    return f"{source} has no {torch} for {target}; nearest: {', or '.join(nearest_options)}"


def _neighbours(wanted: Version, versions: list[Version]) -> str:
    below = max((version for version in versions if version < wanted), default=None)
    above = min((version for version in versions if version > wanted), default=None)
    return " or ".join(str(version) for version in (below, above) if version)


def _span(versions: list[Version]) -> str:
    return str(versions[0]) if len(versions) == 1 else f"{versions[0]} to {versions[-1]}"
