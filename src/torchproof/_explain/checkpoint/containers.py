"""Checks that a checkpoint is whole: torch's zip archive, its legacy format, or safetensors."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import msgspec

from torchproof._errors import InputError
from torchproof._explain.checkpoint.formats import DamagedError, ForeignError, TruncatedError
from torchproof._explain.checkpoint.loading import storage_bytes
from torchproof._explain.checkpoint.pickles import Pickle
from torchproof._model.spelling import format_size

MAX_PICKLE_BYTES = 500_000_000

MAX_DIRECTORY_BYTES = 25_000_000  # about 300,000 entries
_READ_BYTES = 2**20
_END_RECORD = b"PK\x05\x06"
_END_REACH = 2**16 + 22  # the end record, and the longest comment that may follow it

# An entry that gives away what else a zip archive is, and what reads it.
_OTHER_FORMATS = {
    "constants.pkl": "torchscript",
    "model.json": "torchscript",  # as torch 1.0 to 1.2 wrote it
    "archive_format": "export",
    "serialized_exported_program.json": "export",
    ".data/extern_modules": "package",
}

MAX_HEADER_BYTES = 100_000_000  # the safetensors library's own limit
_COUNT_BYTES = 8


class Archive(NamedTuple):
    format: str
    version: int
    pickle: Pickle | None  # only of torch.save's own


def read_archive(file: IO[bytes], size: int) -> Archive:
    with _opened(file, size) as archive:
        # torch takes the folder from the first entry, whatever the file is called now.
        folder = archive.namelist()[0].partition("/")[0]
        entries = {
            entry.filename.removeprefix(f"{folder}/"): entry
            for entry in archive.infolist()
            if entry.filename.startswith(f"{folder}/")
        }
        format = next((kind for name, kind in _OTHER_FORMATS.items() if name in entries), "zip")
        if format == "zip" and "data.pkl" not in entries:
            raise _foreign(archive.namelist())
        pickle = _read_pickle(archive, entries) if format == "zip" else None
        _check_sums(archive, size)
        return Archive(format, _version(archive, entries), pickle)


@contextmanager
def _opened(file: IO[bytes], size: int) -> Iterator[zipfile.ZipFile]:
    _check_end(file, size)
    try:
        with zipfile.ZipFile(file) as archive:
            if not archive.namelist():
                raise DamagedError("the zip archive's directory lists nothing")
            if min(entry.header_offset for entry in archive.infolist()) > 0:
                raise TruncatedError("the zip directory at its end doesn't describe its start")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise DamagedError(f"the zip archive can't be read: {error}") from None


def _check_end(file: IO[bytes], size: int) -> None:
    """Checks the zip's end record first, since zipfile reads the whole directory into memory."""
    file.seek(max(size - _END_REACH, 0))
    tail = file.read(_END_REACH)
    start = tail.rfind(_END_RECORD)
    if start < 0 or len(tail) - start < 22:
        zeros = ", but with zeros" if not tail[-64:].strip(b"\0") else ""
        raise TruncatedError(
            f"it starts as a zip archive, and ends after {size:,} bytes "
            f"without the archive's directory{zeros}"
        )
    length = int.from_bytes(tail[start + 12 : start + 16], "little")
    if (wide := tail.rfind(b"PK\x06\x06", max(start - 76, 0), start)) >= 0:
        length = int.from_bytes(tail[wide + 40 : wide + 48], "little")
    if length > size:
        raise DamagedError("the zip archive's directory claims to be larger than the file")
    if length > MAX_DIRECTORY_BYTES:
        raise _past_limit("the zip archive's directory", length, MAX_DIRECTORY_BYTES)


def _read_pickle(archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]) -> Pickle:
    if entries["data.pkl"].file_size > MAX_PICKLE_BYTES:
        raise _past_limit("its entry data.pkl", entries["data.pkl"].file_size, MAX_PICKLE_BYTES)
    try:
        with archive.open(_unchecked(entries["data.pkl"])) as entry:
            pickle = Pickle(io.BufferedReader(entry))  # type: ignore[type-var]
    except TruncatedError:
        raise DamagedError("its entry data.pkl ends too early") from None
    for key, storage in pickle.storages.items():
        held = entries.get(f"data/{key}")
        if held is None:
            raise DamagedError(f"its entry data/{key}, a tensor's values, is missing")
        if held.file_size < storage_bytes(storage):
            wanted = f"{storage_bytes(storage):,}"
            raise DamagedError(f"its entry data/{key} has {held.file_size:,} of {wanted} bytes")
    return pickle


def _unchecked(entry: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Makes zipfile skip the checksum of an entry that torch was told to write without one."""
    if getattr(entry, "CRC", None) == 0:
        del entry.CRC
    return entry


def _check_sums(archive: zipfile.ZipFile, size: int) -> None:
    # Tensors are stored uncompressed, so this reads no more than the file holds.
    stored = [
        entry
        for entry in archive.infolist()
        if entry.compress_type == zipfile.ZIP_STORED and getattr(entry, "CRC", None)
    ]
    if sum(entry.compress_size for entry in stored) > size:
        raise DamagedError("its entries claim more bytes than the file has")
    for entry in stored:
        with archive.open(entry) as content:
            try:
                while content.read(_READ_BYTES):
                    pass
            except zipfile.BadZipFile:
                raise DamagedError(
                    f"its entry {entry.filename} doesn't match its checksum",
                    summary="Bytes in the file have changed since it was saved. torch doesn't "
                    "check, so it may load without an error and hold wrong values.",
                ) from None


def _version(archive: zipfile.ZipFile, entries: dict[str, zipfile.ZipInfo]) -> int:
    entry = entries.get(".data/version") or entries.get("version")
    if entry is None:
        if "data.pkl" in entries:
            raise DamagedError("its entry named version is missing")
        return 1
    with archive.open(_unchecked(entry)) as content:
        return int(content.read(16))


def _foreign(names: list[str]) -> ForeignError:
    evidence = f"a zip archive with no FOLDER/data.pkl; it holds {', '.join(names[:5])}"
    if all(name.endswith(".npy") for name in names):
        return ForeignError(
            evidence, summary="The file is a NumPy .npz archive.", remedy="Read it with numpy.load."
        )
    return ForeignError(
        evidence,
        summary="The file is a zip archive, but not one that torch.save wrote.",
        remedy="If it has a checkpoint inside, unpack it. If it is a checkpoint that was unpacked "
        "and zipped again, use the original download as it came.",
    )


def _past_limit(what: str, size: int, limit: int) -> InputError:
    return InputError(
        f"{what} has {format_size(size)}, past the limit of {format_size(limit)}",
        remedy="No checkpoint of tensors comes near that. Don't load the file unless you trust it.",
    )


class _Tensor(msgspec.Struct):
    data_offsets: tuple[int, int] = (0, 0)


def read_legacy(file: IO[bytes], size: int) -> Pickle:
    # Five pickles, then each storage's element count and values (torch's `_legacy_save`).
    file.seek(0)
    _magic, _protocol, _system, content, _keys = (Pickle(file) for _ in range(5))
    storages = [content.storages[key] for key in sorted(content.storages)]
    position = file.tell()
    _require(position + sum(_COUNT_BYTES + storage_bytes(each) for each in storages), size)
    for storage in storages:
        file.seek(position)
        if int.from_bytes(file.read(_COUNT_BYTES), "little") != storage.elements:
            raise DamagedError(f"the tensor at byte {position:,} is not the one announced")
        position += _COUNT_BYTES + storage_bytes(storage)
    return content


def read_safetensors(file: IO[bytes], size: int) -> int:
    """The number of tensors."""
    file.seek(0)
    length = int.from_bytes(file.read(_COUNT_BYTES), "little")
    _require(_COUNT_BYTES + length, size)
    if length > MAX_HEADER_BYTES:
        raise InputError(
            f"its header has {format_size(length)}, "
            f"past the limit of {format_size(MAX_HEADER_BYTES)}",
            remedy="The safetensors library refuses it too. Get the file again.",
        )
    try:
        header = msgspec.json.decode(file.read(length), type=dict[str, _Tensor | None])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(f"its header can't be read: {error}") from None
    header.pop("__metadata__", None)
    ends = (tensor.data_offsets[1] for tensor in header.values() if tensor)
    expected = _COUNT_BYTES + length + max(ends, default=0)
    _require(expected, size)
    if size > expected:
        raise DamagedError(f"it has {size - expected:,} bytes more than its header describes")
    return len(header)


def _require(expected: int, size: int) -> None:
    if size < expected:
        raise TruncatedError(f"it has {size:,} of the {expected:,} bytes that its start announces")
