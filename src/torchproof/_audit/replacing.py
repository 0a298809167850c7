"""Chooses the builds that replace those which don't suit the machine."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from packaging.version import Version

from torchproof._audit.installs import Install
from torchproof._knowledge.companions import companion_version
from torchproof._knowledge.gpu_fit import known_build
from torchproof._knowledge.listing import listed_builds, listed_platforms, pythons_in
from torchproof._knowledge.pypi_builds import pypi_build, pypi_builds
from torchproof._knowledge.suited import Gpus, nearest_first, suited_builds
from torchproof._model.config import PYTORCH_INDEX
from torchproof._model.platform import Platform
from torchproof._model.variant import VARIANT, variant_named

# PyPI's wheels of 2.0.0 to 2.1.0 differ in their requirements, which misleads uv or Poetry.
_LOCKED_WHOLE_FROM = Version("2.1.1")


class Offer(Struct, frozen=True):
    """A build for one platform."""

    index: str  # empty for PyPI
    pythons: tuple[str, ...]
    label: str
    caveats: tuple[str, ...] = ()


class Replacement(Struct, frozen=True):
    torch: str
    offers: dict[Platform, Offer]
    is_other_release: bool

    @property
    def pythons(self) -> list[str]:
        common = set.intersection(*(set(offer.pythons) for offer in self.offers.values()))
        return sorted(common, key=Version)

    def index_for(self, install: Install) -> str:
        """A platform that needs no other build keeps its source, if that has the release."""
        platform, index = install.target.platform, install.own_index(install.torch)
        if platform in self.offers:
            return self.offers[platform].index
        variant = install.variant(install.torch)
        is_there = variant and platform in listed_platforms(self.torch, variant)
        return index if is_there or not self.is_other_release else ""


def replacement(
    installs: Mapping[Platform, Sequence[Install]], unsuited: Collection[Platform], gpus: Gpus
) -> Replacement | None:
    """The nearest release that has a suited build on each platform, and one of the lock's Pythons.

    `installs` are those of the platforms that have the GPU. Failing such a Python, any will do.
    """
    own = max((each.release for platform in unsuited for each in installs[platform]), key=Version)
    known = {build.torch for platform in installs for build in listed_builds(platform)}
    known.update(*map(pypi_builds, installs))
    for any_python in (False, True):
        for torch in nearest_first(known, own):
            moved = {p for p in installs if any(each.release != torch for each in installs[p])}
            offers = {
                platform: next(_offers(installs[platform], torch, gpus, any_python), None)
                for platform in installs
                if platform in unsuited or platform in moved
            }
            found = {platform: offer for platform, offer in offers.items() if offer}
            if found == offers and (chosen := Replacement(torch, found, bool(moved))).pythons:
                return chosen
    return None


def _offers(
    installs: Sequence[Install], torch: str, gpus: Gpus, any_python: bool
) -> Iterator[Offer]:
    newest = installs[-1]
    platform, index = newest.target.platform, newest.own_index(newest.torch)
    companions = [package.name for package in newest.companions]
    wanted = [install.target.python for install in reversed(installs)]
    build = pypi_build(torch, platform)
    if build and not index and Version(torch) >= _LOCKED_WHOLE_FROM:
        variant, pythons = variant_named(build.variant), pythons_in(build.pythons)
        cuda = known_build(torch, variant.cuda, platform) if variant.cuda else None
        has_companions = all(companion_version(name, torch) for name in companions)
        if (
            cuda
            and gpus.suit(cuda)
            and has_companions
            and (any_python or set(wanted) & set(pythons))
        ):
            label = f"{variant.label} from PyPI"
            yield Offer("", pythons, label, tuple(filter(None, [cuda.caveat])))
    # A lock that uses a mirror of the PyTorch index keeps to it.
    mirror = re.fullmatch(rf"(.+?)(?:/nightly|/test)?/(?:{VARIANT})", index)
    for python in [None] if any_python else wanted:
        for listed in suited_builds(platform, python, gpus, companions, only=torch):
            yield Offer(
                f"{mirror[1] if mirror else PYTORCH_INDEX}/{listed.variant}",
                listed.pythons,
                f"{listed.variant.label} from the PyTorch index",
                (*listed.caveats, *listed.companion_caveats(companions)),
            )
