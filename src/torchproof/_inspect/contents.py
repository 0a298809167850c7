"""A wheel's entries, read only as far as a question needs."""

import re
from collections.abc import Callable, Iterator
from zipfile import ZipFile, ZipInfo

from torchproof._index.remote_zip import RemoteFile, read_entry
from torchproof._system import process
from torchproof._system.memo import remembered

# An entry that is read whole, such as libtorch_python.so (35 MB in torch 2.16).
MAX_WHOLE_BYTES = 128 * 2**20
# How far into an entry a search goes: unpacked, and as a share of the wheel's download.
MAX_SEARCH_BYTES = 512 * 2**20
MAX_SEARCH_SHARE = 0.2

_LEAST_SEARCH_BYTES = 16 * 2**20
_CHUNK = 256 * 2**10


class Contents:
    OVERLAP = 8192  # bytes that one window of a search shares with the next

    def __init__(self, archive: ZipFile, remote: RemoteFile) -> None:
        self._archive, self._remote = archive, remote

    def entries(self, pattern: str) -> list[ZipInfo]:
        matches = re.compile(pattern).fullmatch
        return [entry for entry in self._archive.infolist() if matches(entry.filename)]

    def text(self, pattern: str) -> str:
        """The first entry whose name matches; empty where there is none."""
        entries = self.entries(pattern)
        return read_entry(self._archive, entries[0].filename) if entries else ""

    def whole(self, entry: ZipInfo) -> bytes:
        """An entry's bytes; empty where it is over the limit."""
        if entry.file_size > MAX_WHOLE_BYTES:
            return b""
        with self._archive.open(entry) as file:
            return file.read(MAX_WHOLE_BYTES)

    def windows(self, entry: ZipInfo) -> Iterator[bytes]:
        """Overlapping pieces from the entry's start, within the limits of a search."""
        allowed = max(self._remote.size * MAX_SEARCH_SHARE, _LEAST_SEARCH_BYTES)
        last_byte = self._remote.bytes_read + allowed
        with self._archive.open(entry) as file:
            tail = b""
            while file.tell() < MAX_SEARCH_BYTES and self._remote.bytes_read < last_byte:
                process.raise_if_cancelled()
                if not (chunk := file.read(_CHUNK)):
                    return
                yield tail + chunk
                tail = chunk[-self.OVERLAP :]

    def ask(self, question: Callable[["Contents", ZipInfo], str], pattern: str) -> Iterator[str]:
        """Each matching entry's answer, smallest entry first; an empty one means "not told".

        Answers are remembered, since wheels share many libraries.
        """
        for entry in sorted(self.entries(pattern), key=lambda entry: entry.file_size):
            yield self._answer(question, entry)

    def _answer(self, question: Callable[["Contents", ZipInfo], str], entry: ZipInfo) -> str:
        key = f"{question.__name__} {entry.filename} {entry.CRC} {entry.file_size}"
        return remembered("wheel-entries", key, str, lambda: question(self, entry))

    def first_answer(self, question: Callable[["Contents", ZipInfo], str], pattern: str) -> str:
        return next(filter(None, self.ask(question, pattern)), "")
