"""Says which packages are tied to torch, and which of their releases goes with each torch."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import cache

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchproof._model.variant import Variant
from torchproof._system.files import read_data

TORCH_NAMES = ("torch", "pytorch")  # to pip, and to conda


class Companions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    on_pytorch_index: frozenset[str]
    parts_of_torch: tuple[str, ...]
    not_parts_of_torch: frozenset[str]
    needs_conda_build: frozenset[str]
    stable_from: dict[str, str]
    variants_from: dict[str, str]
    any_cuda_minor_from: dict[str, str]
    pairs: dict[str, dict[str, str]]


def paired_packages() -> Collection[str]:
    """Those of which each torch release has one matching release."""
    return companions().pairs.keys()


def is_part_of_torch(package: str) -> bool:
    matches = any(fnmatchcase(package, pattern) for pattern in companions().parts_of_torch)
    return matches and package not in companions().not_parts_of_torch


def companion_version(package: str, torch: str) -> str | None:
    """The release of `package` made for this torch, or None where none is recorded."""
    pairs = companions().pairs.get(canonicalize_name(package), {})
    return next((paired for known, paired in pairs.items() if _same(known, torch)), None)


def torch_versions_for(package: str, version: str) -> tuple[str, ...]:
    """The torch releases that this release of `package` is recorded for, oldest first."""
    pairs = companions().pairs.get(canonicalize_name(package), {})
    return tuple(torch for torch, paired in pairs.items() if _same(paired, version))


def is_stable(package: str, version: str) -> bool:
    """Whether this release of a paired package works with more than one torch."""
    return Version(version) >= Version(companions().stable_from[package])


def made_for_another(package: str, version: str, torch: str) -> str | None:
    """The torch that this release of `package` was made for, if it can't work with `torch`."""
    own, made_for = Version(torch), torch_versions_for(package, version)
    if not made_for or any(Version(known).release[:2] == own.release[:2] for known in made_for):
        return None
    stable = companions().stable_from[package]
    oldest = Version(torch_versions_for(package, stable)[0])
    return None if is_stable(package, version) and own >= oldest else made_for[0]


def variants_agree(package: str, version: str, own: Variant, torchs: Variant) -> bool:
    """Whether this variant of a paired package works in full beside that variant of torch."""
    release, rules = Version(version), companions()
    if own == torchs or release < Version(rules.variants_from[package]):
        return True
    if not own.cuda or not torchs.cuda or release < Version(rules.any_cuda_minor_from[package]):
        return False
    return Version(own.cuda).major == Version(torchs.cuda).major


def _same(known: str, given: str) -> bool:
    """Whether both name one release. A local tag or a `.post2` is only another build of it."""
    try:
        version = Version(given)
    except InvalidVersion:
        return False
    return not version.is_prerelease and Version(version.base_version) == Version(known)


@cache
def companions() -> Companions:
    return read_data(__package__, "companions.toml", Companions)
