"""Reads text as people save it, and writes files whole and never over someone else's."""

import contextlib
import math
import os
import secrets
import sys
import time
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import platformdirs

from torchproof._errors import InputError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

Shape = TypeVar("Shape")

MAX_TEXT_BYTES = 4 * 2**20

_BUSY_PAUSES = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1)

# Judged by its letters, a short file of package names is too often taken for another code page, or
# for Chinese in UTF-16. So the first that is valid is taken: UTF-8, then what Notepad calls ANSI.
_NARROW: dict[str, Any] = {
    "cp_isolation": ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"],
    "steps": 1,
    "chunk_size": 1,
}
_WIDE: dict[str, Any] = {"cp_isolation": ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "latin_1"]}


class ForeignFileError(InputError):
    """Someone's own file stands where torchproof would write."""

    def __init__(self, path: Path, remedy: str) -> None:
        cause = "torchproof didn't write this file as it now stands, so it is left as it is"
        super().__init__(cause, where=shown(path), remedy=remedy)


def cache_dir() -> Path:
    chosen = os.path.expanduser(os.environ.get("TORCHPROOF_CACHE", ""))
    folder = Path(chosen) if chosen else platformdirs.user_cache_path("torchproof")
    return folder.absolute()


def store_dir() -> Path:
    """The folder of all that torchproof keeps, since the cache folder may hold a user's files."""
    return cache_dir() / "store-v1"


def work_dir(name: str) -> Path:
    """Replies, tools' caches and work files: `cache prune` clears them when no run is going."""
    return store_dir() / "work" / name


def decode_text(data: bytes) -> str:
    text = str(_match(data, _WIDE if b"\0" in data else _NARROW))
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def stream_encoding(start: bytes) -> str:
    """Names a stream's codec by its mark. A log's stray bytes must not outvote its UTF-8."""
    found = _match(start[:4], _NARROW | {"cp_isolation": ["utf_16", "utf_32"]})
    return found.encoding if found else "utf_8"


def _match(data: bytes, choices: dict[str, Any]) -> "CharsetMatch | None":
    from charset_normalizer import from_bytes  # slow to import, and `pick` needs none

    return from_bytes(data, threshold=math.inf, preemptive_behaviour=False, **choices).best()


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES) -> str:
    """A user's file, whatever its encoding and line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        cause = "this is a folder, not a file" if path.is_dir() else error.strerror
        raise InputError(f"can't read it: {cause}", where=path, remedy="Check the path.") from None
    if len(data) > limit:
        raise InputError(
            f"larger than the limit of {limit // 2**20} MB",
            where=path,
            remedy="Check that this is the file you meant.",
        )
    return decode_text(data)


def read_data(package: str | None, name: str, shape: type[Shape]) -> Shape:
    """A TOML file that ships beside a package's code."""
    return msgspec.toml.decode(files(package or "").joinpath(name).read_bytes(), type=shape)


def write_atomic(path: Path, content: str | bytes, *, durable: bool = True) -> None:
    """Replace `path` in one step. Caches pass `durable=False` to skip the wait for the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{secrets.token_hex(6)}.torchproof-tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        move(temporary, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def refuse_foreign(path: Path, signature: str, remedy: str) -> None:
    """Refuses to replace someone's file. One that is empty, or starts with `signature`, is ours."""
    if path.is_file():
        with path.open("rb") as file:
            start = decode_text(file.read(8 * len(signature)))
        if not start or start.startswith(signature):
            return
    if os.path.lexists(path):
        raise ForeignFileError(path, remedy)


def move(source: Path, target: Path) -> None:
    """Renames, with retries: Windows refuses while a reader or a virus scanner has either open."""
    for pause in _BUSY_PAUSES if sys.platform == "win32" else ():
        with contextlib.suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    return os.replace(source, target)


def shown(path: Path) -> str:
    """A path as it is best printed: relative, where it lies under the current folder."""
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


def relative(path: Path, folder: Path) -> str:
    """`path` from `folder`, with forward slashes, so that it can be committed."""
    try:
        return Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # another drive on Windows
        return path.as_posix()
