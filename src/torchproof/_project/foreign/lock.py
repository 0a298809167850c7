"""Another tool's lock, and which of its packages install on one target."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from msgspec import Struct
from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from torchproof._errors import InputError
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._model.wheels import DistFile, Target
from torchproof._project.wishes import allows_minor

Tool = Literal["uv", "poetry", "pylock"]
# The extras and groups that are asked for, each as "extra gpu" or "group dev".
Choice = frozenset[str]

MAIN = ""  # stands for the project's own requirements, among its extras and groups
PYTHONS = tuple(f"3.{minor}" for minor in range(6, 21))
RELOCK = "Make the lock again with the tool that wrote it."

# In a lock, `extra` is a set. uv also names the package, after the length of its name.
_EXTRA = re.compile(r"""\bextra\s*([=!]=)\s*["']([^"']*)["']""")
_UV_SET = re.compile(r"(extra|group)-(\d+)-(.+)")


@dataclass(eq=False)
class Package:
    name: str  # canonical
    version: str  # empty for a folder whose version is computed
    line: int
    files: tuple[DistFile, ...] = ()  # Poetry records no addresses
    index: str = ""  # where the lock names one
    address: str = ""  # of a repository, folder or single file, as pip takes it
    needs: dict[str, list["Need"]] = field(default_factory=dict)  # by extra, and under MAIN
    is_editable: bool = False
    is_installed: bool = True  # False for a folder that only has requirements

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()

    def installs_on(self, target: Target) -> bool:
        wheels_only = self.files and all(file.is_wheel for file in self.files)
        return not wheels_only or bool(target.wheels(self.files))


class Need(Struct, frozen=True):
    package: Package
    marker: str = ""
    extras: tuple[str, ...] = ()


@dataclass
class ForeignLock:
    path: Path
    text: str
    tool: Tool
    requires_python: str
    packages: list[Package]
    sets: dict[str, list[Need]]  # what MAIN and each extra and group ask for
    defaults: Choice = frozenset()  # what its tool installs unasked
    conflicts: list[Choice] = field(default_factory=list)  # at most one of each installs
    environments: tuple[str, ...] = ()  # markers, one of which holds wherever it may be used
    notes: list[str] = field(default_factory=list)  # what had to be assumed
    project: Mapping[str, object] = field(default_factory=dict)  # the pyproject.toml beside it
    is_before_poetry_2: bool = False
    overridden: frozenset[str] = frozenset()  # no requirement of these has any effect

    @property
    def options(self) -> list[str]:
        """The extras and groups that install only on request."""
        return sorted(self.sets.keys() - self.defaults - {MAIN})

    def choice_with(self, *options: str) -> Choice:
        rivals = {key for keys in self.conflicts if keys & set(options) for key in keys}
        return self.defaults - rivals | set(options)

    @cached_property
    def targets(self) -> list[Target]:
        """Those that it is for, oldest Python first."""
        pythons = [python for python in PYTHONS if allows_minor(self.requires_python, python)]
        return [
            target
            for target in (Target(python, each) for python in pythons for each in CONDA_SUBDIRS)
            if any(self._holds(each, target, self.defaults) for each in self.environments or [""])
        ]

    def installed(self, target: Target, choice: Choice) -> dict[str, list[Package]]:
        """By name. A name has several packages only where the lock doesn't settle which it is."""
        queue = [need for key in (MAIN, *sorted(choice)) for need in self.sets.get(key, ())]
        followed = set()
        found: dict[str, list[Package]] = defaultdict(list)
        for need in queue:
            if not self._holds(need.marker, target, choice, need.package.line):
                continue
            for extra in {MAIN, *need.extras}:
                if (need.package, extra) not in followed:
                    followed.add((need.package, extra))
                    queue += need.package.needs.get(extra, ())
            if need.package.is_installed and need.package not in found[need.package.name]:
                found[need.package.name].append(need.package)
        return {name: _settled(found[name], target) for name in sorted(found)}

    def _holds(self, marker: str, target: Target, choice: Choice, line: int = 1) -> bool:
        try:
            return not marker or _evaluate(marker, target, choice)
        except (
            InvalidMarker,
            InvalidVersion,
            UndefinedComparison,
            UndefinedEnvironmentName,
            KeyError,
        ):
            cause = f"the marker {marker[:80]!r} can't be decided"
            raise InputError(cause, where=f"{self.path}:{line}", remedy=RELOCK) from None


def set_key(kind: str, name: str) -> str:
    return f"{kind} {canonicalize_name(name)}"


def either(markers: Iterable[str]) -> str:
    return " or ".join(f"({marker})" for marker in markers)


def _settled(rivals: list[Package], target: Target) -> list[Package]:
    if len(rivals) == 1:
        return rivals
    return [package for package in rivals if package.installs_on(target)] or rivals[:1]


@cache
def _evaluate(marker: str, target: Target, choice: Choice) -> bool:
    def decided(found: re.Match[str]) -> str:
        key = set_key("extra", found[2])
        if uv := _UV_SET.fullmatch(found[2]):
            key = set_key(uv[1], uv[3][int(uv[2]) + 1 :])
        return f"os_name {'!=' if (key in choice) == (found[1] == '==') else '=='} 'none'"

    sets = {
        variable: {key.partition(" ")[2] for key in choice if key.startswith(kind)}
        for variable, kind in (("extras", "extra "), ("dependency_groups", "group "))
    }
    return _parsed(_EXTRA.sub(decided, marker)).evaluate({**target.markers, **sets}, "lock_file")


@cache
def _parsed(marker: str) -> Marker:
    return Marker(marker)
