"""Copies an environment, so that users' code can do to it what it likes."""

import contextlib
import logging
import os
import shutil
import stat
import sys
from pathlib import Path

from torchproof._model.config import Mirrors
from torchproof._model.environment import Environment
from torchproof._system import disk, install_wheels, process, threads

HUGE_BYTES = 16 * 2**20

_SCRIPT_FOLDERS = (f"bin{os.sep}", f"Scripts{os.sep}")
_FIND_PIP = """
import ensurepip, glob, os, sysconfig
bundled = os.path.join(os.path.dirname(ensurepip.__file__), "_bundled")
for folder in filter(None, (bundled, sysconfig.get_config_var("WHEEL_PKG_DIR"))):
    for wheel in glob.glob(os.path.join(glob.escape(folder), "pip-*.whl")):
        print(os.fsencode(wheel).hex())
"""

log = logging.getLogger(__name__)


def copy_environment(source: Path, target: Path, *, link_huge: bool) -> None:
    """The folders' names are of one length, so one replaces the other even inside a binary."""
    old_root, new_root = disk.long_path(source), disk.long_path(target)
    old_name, new_name = source.name.encode(), target.name.encode()

    def copy(entry: tuple[str, os.stat_result]) -> None:
        process.raise_if_cancelled()
        name, status = entry
        old, new = os.path.join(old_root, name), os.path.join(new_root, name)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(old).replace(source.name, target.name), new)
            return
        if link_huge and status.st_size >= HUGE_BYTES:
            with contextlib.suppress(OSError):
                os.link(old, new)
                return
        if _may_name_its_place(name, status):
            Path(new).write_bytes(Path(old).read_bytes().replace(old_name, new_name))
        else:
            _copy_file(old, new, status.st_size)
        os.chmod(new, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
        os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))  # keeps bytecode valid

    files = []
    for name, status in disk.walk(source):
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(os.path.join(new_root, name))
        elif not (disk.BYTECODE in name and not name.endswith(".pyc")):  # being written
            files.append((name, status))
    workers = min(os.cpu_count() or 1, 4)
    shares = [files[start::workers] for start in range(workers)]
    threads.each(lambda share: list(map(copy, share)), shares, workers)


def add_pip(environment: Environment, mirrors: Mirrors) -> None:
    """Without one, a command's `pip install` would find the host's pip and install there."""
    patterns = ("lib/python*/site-packages/pip", "Lib/site-packages/pip")
    if any(any(environment.root.glob(pattern)) for pattern in patterns):
        return
    found = process.run([environment.python, "-I", "-c", _FIND_PIP]).stdout.split()
    pip = Path(os.fsdecode(bytes.fromhex(found[0]))) if found else "pip"
    if not install_wheels.install_unshared(environment.python, pip, mirrors):
        log.warning("pip could not be added to the environment; commands run without it")


def _may_name_its_place(name: str, status: os.stat_result) -> bool:
    """A file that is shared with a package was not written for this environment."""
    own = status.st_nlink == 1 or name.startswith(_SCRIPT_FOLDERS)
    return own and status.st_size < 4 * HUGE_BYTES


def _copy_file(old: str, new: str, size: int) -> None:
    """On Btrfs, XFS and ZFS `copy_file_range` shares the blocks until one side is written to."""
    if sys.platform == "linux" and hasattr(os, "copy_file_range"):
        with (
            open(old, "rb", 0) as source,
            open(new, "wb", 0) as target,
            contextlib.suppress(OSError),
        ):
            while size and (copied := os.copy_file_range(source.fileno(), target.fileno(), 2**28)):
                process.raise_if_cancelled()
                size -= copied
            if not size:
                return
    shutil.copyfile(old, new)
