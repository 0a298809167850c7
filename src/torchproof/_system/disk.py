"""Measures, fingerprints and removes whole folders."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torchproof._errors import ToolError
from torchproof._system.files import cache_dir

FULL_REMEDY = "Free some space, or set TORCHPROOF_CACHE to a folder on a larger disk."
UNWRITABLE_REMEDY = "Check the permissions, or set TORCHPROOF_CACHE to a folder you can write to."
BYTECODE = "__pycache__"

_FILES_A_TURN = 200


class DiskFullError(ToolError):
    def __init__(self, cause: str = "the disk is full") -> None:
        super().__init__(cause, where=cache_dir(), remedy=FULL_REMEDY)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns a failure to write to the cache into an error that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError from error
        raise ToolError(
            f"can't write to the cache: {error.strerror or error}",
            where=error.filename or cache_dir(),
            remedy=UNWRITABLE_REMEDY,
        ) from error


def long_path(path: Path) -> str:
    """A spelling that Windows accepts past 260 characters, which torch's headers reach."""
    text = os.path.abspath(path)
    if sys.platform == "win32" and not text.startswith("\\\\?\\"):
        return f"\\\\?\\UNC{text[1:]}" if text.startswith("\\\\") else f"\\\\?\\{text}"
    return text


def children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def walk(folder: Path, *, skip: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """All that is below, by relative name and parents first. Links are not followed."""
    root, pending = long_path(folder), [""]
    while pending:
        parent = pending.pop()
        try:
            names = sorted(os.listdir(os.path.join(root, parent)))
        except OSError:  # another process may be removing it
            continue
        for name in names:
            relative = os.path.join(parent, name)
            try:
                status = os.lstat(os.path.join(root, relative))
            except OSError:
                continue
            if name != skip:
                yield relative, status
                if stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0):
                    pending.append(relative)


def fingerprint(folder: Path) -> str:
    """A digest that changes when anything but bytecode is added, removed or written to."""
    hasher = hashlib.sha256()
    for name, status in walk(folder, skip=BYTECODE):
        facts = (status.st_size, status.st_mtime_ns, status.st_mode & stat.S_IXUSR)
        hasher.update(os.fsencode(f"{name} {'/' if stat.S_ISDIR(status.st_mode) else facts}\n"))
    return hasher.hexdigest()


def usage(folders: Iterable[Path], seen: set[int] | None = None) -> int:
    """Bytes on disk. A file with several hard links counts once, and not at all if `seen`."""
    seen = set() if seen is None else seen
    total = 0
    for folder in folders:
        for _, status in walk(folder):
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
                if status.st_ino in seen:
                    continue
                seen.add(status.st_ino)
            total += allocated(status)
    return total


def allocated(status: os.stat_result) -> int:
    # Network and copy-on-write file systems report blocks late, and Windows reports none.
    return max(status.st_size, getattr(status, "st_blocks", 0) * 512)


def free_bytes() -> int:
    folder = cache_dir()
    return shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free


def remove_tree(folder: Path) -> int:
    """The bytes freed. What can't go, such as a file in use on Windows, is left for next time."""
    if folder.is_symlink():
        return 0
    root, folders = long_path(folder), [""]
    files: list[tuple[str, os.stat_result]] = []
    _allow_removal(root)
    for name, status in walk(folder):
        if stat.S_ISDIR(status.st_mode):
            folders.append(name)
            if status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
                _allow_removal(os.path.join(root, name))
        else:
            files.append((os.path.join(root, name), status))
    freed = sum(_unlink_all(files))
    for name in reversed(folders):
        with contextlib.suppress(OSError):
            size = allocated(os.lstat(os.path.join(root, name)))
            os.rmdir(os.path.join(root, name))
            freed += size
    return freed


def _allow_removal(path: str) -> None:
    with contextlib.suppress(OSError):
        os.chmod(path, stat.S_IRWXU)


def _unlink_all(files: list[tuple[str, os.stat_result]]) -> list[int]:
    """On several threads, since each removal can wait for the disk."""

    def unlink(start: int) -> int:
        share = files[start : start + _FILES_A_TURN]
        return sum(allocated(s) for path, s in share if _unlink(path) and s.st_nlink == 1)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(unlink, range(0, len(files), _FILES_A_TURN)))


def _unlink(path: str) -> bool:
    try:
        if sys.platform == "win32" and not os.access(path, os.W_OK):
            _allow_removal(path)
        os.unlink(path)
    except OSError:
        return False
    return True
