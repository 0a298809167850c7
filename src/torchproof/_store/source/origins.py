"""Gives a source's files in a scratch folder, wherever they come from."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from torchproof._errors import ToolError
from torchproof._index import settings
from torchproof._model.config import Mirrors
from torchproof._model.lock import SourcePin
from torchproof._model.wheels import file_version, filename_in
from torchproof._store.install_conda import download
from torchproof._store.source.folders import copy_for_a_build, state_for_a_build
from torchproof._store.source.git import GitAddress, Repository, git_address
from torchproof._store.uv import HashMismatchError, NotOnIndexError
from torchproof._system import disk, trees
from torchproof._system.files import cache_dir, shown, work_dir


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    # On the cache's disk: a build can take gigabytes, and /tmp is often memory.
    work_dir("sources").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=work_dir("sources")))
    try:
        yield folder
    finally:
        disk.remove_tree(folder)


def unpacked(url: str, sha256: str, folder: Path) -> Path:
    """The tree of a source archive, once its hash is seen to match."""
    archive = folder / f"archive-{Path(filename_in(url)).name}"
    if (digest := download(url, archive)) != sha256 and sha256:
        raise HashMismatchError(filename_in(url), f"sha256:{sha256}", f"sha256:{digest}")
    return trees.unpack(archive, folder / "unpacked")


class Origins:
    """`envs` holds the locks, and folders are found from the one above it."""

    def __init__(self, mirrors: Mirrors, envs: Path, reports: Path) -> None:
        self._mirrors, self._base = mirrors, envs.parent
        self.outputs = (envs, reports, cache_dir())  # ours, and no part of any package

    def folder(self, source: SourcePin) -> Path:
        folder = Path(os.path.normpath(self._base / source.location))
        if not trees.is_package(folder):
            remedy = "If it is a submodule, run `git submodule update --init --recursive`."
            cause = f"the lock takes {source.name} from here, and there is no package"
            raise ToolError(cause, where=shown(folder), remedy=remedy)
        return folder

    def state(self, source: SourcePin) -> str:
        """Changes with the files."""
        if source.kind != "folder":
            return source.identity
        return state_for_a_build(self.folder(source), self.outputs)

    def fetch(self, source: SourcePin, into: Path) -> Path:
        """The package's top folder, somewhere under `into`."""
        if source.kind == "folder":
            return copy_for_a_build(self.folder(source), self.outputs, into)
        into.mkdir(parents=True, exist_ok=True)
        if source.kind == "archive":
            return unpacked(self._address(source), source.revision, into)
        named = filter(None, map(git_address, self._mirrors.repositories))
        address = next((a for a in named if a.location == source.location), None)
        Repository(address or GitAddress(source.location)).check_out(
            source.revision, into / source.name
        )
        return into / source.name / source.subdirectory

    def _address(self, source: SourcePin) -> str:
        from torchproof._index.index import pypi_index  # slow to import, and reruns need none

        if source.location:
            return settings.with_credentials(source.location, settings.pypi_urls(self._mirrors))
        index = pypi_index(self._mirrors)
        archives = [file for file in index.files(source.name) if not file.is_wheel]
        archives.sort(key=lambda file: file.sha256 != source.revision)
        for file in archives:
            if file.sha256 == source.revision or str(file_version(file)) == source.version:
                return index.address(file)
        remedy = "Check that this is the index that the lock came from."
        raise NotOnIndexError(f"the index has no {source.name} {source.version}", remedy=remedy)
