"""Writes a lock as `pylock.toml` or `conda-lock.yml`, for people who don't use torchproof."""

from pathlib import Path

from torchproof._errors import InputError
from torchproof._index import conda
from torchproof._index.index import pypi_index
from torchproof._lock.addresses import conda_records, wheel_files
from torchproof._lock.pylock import format_pylock, pylock_filename
from torchproof._model.config import Mirrors
from torchproof._model.lock import Lock
from torchproof._system.files import read_text, shown, write_atomic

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
        f"{SIGNATURE} Install with: {install_command(lock, filename)}",
        *(f"# Partial: {' '.join(reason.split())}" for reason in lock.omitted),
    ]
    printable = ("".join(filter(str.isprintable, comment)) for comment in comments)
    return filename, "\n".join([*printable, body])


def install_command(lock: Lock, filename: str) -> str:
    if lock.cell.source == "conda-forge":
        return f"micromamba create --name {lock.cell.id} --file {filename}"
    return f"uv pip install -r {filename}"
