"""The unpacked wheels and conda packages that environments hard-link to.

A write to an installed file reaches the package through the link. So each package is sealed with
a fingerprint after its first install, and is dropped if that differs before a later one.
"""

import contextlib
import secrets
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name, canonicalize_version

from torchproof._model.lock import CondaPin, Lock, Pin
from torchproof._store import holds
from torchproof._system import disk
from torchproof._system.files import move, store_dir, write_atomic

_HOLD = "packages"


def wheels_dir() -> Path:
    """uv's cache for installs. Resolving has its own, so that eviction need not wait for it."""
    return store_dir() / "wheels"


def conda_folder(pin: CondaPin) -> Path:
    """Named as py-rattler looks for it."""
    return _conda_dir() / pin.filename.removesuffix(".conda").removesuffix(".tar.bz2")


@contextlib.contextmanager
def installing() -> Iterator[None]:
    """Keeps `sweep` out, and seals the packages that arrive."""
    with holds.shared(_HOLD):
        yield
        for package in _all():
            if not _seal(package).exists():
                write_atomic(_seal(package), disk.fingerprint(package), durable=False)


def being_installed() -> bool:
    with holds.alone(_HOLD) as free:
        return not free


@contextlib.contextmanager
def workbench() -> Iterator[Path]:
    """An empty folder on the cache's disk, for use while `installing`."""
    folder = _scrap_dir() / secrets.token_hex(6)
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        disk.remove_tree(folder)


def cached_wheels(pins: Iterable[Pin] | None, python: str = "") -> dict[Path, str]:
    """The unpacked wheels that may serve these pins (None for any), and the name of each."""
    wanted = None if pins is None else {(p.name, canonicalize_version(p.version)) for p in pins}
    found: dict[Path, str] = {}
    for info in wheels_dir().glob("archive-v*/*/*.dist-info"):
        name, _, version = info.stem.partition("-")
        release = canonicalize_name(name), canonicalize_version(version)
        if (wanted is None or release in wanted) and (not python or _runs_on(info, python)):
            found[info.parent] = release[0]
    return found


def cached_for(lock: Lock) -> list[Path]:
    conda = filter(Path.is_dir, map(conda_folder, lock.conda_pins))
    return [*cached_wheels(lock.pins, lock.cell.python), *conda]


def drop_altered(packages: Iterable[Path]) -> list[Path]:
    altered = []
    for package in packages:
        with contextlib.suppress(FileNotFoundError):
            if _seal(package).read_text(errors="replace") != disk.fingerprint(package):
                drop(package)
                altered.append(package)
    return altered


def forget_missing_wheels() -> None:
    # uv notices that a downloaded wheel was dropped, but trusts its note of one from a folder.
    notes = list(wheels_dir().glob("wheels-v*/**/*.rev"))
    present = [package.name.encode() for package in wheels_dir().glob("archive-v*/*")]
    for note in notes:
        with contextlib.suppress(FileNotFoundError):
            if not any(map(note.read_bytes().__contains__, present)):
                note.unlink()


def drop(package: Path) -> int:
    """The bytes freed. It leaves its place in one step, since installers trust what is there."""
    scrap = _scrap_dir() / secrets.token_hex(6)
    scrap.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        move(package, scrap)
    _seal(package).unlink(missing_ok=True)
    return disk.remove_tree(scrap)


def sweep(*, spare: Collection[Path] = (), wait: bool = False) -> int:
    """Remove the packages that no environment links to, and return the bytes freed."""
    with holds.alone(_HOLD, wait=wait) as free:
        # uv keeps this lock while it runs, which it may do after the run that started it died.
        if not free or not (uv_lock := holds.try_lock(wheels_dir() / ".lock")):
            return 0
        try:
            freed = 0
            for package in _all():
                if package not in spare and not _is_linked(package):
                    with contextlib.suppress(PermissionError):  # open, on Windows
                        freed += drop(package)
            return freed + sum(map(disk.remove_tree, _by_products()))
        finally:
            uv_lock.release()


def _all() -> list[Path]:
    found = (*wheels_dir().glob("archive-v*/*"), *disk.children(_conda_dir()))
    return [path for path in found if path.is_dir()]


def _by_products() -> list[Path]:
    patterns = [".tmp*", "builds-v*", "sdists-v*", *([] if _all() else ["*-v[0-9]*"])]
    return [_scrap_dir(), *(path for pattern in patterns for path in wheels_dir().glob(pattern))]


def _is_linked(package: Path) -> bool:
    return any(stat.S_ISREG(s.st_mode) and s.st_nlink > 1 for _, s in disk.walk(package))


def _runs_on(info: Path, python: str) -> bool:
    try:
        tags = (info / "WHEEL").read_text(errors="replace")
    except OSError:
        return True
    return any(tag in tags for tag in (f"cp{python.replace('.', '')}-", "Tag: py", "-abi3-"))


def _seal(package: Path) -> Path:
    return store_dir() / "seals" / package.name


def _conda_dir() -> Path:
    return store_dir() / "pkgs"


def _scrap_dir() -> Path:
    return store_dir() / "scrap"
