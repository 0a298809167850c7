"""Reading text as people save it, and writing so that no reader sees half a file."""

import codecs
import contextlib
import os
import secrets
import sys
import time
from pathlib import Path

import platformdirs

from torchproof._errors import InputError

MAX_TEXT_BYTES = 4 * 2**20

_BUSY_PAUSES = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 1)

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def cache_dir() -> Path:
    chosen = os.environ.get("TORCHPROOF_CACHE")
    folder = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("torchproof")
    return folder.absolute()


def store_dir() -> Path:
    """All that torchproof keeps is under this, since the cache folder may hold a user's files."""
    return cache_dir() / "store-v1"


def work_dir(name: str) -> Path:
    """Replies, tools' caches and work files: `cache prune` clears them when no run is going."""
    return store_dir() / "work" / name


def guess_encoding(start: bytes) -> str:
    """The codec for a file that begins with these bytes."""
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    # UTF-16 with no mark: mostly ASCII text leaves every second byte zero.
    sample = start[:4096]
    if sample[1::2].count(0) > len(sample) / 4:
        return "utf-16-le"
    if sample[0::2].count(0) > len(sample) / 4:
        return "utf-16-be"
    return "utf-8-sig"


def decode_text(data: bytes) -> str:
    try:
        text = data.decode(guess_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")  # what Notepad calls ANSI
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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


def move(source: Path, target: Path) -> None:
    """Windows refuses while either is open, as in a reader or a virus scanner: those soon pass."""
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
