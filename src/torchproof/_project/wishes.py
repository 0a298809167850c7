"""The Python, torch, CUDA and source that the files ask for on one target."""

import re
from collections.abc import Iterator
from typing import TypeVar

from msgspec import Struct
from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchproof._errors import InputError
from torchproof._knowledge.companions import paired_packages
from torchproof._knowledge.names import names
from torchproof._model.variant import (
    CPU,
    VARIANT,
    Variant,
    names_probed_variant,
    variant_named,
    variant_of_cuda,
)
from torchproof._model.wheels import Target
from torchproof._project.entries import CondaSpec, Line, Project, Unlockable, Want
from torchproof._project.ranges import anchor, exact_version, from_conda, without_local_tags

Marked = TypeVar("Marked", Want, CondaSpec, Unlockable)


class Stated(Struct, frozen=True):
    line: Line
    value: str


class Wishes(Struct, frozen=True):
    pythons: tuple[Stated, ...]  # specifiers, all of which hold
    python_seen: str  # that the environment's wheels or builds were for
    torches: tuple[Stated, ...]  # specifiers with no local tag, all of which hold
    superseded: tuple[Line, ...]  # lines for torch that a later installer replaces
    variant: Stated | None
    pytorch_index: Line | None  # the line that calls for it

    @property
    def torch(self) -> str:
        return str(SpecifierSet(",".join(said.value for said in self.torches)))

    @property
    def accelerator(self) -> Variant | None:
        return variant_named(self.variant.value) if self.variant else None

    @property
    def pinned_python(self) -> Version | None:
        pins = (anchor(said.value) for said in self.pythons if "==" in said.value)
        return next((pin for pin in pins if pin and pin.release != (3,)), None)

    def allows_python(self, python: str) -> bool:
        return all(allows_minor(said.value, python) for said in self.pythons)


def applies(marker: str, line: Line, target: Target) -> bool:
    try:
        return not marker or Marker(marker).evaluate({**target.markers, "extra": ""})
    except (UndefinedComparison, UndefinedEnvironmentName, InvalidVersion, KeyError) as error:
        cause, remedy = f"its marker can't be decided: {error}", "Correct the marker."
        raise InputError(cause, where=line, remedy=remedy) from None


def applying(entries: list[Marked], target: Target) -> list[Marked]:
    return [entry for entry in entries if applies(entry.marker, entry.line, target)]


def allows_minor(specifier: str, python: str) -> bool:
    """Whether some patch of this Python fits: a cell is for a minor version."""
    patches = {0, 99, *map(int, re.findall(rf"{re.escape(python)}\.(\d+)", specifier))}
    return any(f"{python}.{patch}" in SpecifierSet(specifier) for patch in patches)


def wishes_of(project: Project, target: Target) -> Wishes:
    wants, conda = applying(project.wants, target), applying(project.conda, target)
    torches, superseded = _torches(wants, conda)
    indexes = [
        hint
        for hint in project.indexes
        if hint.kind == "pytorch" and applies(hint.marker, hint.line, target)
    ]
    # With several indexes pip takes the highest local tag, so a CUDA build before a CPU one.
    named = (Stated(h.line, h.variant) for h in indexes if h.variant)
    by_index = sorted(named, key=lambda s: s.value if names_probed_variant(s.value) else "")[::-1]
    tags = list(_local_tags(wants))
    variant = next(iter([*tags, *by_index, *_conda_variants(wants, conda)]), None)
    calling = [said.line for said in [*tags, *by_index]] + [hint.line for hint in indexes]
    builds = (re.match(r"(?:\w+_)?py(3)\.?(\d+)", spec.build) for spec in conda)
    seen = [want.python for want in wants] + [f"3.{found[2]}" for found in builds if found]
    return Wishes(
        tuple(_pythons(project, wants, conda)),
        max(sorted(filter(None, set(seen))), key=seen.count, default=""),
        torches,
        superseded,
        variant,
        next(iter(calling), None),
    )


def _pythons(project: Project, wants: list[Want], conda: list[CondaSpec]) -> Iterator[Stated]:
    yield from (Stated(hint.line, hint.specifier) for hint in project.pythons)
    yield from (Stated(want.line, want.specifier) for want in wants if want.name == "python")
    for spec in conda:
        if spec.name == "python":
            yield Stated(spec.line, from_conda(spec.version) or "")


def _torches(
    wants: list[Want], conda: list[CondaSpec]
) -> tuple[tuple[Stated, ...], tuple[Line, ...]]:
    """What the files say of torch. pip installs after conda, so its pin is the one that stayed."""
    own = [want for want in wants if names().mistaken.get(want.name, want.name) == "torch"]
    said = {
        role: [Stated(w.line, without_local_tags(w.specifier)) for w in own if w.role == role]
        for role in ("override", "require", "constrain")
    }
    specs = [spec for spec in conda if spec.name in names().torch]
    stable, nightly = (
        [Stated(s.line, from_conda(s.version) or "") for s in specs if ("night" in s.name) == night]
        for night in (False, True)
    )
    ranked = [said["override"], said["require"], stable, nightly]
    pinned = next((g for g in ranked if any(exact_version(s.value) for s in g)), None)
    winners = said["override"] or pinned or [entry for group in ranked for entry in group]
    losers = [entry.line for group in ranked for entry in group if entry not in winners]
    ranges = [s for s in said["require"] if s.line in losers and not said["override"]]
    losers = [line for line in losers if line not in (entry.line for entry in ranges)]
    return (*winners, *ranges, *said["constrain"]), tuple(losers)


def _local_tags(wants: list[Want]) -> Iterator[Stated]:
    for name in ("torch", *sorted(paired_packages())):
        for want in wants:
            if want.name == name and (found := re.search(rf"\+({VARIANT})", want.specifier)):
                yield Stated(want.line, found[1])  # also the start of a tag, as in +cu118.post1


def _conda_variants(wants: list[Want], conda: list[CondaSpec]) -> Iterator[Stated]:
    for spec in conda:
        found = re.search(r"cuda(\d+\.\d)|cuda(\d+)(\d)(?!\d)|cpu", spec.build)
        if spec.name in names().torch and found:
            cuda = ".".join(filter(None, found.groups()))
            yield Stated(spec.line, str(variant_of_cuda(cuda) if cuda else CPU))
        elif spec.name == "cpuonly" or names().torch.get(spec.name) == "cpu":
            yield Stated(spec.line, str(CPU))
        elif found := re.fullmatch(r"cuda(\d{2,3})", spec.name):
            yield Stated(spec.line, f"cu{found[1]}")
    versions = [(canonicalize_name(spec.name), spec.line, spec.version) for spec in conda]
    versions += [(canonicalize_name(want.name), want.line, want.specifier) for want in wants]
    for name in names().cuda:
        for _, line, version in (entry for entry in versions if entry[0] == name):
            if found := re.match(r"[=~]*(\d+\.\d+)", version):
                yield Stated(line, str(variant_of_cuda(str(Version(found[1])))))
