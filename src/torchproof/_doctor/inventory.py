"""The packages of an environment, from pip's and conda's own records, and the files each owns."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Literal

import msgspec
from packaging.direct_url import DirectUrl, DirectUrlValidationError
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from torchproof._index.settings import local_path

_BINARY = re.compile(r"(?i)\.(so(\.\d+)*|dll|pyd|dylib)$")
_METADATA = (".dist-info", ".egg-info", "EGG-INFO")
_ODD_RECORD = (OSError, ValueError, KeyError, csv.Error)


@dataclass(frozen=True, eq=False)
class Package:
    name: str
    version: str
    manager: Literal["pip", "conda"]
    record: Path
    requires: tuple[str, ...] = ()
    binaries: Mapping[Path, int | None] = field(default_factory=dict)  # with the size recorded
    channel: str = ""
    source: Path | None = None  # the project that it was built from, where that is recorded
    editable: bool = False

    def __str__(self) -> str:
        return f"{self.name} {self.version}" + (" (conda)" if self.manager == "conda" else "")

    def holds(self, path: Path) -> bool:
        """Whether the file is there, and of the size that this package wrote."""
        return path.is_file() and self.binaries[path] in (None, path.stat().st_size)


@dataclass(frozen=True)
class Need:
    """A requirement, and what is installed under its name."""

    name: str
    spec: str  # as its manager takes it
    wanted_by: Package
    installed: Package | None


class _CondaRecord(msgspec.Struct):
    name: str
    version: str
    channel: str | None = None
    depends: tuple[str, ...] = ()
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inventory:
    packages: Sequence[Package]  # pip's in the order of sys.path, then conda's
    markers: Mapping[str, str] = field(default_factory=dict)

    def named(self, *names: str) -> list[Package]:
        return [package for package in self.packages if package.name in names]

    def owners(self, path: Path) -> list[Package]:
        return self._owners.get(path) or self._owners.get(path.resolve(), [])

    def requirements(self, package: Package, extras: Iterable[str] = ()) -> list[Requirement]:
        """Those of a wheel that apply to this interpreter."""
        found = []
        for text in package.requires if package.manager == "pip" else ():
            with contextlib.suppress(InvalidRequirement, ValueError, KeyError):
                requirement = Requirement(text)
                contexts = ({**self.markers, "extra": extra} for extra in ("", *extras))
                if not requirement.marker or any(map(requirement.marker.evaluate, contexts)):
                    found.append(requirement)
        return found

    def needs(self, package: Package) -> list[Need]:
        """Everything that a package requires, directly or not, nearest first."""
        found: dict[str, Need] = {}
        waiting: list[tuple[Package, Iterable[str]]] = [(package, ())]
        for parent, extras in waiting:
            for name, spec, more in self._direct(parent, extras):
                if name not in found:
                    ranked = sorted(self.named(name), key=lambda p: p.manager != parent.manager)
                    found[name] = Need(name, spec, parent, ranked[0] if ranked else None)
                    waiting += [(installed, more) for installed in ranked[:1]]
        return list(found.values())

    def _direct(
        self, package: Package, extras: Iterable[str]
    ) -> Iterator[tuple[str, str, Iterable[str]]]:
        if package.manager == "conda":
            real = (spec for spec in package.requires if not spec.startswith("__"))
            yield from ((canonicalize_name(spec.split()[0]), spec, ()) for spec in real)
        for each in self.requirements(package, extras):
            wanted = f"[{','.join(sorted(each.extras))}]" if each.extras else ""
            yield canonicalize_name(each.name), f"{each.name}{wanted}{each.specifier}", each.extras

    @cached_property
    def _owners(self) -> dict[Path, list[Package]]:
        owners: dict[Path, list[Package]] = {}
        for package in self.packages:
            for path in package.binaries:
                owners.setdefault(path, []).append(package)
        return owners


def read_inventory(
    prefixes: Iterable[Path], sites: Iterable[Path], markers: Mapping[str, str]
) -> Inventory:
    # A record that can't be read is left out: it must not hide the rest.
    conda, wheels = [], []
    conda_metadata: set[Path] = set()
    for prefix in dict.fromkeys(prefix.resolve() for prefix in prefixes):
        for path in _listing(prefix / "conda-meta", ".json"):
            with contextlib.suppress(*_ODD_RECORD, msgspec.DecodeError):
                record = msgspec.json.decode(path.read_bytes(), type=_CondaRecord)
                conda.append(_conda_package(record, path))
                for file in filter(lambda file: "-info" in file, record.files):
                    conda_metadata |= {prefix / file, (prefix / file).parent}
    for site in dict.fromkeys(site.resolve() for site in sites):
        for path in _listing(site, *_METADATA):
            with contextlib.suppress(*_ODD_RECORD):
                distribution = PathDistribution(path)
                installer = (distribution.read_text("INSTALLER") or "").strip()
                if not (conda and installer == "conda") and path not in conda_metadata:
                    wheels.append(_wheel_package(distribution, path))
    return Inventory([*wheels, *conda], markers)


def package_that_brought(path: Path) -> Package | None:
    """The owner of a file from outside the environment, where the folders above it keep records."""
    for folder in path.parents[:5]:
        if owners := read_inventory([folder], [folder], {}).owners(path):
            return owners[0]
    return None


def _listing(folder: Path, *endings: str) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name.endswith(endings)]
    except OSError:
        return []


def _conda_package(record: _CondaRecord, path: Path) -> Package:
    # The channel may be a URL with a token in it; only its name is kept.
    parts = (record.channel or "").rstrip("/").split("/")
    parts = [part for part in parts if not re.fullmatch(r"noarch|(linux|win|osx)-\w+", part)]
    return Package(
        canonicalize_name(record.name),
        record.version,
        "conda",
        path,
        record.depends,
        {path.parents[1] / file: None for file in record.files if _BINARY.search(file)},
        channel="defaults" if "pkgs" in parts[-2:-1] else "".join(parts[-1:]),
    )


def _wheel_package(distribution: PathDistribution, path: Path) -> Package:
    metadata = distribution.metadata
    if "Name" not in metadata or "Version" not in metadata:
        raise ValueError(path)
    source, editable = _project_of(distribution)
    rows = list(csv.reader((distribution.read_text("RECORD") or "").splitlines()))
    binaries = {
        Path(os.path.normpath(path.parent / row[0])): int(row[-1]) if row[-1].isdigit() else None
        for row in rows
        if row and _BINARY.search(row[0])
    }
    # Eggs and editable installs don't list their compiled files.
    roots = [source, source / "src"] if source and editable else [] if rows else [path.parent]
    for top in filter(str.isidentifier, (distribution.read_text("top_level.txt") or "").split()):
        for root in roots:
            files = (*root.glob(f"{top}.*"), *(root / top).rglob("*"))
            binaries |= {file: None for file in files if _BINARY.search(file.name)}
    name, requires = canonicalize_name(metadata["Name"]), tuple(distribution.requires or ())
    return Package(
        name, metadata["Version"], "pip", path, requires, binaries, source=source, editable=editable
    )


def _project_of(distribution: PathDistribution) -> tuple[Path | None, bool]:
    """The folder that it was built from, where that is recorded, and whether it is editable."""
    with contextlib.suppress(ValueError, DirectUrlValidationError):
        origin = DirectUrl.from_dict(json.loads(distribution.read_text("direct_url.json") or "{}"))
        if origin.dir_info and (folder := local_path(origin.url)):
            return folder, bool(origin.dir_info.editable)
    return None, False
