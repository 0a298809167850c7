"""Tells whether a source archive needs a compiler, by the names of its files."""

import io
import tarfile
import zipfile

from torchproof._index import net, settings
from torchproof._resolve.finder import Release
from torchproof._system.memo import remembered

_LARGEST_READ = 30 * 2**20
_MOST_ENTRIES = 100_000
_COMPILED_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".pyx", ".rs", ".f", ".f90")


def needs_compiler(release: Release) -> bool:
    """A very large archive is taken to need one."""
    file = release.best

    def look() -> bool:
        path = settings.local_path(file.url)
        content = path.read_bytes() if path else net.get(release.index.address(file)).body
        try:
            return any(name.lower().endswith(_COMPILED_SOURCES) for name in _names(content))
        except (tarfile.TarError, zipfile.BadZipFile, EOFError):
            return True

    return file.size > _LARGEST_READ or remembered("compiled", file.sha256 or file.url, bool, look)


def _names(content: bytes) -> list[str]:
    if content.startswith(b"PK"):
        return zipfile.ZipFile(io.BytesIO(content)).namelist()
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return [entry.name for entry, _ in zip(archive, range(_MOST_ENTRIES), strict=False)]
