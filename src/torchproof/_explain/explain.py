"""`explain`: takes a log or a checkpoint, whichever the file turns out to be."""

import gzip
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import IO

from msgspec import Struct

from torchproof._errors import InputError
from torchproof._explain.checkpoint.examine import examine_checkpoint
from torchproof._explain.checkpoint.formats import Checkpoint, is_log
from torchproof._explain.logs.causes import explain_stream
from torchproof._explain.logs.facts import Described
from torchproof._index.conda import learn_users_secrets
from torchproof._model.result import Finding

_HEAD_BYTES = 2**14
_CHUNK_BYTES = 2**18


class Explanation(Struct, frozen=True, omit_defaults=True):
    environment: Described
    findings: tuple[Finding, ...]
    checkpoint: Checkpoint | None = None


def explain(path: Path | None) -> Explanation:
    """Finds the causes in a log or a checkpoint. None is standard input."""
    learn_users_secrets()
    name = path.name if path else ""
    with _open(path) as file:
        head = file.read(_HEAD_BYTES)
        if is_log(head, name):
            return Explanation(*explain_stream(chain([head], _chunks(file))))
        try:
            with _seekable(file, head) as whole:
                return _gzipped_log(whole, name) or _checkpoint(whole, name)
        except InputError as error:
            raise InputError(error.cause, remedy=error.remedy, where=path or "stdin") from None


def _checkpoint(file: IO[bytes], name: str) -> Explanation:
    checkpoint, findings = examine_checkpoint(file, name)
    return Explanation(Described(), findings, checkpoint)


def _gzipped_log(file: IO[bytes], name: str) -> Explanation | None:
    """Explains a compressed log, such as a rotated one. A cut one is read as far as it goes."""
    file.seek(0)
    chunks = _inflated(file)
    head = next(chunks, b"")
    if not head or not is_log(head[:_HEAD_BYTES], name.removesuffix(".gz")):
        return None
    return Explanation(*explain_stream(chain([head], chunks)))


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    with suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(file) as inner:
        yield from iter(lambda: inner.read1(_CHUNK_BYTES), b"")


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


def _open(path: Path | None) -> AbstractContextManager[IO[bytes]]:
    if path is None:
        return nullcontext(sys.stdin.buffer)
    if path.is_dir():
        unpacked = "It is an unpacked checkpoint, which torch can't load: use the original file."
        remedy = unpacked if (path / "data.pkl").exists() else "Name a log or a checkpoint in it."
        raise InputError("this is a folder, not a file", where=path, remedy=remedy)
    try:
        return path.open("rb")
    except OSError as error:
        cause = f"can't read it: {error.strerror}"
        raise InputError(cause, where=path, remedy="Check the path.") from None


def _seekable(file: IO[bytes], head: bytes) -> AbstractContextManager[IO[bytes]]:
    # A zip archive is read from its end, so a pipe goes to a temporary file first.
    if file.seekable():
        return nullcontext(file)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.write(head)
    shutil.copyfileobj(file, copy)
    return copy
