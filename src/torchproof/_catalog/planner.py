"""Turns a request into cells, and says why a combination has no build."""

import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from msgspec.structs import astuple, replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._catalog.catalog import DEAD, MALFORMED, Catalog, Offer
from torchproof._knowledge.suited import Gpus
from torchproof._model.cell import Absent, Answer, Cell, Source
from torchproof._model.config import Request
from torchproof._model.platform import CONDA_SUBDIRS, LINUX, Platform
from torchproof._model.spelling import OLDEST_PYTHON, is_exact
from torchproof._model.wheels import DistFile, existed_on, system_floor

_OffersByRelease = dict[Version, list[Offer]]

THIS_PYTHON = "{}.{}".format(*sys.version_info)

_SOURCES = {"pypi": "PyPI", "pytorch": "the PyTorch index", "conda-forge": "conda-forge"}


class Planner:
    """Passes over the builds that need a later `glibc`, and those that don't suit the `gpus`."""

    def __init__(
        self,
        catalog: Catalog,
        *,
        as_of: date | None = None,
        name: str = "",
        glibc: str | None = None,
        gpus: Gpus | None = None,
    ) -> None:
        self.as_of, self.glibc = as_of, glibc
        self.passed_over: dict[Cell, str] = {}  # with the reasons
        self._catalog, self._name, self._gpus = catalog, name, gpus
        self._releases = functools.cache(self._find_releases)
        self._everywhere = functools.cache(self._find_everywhere)

    def answer(self, request: Request) -> Answer:
        """The cells for a request. With no Python: this one if it has a build, else the newest."""
        if request.python:
            return self._answer(request, request.python)
        source, cuda = request.source or "pypi", request.cuda or "all"
        here = self._answer(request, THIS_PYTHON)
        others = () if here.cells else self._pythons(source, request.platform, cuda)
        answers = (self._answer(request, python) for python in reversed(others))
        return next((answer for answer in answers if answer.cells), here)

    def torch_file(self, cell: Cell) -> DistFile | None:
        """The very file that a cell stands for."""
        offers = self._catalog.offers(cell.source, cell.platform, cell.python, cell.variant)
        candidates = (offer for offer in offers if Version(offer.torch) == Version(cell.torch))
        dated = (offer for offer in candidates if existed_on(offer.file, self.as_of))
        fitting = (o for o in dated if self._catalog.variant(cell.source, o) == cell.variant)
        return next((offer.file for offer in fitting), None)

    def beyond(self, cell: Cell, *, later: bool, other_pythons: bool = False) -> Iterator[Cell]:
        """One cell for each later or earlier release, the nearest first, as like this as can be."""
        own, minor = Version(cell.torch), Version(cell.python).minor
        everywhere = self._everywhere(cell.source, cell.variant)
        for release in sorted(everywhere, reverse=not later):
            if release.is_prerelease or release == own or (release > own) != later:
                continue
            pythons = [p for platform, p in everywhere[release] if platform == cell.platform]
            pythons = [p for p in pythons if other_pythons or p == cell.python]
            nearest = min(pythons, key=lambda p: abs(Version(p).minor - minor), default=None)
            if nearest and (found := self.like(replace(cell, python=nearest, torch=str(release)))):
                yield found

    def like(self, cell: Cell) -> Cell | None:
        """The build of that Python and release: of that variant, or else of the nearest."""
        request = Request(cell.platform, cell.python, cell.torch, source=cell.source)
        here = self._releases(cell.source, cell.platform, cell.python, cell.variant, False)
        cells = self._newest_build([Version(cell.torch)], here, request, cell.python)

        def distance(other: Cell) -> tuple[bool, float]:
            gap = abs(float(other.cuda or 0) - float(cell.cuda or 0))
            return other.accelerator.is_cpu != cell.accelerator.is_cpu, gap

        return min(cells, key=distance, default=None)

    def _answer(self, request: Request, python: str) -> Answer:
        source, cuda, torch = request.source or "pypi", request.cuda or "all", request.torch
        platform, torch = request.platform, torch or "latest"
        here = self._releases(source, platform, python, cuda, is_exact(torch))
        cells: list[Cell] = []
        missing: list[str] = []
        for group in self._groups(torch, request.newest_only, source, cuda, here):
            found = self._newest_build(group, here, request, python)
            cells += found
            # "latest" settles for an older release, but says that it did.
            if not found or (torch == "latest" and Version(found[0].torch) != group[0]):
                missing.append(str(group[0]))
        if not cells and not missing:
            missing.append(torch)
        blank = Absent(python, "", cuda, platform.os, platform.arch, source, reason="")
        absent = [self._absent(replace(blank, torch=version), here) for version in missing]
        return Answer(tuple(cells), tuple(absent))

    def _groups(
        self, torch: str, newest_only: bool, source: Source, cuda: str, here: _OffersByRelease
    ) -> list[list[Version]]:
        """The groups of releases, newest first, that each give one torch."""
        if is_exact(torch):
            return [[Version(torch)]]
        wanted = SpecifierSet("" if torch == "latest" else torch)
        known = {*here, *self._everywhere(source, cuda)}
        versions = sorted(wanted.filter(known), reverse=True)
        if torch == "latest" or newest_only:
            return [versions] if versions else []
        minors = itertools.groupby(versions, key=lambda version: version.release[:2])
        return [list(patches) for _, patches in minors]

    def _newest_build(
        self, group: list[Version], here: _OffersByRelease, request: Request, python: str
    ) -> list[Cell]:
        source, (os, arch) = request.source or "pypi", astuple(request.platform)
        for version in group:
            offers = here.get(version, [])
            cells = [
                Cell(python, offers[0].torch, variant, os, arch, source, self._name)
                for variant in self._variants(source, offers)
                if variant not in (MALFORMED, DEAD) and request.cuda in (None, "all", variant)
            ]
            if suited := [cell for cell in cells if self._suits(cell, offers)]:
                return suited
        return []

    def _suits(self, cell: Cell, offers: list[Offer]) -> bool:
        files = (offer.file for offer in offers if offer.variant in (None, cell.variant))
        floor = min((Version(system_floor(file) or "0") for file in files), default=Version("0"))
        if cell.os == "linux" and self.glibc and floor > Version(self.glibc):
            setting = f"`glibc` is set to {self.glibc}"
            self.passed_over[cell] = f"torch {cell.torch} needs glibc {floor}, and {setting}"
        elif self._gpus and (objection := self._gpus.objection(cell)):
            self.passed_over[cell] = objection
        return cell not in self.passed_over

    def _variants(self, source: Source, offers: list[Offer]) -> list[str]:
        # On PyPI a release has one build for a target; further files are repacked copies.
        distinct = offers[:1] if source == "pypi" else offers
        return sorted({self._catalog.variant(source, offer) for offer in distinct})

    def _absent(self, absent: Absent, here: _OffersByRelease) -> Absent:
        version = Version(absent.torch) if is_exact(absent.torch) else None
        for cell, reason in list(self.passed_over.items()):
            its = cell.python, cell.os, cell.arch, cell.source, Version(cell.torch)
            if its == (absent.python, absent.os, absent.arch, absent.source, version):
                return replace(absent, reason=reason, certain=False)
        everywhere = self._everywhere(absent.source, absent.cuda)
        nearby = Nearby(
            releases=sorted(everywhere),
            releases_here=sorted(version for version in here if version in everywhere),
            targets=everywhere.get(version, []) if version else [],
            variants=self._variants(absent.source, here.get(version, [])) if version else [],
            as_of=self.as_of,
        )
        # A conda mirror often holds only part of the channel.
        certain = absent.source != "conda-forge" and self.as_of is None
        certain = certain and DEAD not in nearby.variants
        return replace(absent, reason=explain_absence(absent, nearby), certain=certain)

    def _find_releases(
        self, source: Source, platform: Platform, python: str, cuda: str, yanked_too: bool
    ) -> _OffersByRelease:
        releases: _OffersByRelease = {}
        for offer in self._catalog.offers(source, platform, python, cuda):
            if existed_on(offer.file, self.as_of) and (yanked_too or not offer.file.yanked):
                releases.setdefault(Version(offer.torch), []).append(offer)
        return releases

    def _find_everywhere(
        self, source: Source, cuda: str
    ) -> dict[Version, list[tuple[Platform, str]]]:
        found: dict[Version, list[tuple[Platform, str]]] = {}
        # conda's listings are large, and every release there has a Linux build.
        for platform in [LINUX] if source == "conda-forge" else CONDA_SUBDIRS:
            for python in self._pythons(source, platform, cuda):
                for version in self._releases(source, platform, python, cuda, False):
                    found.setdefault(version, []).append((platform, python))
        return found

    def _pythons(self, source: Source, platform: Platform, cuda: str) -> list[str]:
        named = {*self._catalog.pythons(source, platform, cuda), THIS_PYTHON}
        return sorted((p for p in named if Version(p) >= OLDEST_PYTHON), key=Version)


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
    if DEAD in nearby.variants:
        return f"{source} lists a wheel of {torch} for {target}, and its link is dead"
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
