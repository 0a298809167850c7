"""Writes a lock as `pylock.toml` or `conda-lock.yml`, which name the address of every file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomlkit
from msgspec.structs import replace
from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._index.conda import pin_of
from torchproof._index.index import Index, pypi_index
from torchproof._model.cell import Cell
from torchproof._model.config import Mirrors
from torchproof._model.lock import Lock, Pin
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._model.wheels import DistFile, Target, file_version, filename_in
from torchproof._records.locks import sources_command, sources_filename
from torchproof._system import process
from torchproof._system.files import refuse_foreign, write_atomic
from torchproof._system.redact import token_variables, without_credentials, without_query_token
from torchproof._system.shell import command_line

if TYPE_CHECKING:
    from rattler import RepoDataRecord


SIGNATURE = "# Exported by torchproof."


def export_lock(lock: Lock, folder: Path, mirrors: Mirrors) -> Path:
    filename, content = export_text(lock, mirrors)
    path = folder / filename
    refuse_foreign(path, SIGNATURE, "Move it away, then export again.")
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
        *(
            [f"# Then: {sources_command(lock, sources_filename(lock.cell))}"]
            if lock.sources
            else []
        ),
        *(f"# Partial: {' '.join(reason.split())}" for reason in lock.omitted),
        *(f"# First replace ${{{name}}} with the index's token." for name in token_variables(body)),
    ]
    printable = ("".join(filter(str.isprintable, comment)) for comment in comments)
    return filename, "\n".join([*printable, body])


def export_command(lock: Lock, filename: str) -> str:
    if lock.cell.source == "conda-forge":
        return command_line(["micromamba", "create", "--name", lock.cell.id, "--file", filename])
    return command_line(["uv", "pip", "install", "-r", filename])


def wheel_files(lock: Lock, index: Index) -> dict[str, list[DistFile]]:
    """For each pin, the best file for the cell first."""
    target = Target(lock.cell.python, lock.cell.platform)
    found = process.each(lambda pin: _files_of(pin, index, target), lock.pins)
    return {
        pin.name: [replace(f, url=without_query_token(without_credentials(f.url))) for f in files]
        for pin, files in zip(lock.pins, found, strict=True)
    }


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
        url = pin.url.partition("#")[0]
        return [DistFile(filename_in(url), url, pin.hashes[0])]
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
    # The standard allows no dot inside the name.
    return f"pylock.{cell.id.replace('.', '_')}.toml"


def format_pylock(lock: Lock, files: Mapping[str, Sequence[DistFile]]) -> str:
    target = Target(lock.cell.python, lock.cell.platform).markers
    conditions = (f"{key} == '{target[key]}'" for key in ("sys_platform", "platform_machine"))
    document = pylock.Pylock(
        lock_version=Version("1.0"),
        created_by="torchproof",
        requires_python=SpecifierSet(f"=={lock.cell.python}.*"),
        environments=[Marker(" and ".join(conditions))],
        packages=[_package(pin, files[pin.name], lock) for pin in sorted(lock.pins)],
    )
    return tomlkit.dumps(document.to_dict())


def _package(pin: Pin, files: Sequence[DistFile], lock: Lock) -> pylock.Package:
    def place(file: DistFile) -> dict[str, Any]:
        return {"url": file.url, "size": file.size or None, "hashes": {"sha256": file.sha256}}

    askers = [via.by for via in lock.via if via.package == pin.name]
    source = next((file for file in files if not file.is_wheel), None)
    wheels = [pylock.PackageWheel(name=f.filename, **place(f)) for f in files if f.is_wheel]
    # An archive that was asked for by address need not be named like an sdist.
    archive, sdist = (source, None) if pin.url else (None, source)
    return pylock.Package(
        name=canonicalize_name(pin.name),
        version=Version(pin.version) if pin.version else None,
        dependencies=[{"name": name} for name in lock.hashed_needs(pin.name)] or None,
        tool={"torchproof": {"via": askers}} if askers else None,
        archive=pylock.PackageArchive(**place(archive)) if archive else None,
        sdist=pylock.PackageSdist(name=sdist.filename, **place(sdist)) if sdist else None,
        wheels=wheels or None,
    )
