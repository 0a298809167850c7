"""Says offline which build PyPI's wheel of a release is, and which libraries it requires.

The facts were read from the wheels themselves, by `tools/list_builds.py --pypi`.
"""

from email.parser import HeaderParser
from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._knowledge.companions import is_part_of_torch
from torchproof._model.platform import Platform
from torchproof._model.wheels import Target

PYPI_BUILDS = files(__package__).joinpath("pypi_builds.json")


class PypiBuild(Struct, frozen=True, omit_defaults=True):
    variant: str
    pythons: str  # as the listing spells them
    requires: tuple[str, ...] = ()  # its parts, such as NVIDIA's libraries


def pypi_build(torch: str, platform: Platform) -> PypiBuild | None:
    """None for a release that is newer than the facts, or has no wheel for the platform."""
    version = Version(torch)
    return None if version.is_prerelease else pypi_builds(platform).get(version.base_version)


def pypi_builds(platform: Platform) -> dict[str, PypiBuild]:
    return _facts().get(str(platform), {})


def required_parts(metadata: str, target: Target) -> tuple[str, ...]:
    """The parts of torch that a wheel's METADATA requires on this target, with no markers."""
    parts = []
    for text in HeaderParser().parsestr(metadata).get_all("Requires-Dist", []):
        need = Requirement(text)
        applies = not need.marker or need.marker.evaluate({**target.markers, "extra": ""})
        if applies and is_part_of_torch(canonicalize_name(need.name)):
            need.marker = None
            parts.append(str(need))
    return tuple(sorted(parts))


@cache
def _facts() -> dict[str, dict[str, PypiBuild]]:
    return msgspec.json.decode(PYPI_BUILDS.read_bytes(), type=dict[str, dict[str, PypiBuild]])
