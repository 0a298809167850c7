"""What is known about package names. The facts are in names.toml."""

from fnmatch import fnmatchcase
from functools import cache
from importlib.resources import files
from typing import Literal

import msgspec

from torchproof._model.platform import Os


class DropRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    where: Literal["conda", "export", "any"]
    reason: str
    names: tuple[str, ...]
    but: tuple[str, ...] = ()
    os: tuple[Os, ...] = ()
    needed: bool = False


class Names(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    plumbing: frozenset[str]
    cuda: tuple[str, ...]
    torch: dict[str, str]
    conda: dict[str, str]
    mistaken: dict[str, str]
    backports: dict[str, str]
    dropped: tuple[DropRule, ...]


@cache
def names() -> Names:
    data = files(__package__).joinpath("names.toml").read_bytes()
    return msgspec.toml.decode(data, type=Names)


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
