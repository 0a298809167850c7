"""uv.lock: a graph from the project's own packages, whose edges hold the markers."""

from collections import defaultdict
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from packaging.utils import canonicalize_name

from torchproof._project.foreign.lock import MAIN, ForeignLock, Need, Package, either, set_key
from torchproof._project.foreign.source import Source, commit_address, with_subdirectory
from torchproof._project.requirement import both
from torchproof._system.redact import learn


class _Origin(Struct, frozen=True):
    registry: str = ""
    git: str = ""
    url: str = ""
    subdirectory: str = ""
    path: str = ""
    directory: str = ""
    editable: str = ""
    virtual: str = ""  # a folder that is not itself installed


class _Edge(Struct):
    name: str
    version: str = ""  # given, like the source, only where the name has several packages
    source: _Origin | None = None
    marker: str = ""
    extra: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()  # as the manifest spells it


class _File(Struct):
    url: str = ""
    path: str = ""
    filename: str = ""
    hash: str = ""


class _Entry(Struct, rename="kebab"):
    name: str
    source: _Origin
    version: str = ""
    resolution_markers: list[str] = []
    dependencies: list[_Edge] = []
    optional_dependencies: dict[str, list[_Edge]] = {}
    dev_dependencies: dict[str, list[_Edge]] = {}
    sdist: _File | None = None
    wheels: list[_File] = []


class _Manifest(Struct, rename="kebab"):
    members: list[str] = []
    requirements: list[_Edge] = []  # of a script
    dependency_groups: dict[str, list[_Edge]] = {}  # of a workspace that is no package
    overrides: list[dict[str, object]] = []


class _Lock(Struct, rename="kebab"):
    requires_python: str
    package: list[_Entry] = []
    manifest: _Manifest | None = None
    supported_markers: tuple[str, ...] = ()
    conflicts: list[list[dict[str, str]]] = []


class _Settings(Struct, rename="kebab"):
    default_groups: str | tuple[str, ...] = ("dev",)


class _Tools(Struct):
    uv: _Settings | None = None


class _Project(Struct):
    tool: _Tools | None = None


def read_uv(source: Source) -> ForeignLock:
    source.check_format(source.table.get("version"), ["1"])
    content = source.read(_Lock)
    graph, manifest = _Graph(source, content.package), content.manifest or _Manifest()
    sets: dict[str, list[Need]] = defaultdict(list, {MAIN: graph.roots(manifest.requirements)})
    for name, edges in manifest.dependency_groups.items():
        sets[set_key("group", name)] += graph.roots(edges)
    for package, entry in graph.entries.items():
        if entry.name in manifest.members or "." in (entry.source.editable, entry.source.virtual):
            sets[MAIN].append(Need(package))
            for name in entry.optional_dependencies:
                sets[set_key("extra", name)].append(Need(package, extras=(name,)))
            for name, edges in entry.dev_dependencies.items():
                sets[set_key("group", name)] += graph.needs(edges, package.line)
    if not any(sets.values()):
        raise source.error("the project's own entry is missing, so the file may be cut off")
    conflicts = [
        frozenset(set_key(k, item[k]) for item in items for k in ("extra", "group") if k in item)
        for items in content.conflicts
    ]
    return ForeignLock(
        source.path,
        source.text,
        "uv",
        source.pythons(content.requires_python),
        list(graph.entries),
        dict(sets),
        _default_groups(source, [key for key in sets if key.startswith("group ")]),
        conflicts,
        content.supported_markers,
        project=source.project,
        overridden=frozenset(str(each.get("name")) for each in manifest.overrides),
    )


class _Graph:
    def __init__(self, source: Source, entries: list[_Entry]) -> None:
        self._source = source
        self.entries = dict(zip(source.packages(entries), entries, strict=True))
        self._named = defaultdict(list)
        for package in self.entries:
            self._named[package.name].append(package)
        for package, entry in self.entries.items():
            _locate(source, package, entry)
            edges = {MAIN: entry.dependencies, **entry.optional_dependencies}
            package.needs = {key: self.needs(each, package.line) for key, each in edges.items()}

    def needs(self, edges: list[_Edge], line: int) -> list[Need]:
        return [
            Need(package, edge.marker, edge.extra)
            for edge in edges
            for package in self._meant(edge, line)
        ]

    def roots(self, edges: list[_Edge]) -> list[Need]:
        """The manifest holds requirements as they were written, so each fits several packages."""
        return [
            Need(p, both(edge.marker, either(self.entries[p].resolution_markers)), edge.extras)
            for edge in edges
            for p in self._meant(edge)
        ]

    def _meant(self, edge: _Edge, line: int = 0) -> list[Package]:
        meant = [
            package
            for package in self._named[canonicalize_name(edge.name)]
            if edge.version in ("", self.entries[package].version)
            and edge.source in (None, self.entries[package].source)
        ]
        if not meant:
            needed = f"{edge.name} {edge.version}".strip()
            raise self._source.error(f"{needed[:80]} is needed, and has no entry", line)
        return meant


def _locate(source: Source, package: Package, entry: _Entry) -> None:
    origin = entry.source
    if origin == _Origin():
        raise source.error(f"the source of {package} is of no known kind", package.line)
    package.index = learn(origin.registry)
    if origin.git:  # the commit is the fragment, and what was asked for is in the query
        parts = urlsplit(learn(origin.git, index=False))
        folder = parse_qs(parts.query).get("subdirectory", [""])[0]
        repository = origin.git.partition("#")[0].partition("?")[0]
        package.address = commit_address(repository, parts.fragment, folder)
    else:
        direct = with_subdirectory(learn(origin.url, index=False), origin.subdirectory)
        package.address = direct or origin.path or origin.directory or origin.editable
    # A file's path starts at its index, where that is a folder.
    package.files = tuple(
        source.file(
            file.url or origin.url,
            origin.path or f"{origin.registry}/{file.path or file.filename}",
            file.hash,
        )
        for file in filter(None, [*entry.wheels, entry.sdist])
    )
    package.is_editable, package.is_installed = bool(origin.editable), not origin.virtual


def _default_groups(source: Source, groups: list[str]) -> frozenset[str]:
    tools = source.read_project(_Project).tool or _Tools()
    named = (tools.uv or _Settings()).default_groups
    keys = groups if named == "all" else [set_key("group", name) for name in named]
    return frozenset(keys).intersection(groups)
