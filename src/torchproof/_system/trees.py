"""Lists, digests and unpacks folders of source code."""

import contextlib
import hashlib
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from torchproof._errors import ToolError
from torchproof._system import disk, process

PACKAGE_FILES = ("pyproject.toml", "setup.py")  # pip installs a folder that has either
MOST_FILES = 50_000
LARGEST_SOURCE = 2**20  # a larger file is data

_BUILD_PRODUCTS = (".egg-info", ".eggs", disk.BYTECODE)


class DamagedArchiveError(ToolError):
    pass


def is_package(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in PACKAGE_FILES)


def own_files(folder: Path, without: Sequence[Path]) -> list[Path]:
    """The files below a folder that git doesn't ignore, less environments and build products."""
    paths = repository_files(folder, without)
    names = (path.relative_to(folder) for path in paths if path.is_relative_to(folder))
    # setuptools would link the objects that it finds in build/, whichever torch they were for.
    sources = (
        name
        for name in names
        if not any(part.endswith(_BUILD_PRODUCTS) for part in name.parts)
        and not any(map(name.as_posix().startswith, ("build/lib", "build/temp", "build/bdist")))
    )
    return [folder / name for name in sorted(sources) if not (folder / name).is_dir()]


def repository_files(folder: Path, without: Sequence[Path]) -> list[Path]:
    """Those of the whole repository that holds the folder; outside one, the folder's."""
    without = [path for path in without if not folder.is_relative_to(path)]
    paths = _tracked(folder) or _walked(folder, without)
    return [path for path in paths if not any(map(path.is_relative_to, without))]


def _tracked(folder: Path) -> list[Path]:
    """The whole repository's files, since the code may lie above the config."""
    with contextlib.suppress(ToolError):  # there is no git
        flags = ("-z", "--cached", "--others", "--exclude-standard")
        listed = process.run(["git", "ls-files", *flags, ":/"], cwd=folder, timeout=60)
        names = filter(None, listed.stdout.split("\0") if listed.ok else ())
        paths = [Path(os.path.normpath(folder / name)) for name in names]
        paths += [
            p for sub in paths if sub != folder and (sub / ".git").exists() for p in _tracked(sub)
        ]
        return paths if any(path.is_relative_to(folder) for path in paths) else []
    return []


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def _walked(root: Path, ours: Sequence[Path]) -> Iterator[Path]:
    def files() -> Iterator[Path]:
        for parent, folders, names in os.walk(root):
            visible = (n for n in sorted(folders) if n[0] != "." and Path(parent, n) not in ours)
            folders[:] = [] if is_environment(Path(parent)) else list(visible)
            yield from (Path(parent, name) for name in sorted(names))

    return islice(files(), MOST_FILES)


def state_of(folder: Path, files: Iterable[Path]) -> str:
    """A digest of the files, for this machine alone."""
    hasher = hashlib.sha256()
    for path in files:
        with contextlib.suppress(OSError):  # git lists a file that was deleted
            status = path.stat()
            is_source = status.st_size <= LARGEST_SOURCE and path.is_file()
            content = path.read_bytes() if is_source else b"%d" % status.st_mtime_ns
            hasher.update(b"%b\0%b\0" % (os.fsencode(os.path.relpath(path, folder)), content))
    return hasher.hexdigest()[:16]


def link(real: Path, name: Path) -> bool:
    """Whether a symbolic link could be made. On Windows most users can't."""
    with contextlib.suppress(OSError):
        name.symlink_to(real, real.is_dir())
        return True
    return False


def unpack(archive: Path, folder: Path) -> Path:
    """The archive's top folder. Links become files, and nothing lands outside `folder`."""
    try:
        for name, mode, content in _members(archive):
            parts = PurePosixPath(name.replace("\\", "/")).parts
            if ".." not in parts and (target := folder.joinpath(*parts)).is_relative_to(folder):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755 if mode & 0o100 else 0o644)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DamagedArchiveError(f"it can't be unpacked: {error}", where=archive.name) from None
    entries = disk.children(folder)
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _members(archive: Path) -> Iterator[tuple[str, int, IO[bytes]]]:
    if archive.suffix == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for info in (info for info in zipped.infolist() if not info.is_dir()):
                yield info.filename, info.external_attr >> 16, zipped.open(info)
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            with contextlib.suppress(KeyError):  # a link to nothing
                if content := tarred.extractfile(member):
                    yield member.name, member.mode, content
