"""pylock.toml (PEP 751): a flat list, in which each package has its marker.

packaging's own reader refuses a file without hashes, which uv writes for an index that has none.
"""

from msgspec import Struct
from msgspec.structs import replace

from torchproof._model.wheels import DistFile, file_version
from torchproof._project.foreign.lock import MAIN, ForeignLock, Need, Package, set_key
from torchproof._project.foreign.source import Source, with_subdirectory
from torchproof._system.redact import learn


class _Place(Struct, rename="kebab"):
    """A file, a folder or a repository."""

    name: str = ""
    url: str = ""
    path: str = ""
    subdirectory: str = ""
    hashes: dict[str, str] = {}
    editable: bool = False
    type: str = "git"
    commit_id: str = ""


class _Entry(Struct):
    name: str
    version: str = ""
    marker: str = ""
    index: str = ""
    vcs: _Place | None = None
    directory: _Place | None = None
    archive: _Place | None = None
    sdist: _Place | None = None
    wheels: list[_Place] = []


class _Lock(Struct, rename="kebab"):
    packages: list[_Entry]
    requires_python: str = ""
    environments: tuple[str, ...] = ()
    extras: list[str] = []
    dependency_groups: list[str] = []
    default_groups: list[str] = []


def read_pylock(source: Source) -> ForeignLock:
    source.check_format(source.table["lock-version"], ["1"])
    content = source.read(_Lock)
    needs = []
    for package, entry in zip(source.packages(content.packages), content.packages, strict=True):
        _locate(source, package, entry)
        needs.append(Need(package, entry.marker))
    defaults = frozenset(set_key("group", name) for name in content.default_groups)
    options = [set_key("extra", name) for name in content.extras]
    options += [set_key("group", name) for name in content.dependency_groups]
    return ForeignLock(
        source.path,
        source.text,
        "pylock",
        source.pythons(content.requires_python),
        [need.package for need in needs],
        {MAIN: needs} | {key: [] for key in options},
        defaults,
        environments=content.environments,
    )


def _locate(source: Source, package: Package, entry: _Entry) -> None:
    package.index = learn(entry.index)
    places = filter(None, [*entry.wheels, entry.sdist, entry.archive])
    package.files = tuple(_file(source, place) for place in places)
    if vcs := entry.vcs:
        repository = f"{vcs.type}+{source.file(vcs.url, vcs.path).url.removeprefix(f'{vcs.type}+')}"
        package.address = with_subdirectory(f"{repository}@{vcs.commit_id}", vcs.subdirectory)
    elif folder := entry.directory:
        package.address = "/".join(filter(None, [folder.path or ".", folder.subdirectory]))
        package.is_editable = folder.editable
    elif archive := entry.archive:
        package.address = with_subdirectory(archive.url or archive.path, archive.subdirectory)
    elif not package.files:
        cause = f"{package.name} has no file, folder or repository, so the file may be cut off"
        raise source.error(cause, package.line)
    versions = (file_version(file) for file in package.files)
    package.version = package.version or str(next(filter(None, versions), ""))


def _file(source: Source, place: _Place) -> DistFile:
    file = source.file(place.url, place.path, place.hashes.get("sha256", ""))
    return replace(file, filename=place.name or file.filename)
