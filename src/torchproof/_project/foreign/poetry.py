"""poetry.lock. Poetry 2 gives each package its marker; before it, only the edges have them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from torchproof._model.wheels import DistFile
from torchproof._project.foreign.lock import MAIN, ForeignLock, Need, Package, set_key
from torchproof._project.foreign.source import Source, commit_address, with_subdirectory
from torchproof._project.ranges import from_poetry
from torchproof._project.requirement import both
from torchproof._system.redact import learn

_NO_PROJECT = (
    "a lock from before Poetry 2 doesn't say what the project asks for, and no pyproject.toml is "
    "beside it: each package that nothing else needs is taken to be asked for on every system"
)


class _File(Struct):
    file: str
    hash: str = ""


class _Origin(Struct):
    type: Literal["legacy", "", "git", "directory", "file", "url"]  # the first two are indexes
    url: str
    reference: str = ""  # a source's name, or the revision that was asked for
    resolved_reference: str = ""
    subdirectory: str = ""


class _Edge(Struct):
    version: str = "*"
    markers: str = ""
    optional: bool = False
    extras: tuple[str, ...] = ()
    # Only in pyproject.toml:
    platform: str = ""
    source: str = ""


_Edges = dict[str, str | _Edge | list[_Edge]]


class _Entry(Struct):
    name: str
    version: str
    optional: bool = False
    develop: bool = False
    groups: list[str] | None = None
    markers: str | dict[str, str] = ""  # by group, where they differ
    files: list[_File] = []
    source: _Origin | None = None
    dependencies: _Edges = {}
    extras: dict[str, list[str]] = {}


class _Metadata(Struct, rename="kebab"):
    content_hash: str
    python_versions: str = "*"
    lock_version: str = "1.0"
    files: dict[str, list[_File]] = {}  # where format 1 keeps them


class _Lock(Struct):
    metadata: _Metadata
    package: list[_Entry] = []
    extras: dict[str, list[str]] = {}


class _Group(Struct):
    optional: bool = False
    dependencies: _Edges = {}


class _Settings(Struct, rename="kebab"):
    dependencies: _Edges = {}
    dev_dependencies: _Edges = {}
    group: dict[str, _Group] = {}


class _Tools(Struct):
    poetry: _Settings | None = None


class _Project(Struct):
    tool: _Tools | None = None


def read_poetry_lock(source: Source) -> ForeignLock:
    if "metadata" not in source.table:
        raise source.error("its closing [metadata] table is missing, so the file may be cut off")
    content = source.read(_Lock)
    source.check_format(content.metadata.lock_version, ["1", "2"])
    settings = (source.read_project(_Project).tool or _Tools()).poetry or _Settings()
    entries = dict(zip(source.packages(content.package), content.package, strict=True))
    older_files = {canonicalize_name(name): files for name, files in content.metadata.files.items()}
    for package, entry in entries.items():
        own = [f for f in older_files.get(canonicalize_name(package.name), []) if _is_of(f, entry)]
        _locate(package, entry.source, entry.files or own)
        package.is_editable = entry.develop
    has_markers = all(entry.groups is not None for entry in content.package)
    sets = _marked(entries) if has_markers else _Graph(source, entries).sets(settings, content)
    for name in content.extras:
        sets.setdefault(set_key("extra", name), [])
    optional = {set_key("group", name) for name, group in settings.group.items() if group.optional}
    return ForeignLock(
        source.path,
        source.text,
        "poetry",
        source.pythons(from_poetry(content.metadata.python_versions)),
        list(entries),
        sets,
        frozenset(key for key in sets if key.startswith("group ")) - optional,
        notes=[] if has_markers or settings.dependencies else [_NO_PROJECT],
        project=source.project,
        is_before_poetry_2=not has_markers,
    )


def _is_of(file: _File, entry: _Entry) -> bool:
    return any(f"-{entry.version}{end}" in file.file for end in ("-", ".tar", ".zip"))


def _locate(package: Package, origin: _Origin | None, files: list[_File]) -> None:
    package.files = tuple(DistFile(f.file, "", f.hash.removeprefix("sha256:")) for f in files)
    if origin and origin.type in ("legacy", ""):
        package.index = learn(origin.url)
    elif origin and origin.type == "git":
        commit = origin.resolved_reference or origin.reference
        package.address = commit_address(
            learn(origin.url, index=False), commit, origin.subdirectory
        )
    elif origin:
        package.address = with_subdirectory(learn(origin.url, index=False), origin.subdirectory)


def _marked(entries: Mapping[Package, _Entry]) -> dict[str, list[Need]]:
    sets = defaultdict(list)
    for package, entry in entries.items():
        for group in entry.groups or ():
            given = entry.markers
            marker = given if isinstance(given, str) else given.get(group, "")
            sets[MAIN if group == "main" else set_key("group", group)].append(Need(package, marker))
    return dict(sets)


class _Graph:
    """The packages of a lock from before Poetry 2, joined by their dependencies."""

    def __init__(self, source: Source, entries: Mapping[Package, _Entry]) -> None:
        self._source, self._entries = source, entries
        self._named = defaultdict(list)
        for package in entries:
            self._named[package.name].append(package)
        for package, entry in entries.items():
            package.needs[MAIN] = list(self._needs(entry.dependencies))
            for extra, listed in entry.extras.items():
                needs = self._needs(entry.dependencies, {_name_in(each) for each in listed})
                package.needs[canonicalize_name(extra)] = list(needs)

    def sets(self, settings: _Settings, content: _Lock) -> dict[str, list[Need]]:
        sets = {}
        for name, listed in content.extras.items():
            names = {_name_in(each) for each in listed}
            unread: _Edges = {name: _Edge(optional=True) for name in names}
            sets[set_key("extra", name)] = list(self._needs(settings.dependencies or unread, names))
        if not settings.dependencies:
            return sets | {MAIN: [Need(package) for package in self._unneeded()]}
        sets[MAIN] = list(self._needs(settings.dependencies))
        groups = [(name, group.dependencies) for name, group in settings.group.items()]
        for name, edges in [*groups, ("dev", settings.dev_dependencies)]:
            if edges:
                sets.setdefault(set_key("group", name), []).extend(self._needs(edges))
        return sets

    def _needs(self, edges: _Edges, optional: set[str] | None = None) -> Iterator[Need]:
        """Those that aren't optional, or else those of these names."""
        for name, given in edges.items():
            listed = [_Edge(given)] if isinstance(given, str) else given
            for edge in listed if isinstance(listed, list) else [listed]:
                if edge.optional if optional is None else canonicalize_name(name) not in optional:
                    continue
                system = edge.platform and f'sys_platform == "{edge.platform}"'
                # An extra's own marker is decided by who asks for it, and not by the project.
                marker = both(
                    edge.markers if optional is None else _any_extra(edge.markers), system
                )
                extras = tuple(map(canonicalize_name, edge.extras))
                yield from (Need(package, marker, extras) for package in self._meant(name, edge))

    def _meant(self, name: str, edge: _Edge) -> list[Package]:
        rivals = self._named[canonicalize_name(name)]
        if len(rivals) < 2:
            return rivals
        try:
            allowed = SpecifierSet(from_poetry(edge.version))
        except InvalidSpecifier:
            raise self._source.error(f"{edge.version!r} is no range of {name}") from None
        rivals = [each for each in rivals if allowed.contains(each.version, prereleases=True)]
        origins = {each: self._entries[each].source for each in rivals}
        named = [
            each for each, its in origins.items() if ((its and its.reference) or "") == edge.source
        ]
        return named or rivals

    def _unneeded(self) -> list[Package]:
        """Packages from which all the others are reached."""
        left = [package for package, entry in self._entries.items() if not entry.optional]
        roots: list[Package] = []
        while left:
            needs = [need for package in left for each in package.needs.values() for need in each]
            needed = {need.package for need in needs}
            # In a cycle, as of torch 2.0 and triton, the one that is needed everywhere comes first.
            sometimes = {need.package for need in needs if need.marker}
            reached = [package for package in left if package not in needed] or [
                max(left, key=lambda p: (p not in sometimes, len(p.needs[MAIN])))
            ]
            roots += reached
            for package in reached:
                found = {need.package for each in package.needs.values() for need in each}
                reached += found.difference(reached)
            left = [package for package in left if package not in reached]
        return roots


def _name_in(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement)[0])


def _any_extra(marker: str) -> str:
    return re.sub(r"""\bextra\s*==\s*["'][^"']*["']""", 'os_name != "none"', marker)
