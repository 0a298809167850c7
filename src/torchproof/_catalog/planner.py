"""Answers one request from what the sources hold."""

import functools
import itertools
import sys
from datetime import date

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._catalog.absence import Nearby, explain_absence
from torchproof._model.cell import Absent, Cell, Source
from torchproof._model.config import Request
from torchproof._model.distribution import MALFORMED, Builds, DistFile, Offer
from torchproof._model.plan import Answer
from torchproof._model.platform import CONDA_SUBDIRS, LINUX, Platform
from torchproof._model.spelling import OLDEST_PYTHON, is_exact
from torchproof._model.wheels import existed_on

Releases = dict[Version, list[Offer]]

_THIS_PYTHON = "{}.{}".format(*sys.version_info)


class Planner:
    def __init__(self, builds: Builds, *, as_of: date | None = None, name: str = "") -> None:
        self.as_of = as_of
        self._builds, self._name = builds, name
        self._releases = functools.cache(self._find_releases)
        self._everywhere = functools.cache(self._find_everywhere)

    def answer(self, request: Request) -> Answer:
        """With no Python asked for: this one if it has a build, else the newest that has."""
        if request.python:
            return self._answer(request, request.python)
        source, cuda = request.source or "pypi", request.cuda or "all"
        here = self._answer(request, _THIS_PYTHON)
        others = () if here.cells else self._pythons(source, request.platform, cuda)
        answers = (self._answer(request, python) for python in reversed(others))
        return next((answer for answer in answers if answer.cells), here)

    def torch_file(self, cell: Cell) -> DistFile | None:
        """The very file that a cell stands for."""
        offers = self._builds.offers(cell.source, cell.platform, cell.python, cell.variant)
        candidates = (offer for offer in offers if Version(offer.torch) == Version(cell.torch))
        dated = (offer for offer in candidates if existed_on(offer.file, self.as_of))
        fitting = (o for o in dated if self._builds.variant(cell.source, o) == cell.variant)
        return next((offer.file for offer in fitting), None)

    def _answer(self, request: Request, python: str) -> Answer:
        source, cuda, torch = request.source or "pypi", request.cuda or "all", request.torch
        platform, torch = request.platform, torch or "latest"
        here = self._releases(source, platform, python, cuda, is_exact(torch))
        cells: list[Cell] = []
        missing: list[str] = []
        for group in self._groups(torch, request.newest_only, source, cuda, here):
            found = self._newest_build(group, here, source, cuda)
            cells += [
                Cell(python, version, variant, platform.os, platform.arch, source, self._name)
                for version, variant in found
            ]
            # "latest" settles for an older release, but says that it did.
            if not found or (torch == "latest" and Version(found[0][0]) != group[0]):
                missing.append(str(group[0]))
        if not cells and not missing:
            missing.append(torch)
        blank = Absent(python, "", cuda, platform.os, platform.arch, source, reason="")
        absent = [self._absent(replace(blank, torch=version), here) for version in missing]
        return Answer(tuple(cells), tuple(absent))

    def _groups(
        self, torch: str, newest_only: bool, source: Source, cuda: str, here: Releases
    ) -> list[list[Version]]:
        """Each group of releases, newest first, gives one torch."""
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
        self, group: list[Version], here: Releases, source: Source, cuda: str
    ) -> list[tuple[str, str]]:
        for version in group:
            offers = here.get(version, [])
            variants = [v for v in self._variants(source, offers) if v != MALFORMED]
            if wanted := [variant for variant in variants if cuda in ("all", variant)]:
                return [(offers[0].torch, variant) for variant in wanted]
        return []

    def _variants(self, source: Source, offers: list[Offer]) -> list[str]:
        # On PyPI a release has one build for a target; further files are repacked copies.
        distinct = offers[:1] if source == "pypi" else offers
        return sorted({self._builds.variant(source, offer) for offer in distinct})

    def _absent(self, absent: Absent, here: Releases) -> Absent:
        version = Version(absent.torch) if is_exact(absent.torch) else None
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
        return replace(absent, reason=explain_absence(absent, nearby), certain=certain)

    def _find_releases(
        self, source: Source, platform: Platform, python: str, cuda: str, yanked_too: bool
    ) -> Releases:
        releases: Releases = {}
        for offer in self._builds.offers(source, platform, python, cuda):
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
        named = {*self._builds.pythons(source, platform, cuda), _THIS_PYTHON}
        return sorted((p for p in named if Version(p) >= OLDEST_PYTHON), key=Version)
