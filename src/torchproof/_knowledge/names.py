"""Says what a package is called on PyPI and by conda, and whether a lock of wheels can hold it."""

from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

import msgspec
from packaging.utils import canonicalize_name

from torchproof._model.lock import Lock
from torchproof._model.platform import Os
from torchproof._system.files import read_data


class DropRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    where: Literal["conda", "export", "any"]
    reason: str
    names: tuple[str, ...]
    but: tuple[str, ...] = ()
    os: tuple[Os, ...] = ()
    needed: bool = False


class Names(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    plumbing: frozenset[str]
    cuda: tuple[str, ...]
    torch: dict[str, str]
    conda_forge: dict[str, list[str]]
    other_channels: dict[str, str]
    metapackages: dict[str, str]
    mistaken: dict[str, str]
    backports: dict[str, str]
    dropped: tuple[DropRule, ...]


@cache
def names() -> Names:
    return read_data(__package__, "names.toml", Names)


def listed_projects(conda_name: str) -> list[str]:
    """The PyPI projects that the table gives for a conda package, the likeliest first."""
    return _projects_by_conda_name().get(canonicalize_name(conda_name), [])


def pypi_names(conda_name: str) -> list[str]:
    return listed_projects(conda_name) or [canonicalize_name(conda_name)]


def versions_in(lock: Lock) -> dict[str, str]:
    """By the names that PyPI and Python know, in a conda lock too."""
    of_conda = {pypi_names(pin.name)[0]: pin.version for pin in lock.conda_pins}
    of_pip = {pin.name: pin.version for pin in lock.pins}
    return of_conda | of_pip | {source.name: source.version for source in lock.sources}


def conda_names(project: str) -> list[str]:
    """The names that conda-forge may know a PyPI project by."""
    name = canonicalize_name(project)
    spellings = [project.lower(), name, name.replace("-", "_"), name.replace("-", ".")]
    guessed = [found for found in dict.fromkeys(spellings) if name in pypi_names(found)]
    return names().conda_forge.get(name, guessed)


def name_on_conda_forge(conda_name: str) -> str:
    # For a package of any channel.
    project = names().other_channels.get(canonicalize_name(conda_name))
    return conda_names(project)[0] if project else conda_name


def drop_rule(name: str, os: Os, *, conda: bool, exported: bool) -> DropRule | None:
    """Why this package has no place in a lock of wheels for that system, if it has none."""
    applies = {"any": True, "conda": conda, "export": exported}
    for rule in names().dropped:
        fits = applies[rule.where] and os not in rule.os
        if fits and _matches(name, rule.names) and not _matches(name, rule.but):
            return rule
    return None


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


@cache
def _projects_by_conda_name() -> dict[str, list[str]]:
    found = {name: [project] for name, project in names().other_channels.items()}
    for project, packages in names().conda_forge.items():
        for package in packages:
            found.setdefault(canonicalize_name(package), []).append(project)
    return found
