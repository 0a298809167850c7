"""Writes a lock as `pylock.toml` or `conda-lock.yml`, which name the address of every file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

import tomlkit
from msgspec.structs import replace
from packaging.version import Version

from torchproof._errors import InputError, ToolError
from torchproof._index import conda
from torchproof._index.conda import pin_of
from torchproof._index.index import Index, pypi_index
from torchproof._model.cell import Cell
from torchproof._model.config import Mirrors
from torchproof._model.lock import Lock, Pin
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._model.wheels import DistFile, Target, file_version
from torchproof._system import process
from torchproof._system.files import read_text, shown, write_atomic
from torchproof._system.redact import without_credentials

if TYPE_CHECKING:
    from rattler import RepoDataRecord


SIGNATURE = "# Exported by torchproof."


def export_lock(lock: Lock, folder: Path, mirrors: Mirrors) -> Path:
    filename, content = export_text(lock, mirrors)
    path = folder / filename
    if path.exists() and not read_text(path).startswith(SIGNATURE):
        raise InputError(
            "torchproof didn't write this file, and won't replace it",
            where=shown(path),
            remedy="Move it away, then export again.",
        )
    write_atomic(path, content)
    return path


def export_text(lock: Lock, mirrors: Mirrors) -> tuple[str, str]:
    """The file's name and content. The indexes are asked for each address."""
    files = wheel_files(lock, pypi_index(mirrors))
    if lock.cell.source == "conda-forge":
        # py-rattler is slow to import, and wheel cells don't need it.
        from torchproof._lock.conda_lock import conda_lock_filename, format_conda_lock

        channel = conda.channel_url(mirrors)
        filename = conda_lock_filename(lock.cell)
        body = format_conda_lock(lock, channel, conda_records(lock, channel), files)
    else:
        filename, body = pylock_filename(lock.cell), format_pylock(lock, files)
    comments = [
        f"{SIGNATURE} Install with: {export_command(lock, filename)}",
        *(f"# Partial: {' '.join(reason.split())}" for reason in lock.omitted),
    ]
    printable = ("".join(filter(str.isprintable, comment)) for comment in comments)
    return filename, "\n".join([*printable, body])


def export_command(lock: Lock, filename: str) -> str:
    if lock.cell.source == "conda-forge":
        return f"micromamba create --name {lock.cell.id} --file {filename}"
    return f"uv pip install -r {filename}"


def wheel_files(lock: Lock, index: Index) -> dict[str, list[DistFile]]:
    """For each pin, the best file for the cell first."""
    target = Target(lock.cell.python, lock.cell.platform)
    found = process.each(lambda pin: _files_of(pin, index, target), lock.pins)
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


def pylock_filename(cell: Cell) -> str:
    """The standard allows no dot inside the name."""
    return f"pylock.{cell.id.replace('.', '_')}.toml"


def format_pylock(lock: Lock, files: Mapping[str, Sequence[DistFile]]) -> str:
    target = Target(lock.cell.python, lock.cell.platform).markers
    marker = " and ".join(
        f"{key} == '{target[key]}'" for key in ("sys_platform", "platform_machine")
    )
    return tomlkit.dumps(
        {
            "lock-version": "1.0",
            "created-by": "torchproof",
            "requires-python": f"=={lock.cell.python}.*",
            "environments": [marker],
            "packages": [_package(pin, files[pin.name]) for pin in sorted(lock.pins)],
        }
    )


def _package(pin: Pin, files: Sequence[DistFile]) -> dict[str, object]:
    package: dict[str, object] = {"name": pin.name}
    if pin.version:
        package["version"] = pin.version
    if sources := [file for file in files if not file.is_wheel]:
        # An archive that was asked for by address need not be named like an sdist.
        package["archive" if pin.url else "sdist"] = _file(sources[0], named=not pin.url)
    if wheels := [_file(file, named=True) for file in files if file.is_wheel]:
        package["wheels"] = wheels
    return package


def _file(file: DistFile, *, named: bool) -> dict[str, object]:
    hashes = tomlkit.inline_table()
    hashes["sha256"] = file.sha256
    fields = {"name": named and file.filename, "url": file.url, "size": file.size, "hashes": hashes}
    return {key: value for key, value in fields.items() if value}
