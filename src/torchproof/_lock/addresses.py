"""Finds the files of a lock, by their hashes, on the user's own indexes and channel."""

from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from msgspec.structs import replace
from packaging.version import Version

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._index.conda_records import pin_of
from torchproof._index.index import Index
from torchproof._model.distribution import DistFile
from torchproof._model.lock import Lock, Pin
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._model.wheels import Target, file_version
from torchproof._system import threads
from torchproof._system.redact import without_credentials

if TYPE_CHECKING:
    from rattler import RepoDataRecord


def wheel_files(lock: Lock, index: Index) -> dict[str, list[DistFile]]:
    """For each pin, the best file for the cell first."""
    target = Target(lock.cell.python, lock.cell.platform)
    found = threads.each(lambda pin: _files_of(pin, index, target), lock.pins)
    return {pin.name: files for pin, files in zip(lock.pins, found, strict=True)}


def conda_records(lock: Lock, channel: str) -> "list[RepoDataRecord]":
    subdirs = [CONDA_SUBDIRS[lock.cell.platform], "noarch"]
    records = conda.query(channel, subdirs, [pin.name for pin in lock.conda_pins])
    listed = {pin_of(record): record for record in records}
    for pin in lock.conda_pins:
        if pin not in listed:
            raise _gone(pin.filename, "channel")
    return [listed[pin] for pin in lock.conda_pins]


def _files_of(pin: Pin, index: Index, target: Target) -> list[DistFile]:
    if pin.url:
        filename = unquote(urlsplit(pin.url).path).rpartition("/")[2]
        return [DistFile(filename, without_credentials(pin.url).partition("#")[0], pin.hashes[0])]
    if not (files := _listed(pin, index, target)):
        index.expire(pin.name)
        files = _listed(pin, index, target)
    if not files:
        raise _gone(f"{pin.name} {pin.version}", "index")
    return files


def _listed(pin: Pin, index: Index, target: Target) -> list[DistFile]:
    files = index.files(pin.name)
    if not any(file.sha256 in pin.hashes for file in files):
        # An index that gives no hashes costs a download a file, so only likely ones are tried.
        release = [file for file in files if file_version(file) == Version(pin.version)]
        likely = target.wheels(release) or [file for file in release if not file.is_wheel]
        files = [replace(file, sha256=index.sha256(file)) for file in likely]
    by_hash = {file.sha256: file for file in files}
    return [by_hash[digest] for digest in pin.hashes if digest in by_hash]


def _gone(what: str, place: str) -> ToolError:
    return ToolError(
        f"your {place} has no {what} with the locked hash, so there is no address to export",
        remedy=f"Use the {place} that the lock was made from, or run `torchproof lock --upgrade`.",
    )
