"""The torchvision and torchaudio that go with each torch. The pairs are in companions.toml."""

from functools import cache
from importlib.resources import files

import msgspec
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version


def companion_version(package: str, torch: str) -> str | None:
    """The release of `package` made for this torch, or None where none is recorded."""
    pairs = _pairs().get(canonicalize_name(package), {})
    return next((paired for known, paired in pairs.items() if _same(known, torch)), None)


def torch_versions_for(package: str, version: str) -> tuple[str, ...]:
    """The torch releases that this release of `package` is recorded for, oldest first."""
    pairs = _pairs().get(canonicalize_name(package), {})
    return tuple(torch for torch, paired in pairs.items() if _same(paired, version))


def _same(known: str, given: str) -> bool:
    """A local tag or a `.post2` names another build of the same release."""
    try:
        version = Version(given)
    except InvalidVersion:
        return False
    return not version.is_prerelease and Version(version.base_version) == Version(known)


@cache
def _pairs() -> dict[str, dict[str, str]]:
    data = files(__package__).joinpath("companions.toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, dict[str, str]])
