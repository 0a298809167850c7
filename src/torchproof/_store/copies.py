"""Copies an environment, so that users' code can do to it what it likes.

Huge libraries and C headers are most of the bytes and most of the files, and are hardly ever
written to in place, so they are hard links. The fingerprints catch a write to one.
"""

import contextlib
import logging
import os
import shutil
import stat
import sys
from pathlib import Path

from torchproof._model.config import Mirrors
from torchproof._model.host import SITE_PATTERNS, Environment
from torchproof._store import install_wheels
from torchproof._store.pythons import is_fetched
from torchproof._system import disk, process

HUGE_BYTES = 64_000_000

_HEADERS = (".h", ".hpp", ".cuh")
_FICLONE = 0x40049409  # from linux/fs.h
_SCRIPT_FOLDERS = (f"bin{os.sep}", f"Scripts{os.sep}")
_FIND_PIP = """
import ensurepip, glob, os, sysconfig
bundled = os.path.join(os.path.dirname(ensurepip.__file__), "_bundled")
for folder in filter(None, (bundled, sysconfig.get_config_var("WHEEL_PKG_DIR"))):
    for wheel in glob.glob(os.path.join(glob.escape(folder), "pip-*.whl")):
        print(os.fsencode(wheel).hex())
"""

log = logging.getLogger(__name__)


def copy_size(source: Path) -> int:
    return sum(disk.allocated(entry[1]) for entry in disk.walk(source) if not _is_shared(*entry))


def copy_environment(source: Path, target: Path) -> None:
    # The folders' names are of one length, so one replaces the other even inside a binary.
    old_root, new_root = disk.long_path(source), disk.long_path(target)
    old_name, new_name = source.name.encode(), target.name.encode()

    def copy(entry: tuple[str, os.stat_result]) -> None:
        process.raise_if_cancelled()
        name, status = entry
        old, new = os.path.join(old_root, name), os.path.join(new_root, name)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(old).replace(source.name, target.name), new)
            return
        if not _is_shared(name, status):
            if _may_name_its_place(name, status):
                Path(new).write_bytes(Path(old).read_bytes().replace(old_name, new_name))
            else:
                shutil.copyfile(old, new)
        elif status.st_size < HUGE_BYTES or not _clone(old, new):
            with contextlib.suppress(OSError):
                os.link(old, new)
                return
            shutil.copyfile(old, new)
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
    process.each(lambda share: list(map(copy, share)), shares, workers)


def add_pip(environment: Environment, mirrors: Mirrors) -> None:
    # Without one, a command's `pip install` would find the host's pip and install there.
    if any(any(environment.root.glob(f"{site}/pip")) for site in SITE_PATTERNS):
        return
    found = process.run([environment.python, "-I", "-c", _FIND_PIP]).stdout.split()
    pip = Path(os.fsdecode(bytes.fromhex(found[0]))) if found else "pip"
    if not install_wheels.install_unshared(environment.python, pip, mirrors):
        log.warning("pip could not be added to the environment; commands run without it")


def remove_bytecode(environment: Environment) -> None:
    """Removes an environment's bytecode, which fingerprints leave out, and a fetched Python's."""
    base = environment.python.resolve().parents[1]
    for root in {environment.root, *([base] if is_fetched(base) else [])}:
        for folder in list(root.rglob(disk.BYTECODE)):
            disk.remove_tree(folder)


def share_bytecode(source: Environment, target: Environment) -> None:
    """Links the bytecode of the modules that both have, since compiling is most of an import."""
    for name, _ in disk.walk(source.root):
        if name.endswith(".pyc") and (code := Path(name)).parent.name == disk.BYTECODE:
            module = code.parent.with_name(code.name.partition(".")[0] + ".py")
            with contextlib.suppress(OSError):  # Python compiles whatever is not there
                if os.path.samefile(source.root / module, target.root / module):
                    (target.root / code.parent).mkdir(exist_ok=True)
                    os.link(source.root / code, target.root / code)


def _is_shared(name: str, status: os.stat_result) -> bool:
    return status.st_size >= HUGE_BYTES or name.endswith(_HEADERS)


def _may_name_its_place(name: str, status: os.stat_result) -> bool:
    # A file that is linked to a package was not written for this environment.
    return status.st_nlink == 1 or name.startswith(_SCRIPT_FOLDERS)


def _clone(old: str, new: str) -> bool:
    """Shares a file's blocks until one side is written to, as Btrfs, XFS and ZFS can."""
    if sys.platform == "linux":
        import fcntl

        with open(old, "rb") as source, open(new, "wb") as target, contextlib.suppress(OSError):
            fcntl.ioctl(target, _FICLONE, source.fileno())
            return True
        os.unlink(new)
    return False
