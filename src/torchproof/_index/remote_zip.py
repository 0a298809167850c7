"""Reads parts of a wheel on a server, with range requests."""

import contextlib
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

import requests

from torchproof._errors import NetworkError, ToolError
from torchproof._index import net, settings
from torchproof._system.redact import hide_secrets

MAX_TEXT_ENTRY_BYTES = 16 * 2**20
_FIRST_BLOCK = 64 * 2**10
_LARGEST_BLOCK = 4 * 2**20


class RemoteFile(io.RawIOBase):
    """A seekable view of a URL. A server that ignores Range costs one whole download."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.size = 0
        self.bytes_read = 0
        self._position = 0
        self._block_start, self._block = 0, b""
        self._whole: IO[bytes] | None = None
        if path := settings.local_path(url):
            self._whole, self.size = path.open("rb"), path.stat().st_size
        else:
            self._fetch(0, 1)  # for the size: not every server takes a range from the end

    def seekable(self) -> bool:
        return True

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = b""
        while (missing := min(len(buffer) - len(data), self.size - self._position)) > 0:
            part = self._read_some(missing)
            data += part
            self._position += len(part)
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        if self._whole:
            self._whole.close()
        super().close()

    def _read_some(self, wanted: int) -> bytes:
        offset = self._position - self._block_start
        if self._whole is None and not 0 <= offset < len(self._block):
            # Blocks grow while reading goes straight on, so a long entry takes few requests.
            ahead = 2 * len(self._block) if offset == len(self._block) else 0
            length = max(wanted, min(max(ahead, _FIRST_BLOCK), _LARGEST_BLOCK))
            self._fetch(max(min(self._position, self.size - length), 0), length)
            offset = self._position - self._block_start
        if self._whole:
            self._whole.seek(self._position)
            return self._whole.read(wanted)
        return self._block[offset : offset + wanted]

    def _fetch(self, start: int, length: int) -> None:
        last = min(start + length, self.size or length) - 1

        def read(response: requests.Response) -> None:
            if response.status_code != requests.codes.partial_content:
                self._keep_whole(response)
                return
            total = response.headers.get("Content-Range", "").rpartition("/")[2]
            if len(response.content) != last - start + 1 or not total.isdigit():
                raise requests.exceptions.ChunkedEncodingError
            self._block_start, self._block, self.size = start, response.content, int(total)
            self.bytes_read += len(self._block)

        headers = {"Range": f"bytes={start}-{last}", "Accept-Encoding": "identity"}
        net.request(self.url, read, headers)

    def _keep_whole(self, response: requests.Response) -> None:
        whole = tempfile.TemporaryFile()  # noqa: SIM115 - closed with this file
        for chunk in response.iter_content(2**20):
            self.bytes_read += whole.write(chunk)
        self._whole, self.size = whole, whole.tell()


@contextlib.contextmanager
def open_zip(url: str) -> Iterator[tuple[zipfile.ZipFile, RemoteFile]]:
    try:
        with RemoteFile(url) as remote, zipfile.ZipFile(remote) as archive:
            yield archive, remote
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise NetworkError(
            f"the server's copy is not a whole wheel ({error})",
            where=hide_secrets(url),
            remedy="Retry, or use another mirror.",
        ) from error


def read_entry(archive: zipfile.ZipFile, name: str) -> str:
    """A small text entry. The limit stops an archive that unpacks to gigabytes."""
    if archive.getinfo(name).file_size > MAX_TEXT_ENTRY_BYTES:
        raise ToolError(f"{name} is larger than the limit of {MAX_TEXT_ENTRY_BYTES // 2**20} MB")
    with archive.open(name) as entry:
        return entry.read(MAX_TEXT_ENTRY_BYTES).decode(errors="replace")
