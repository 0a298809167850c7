"""The folder that `sync` fills: whether it is ours, and what it holds."""

import contextlib
import csv
import glob
import hashlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from packaging.utils import canonicalize_name

from torchproof._errors import InputError, ToolError
from torchproof._model.host import SITE_PATTERNS
from torchproof._records.versioned import DamagedRecordError, read_versioned
from torchproof._store.pythons import SYNC_MARKER
from torchproof._store.source.git import refuse_to_lose_work
from torchproof._system import disk
from torchproof._system.files import move, shown, store_dir, write_atomic

MARKER_FORMAT = 1


class Marker(Struct):
    format: int = MARKER_FORMAT
    root: str = ""  # an environment doesn't survive a move
    python: str = ""  # "3.11"; empty until the environment has one
    conda: list[str] = []  # the files of its conda packages
    cell: str = ""
    gpus: list[str] = []  # the compute capabilities that it was made for
    imported: str = ""  # the lock and the list for which the `packages` probe last passed
    installed: dict[str, tuple[str, str]] = {}  # by name: what it was made from, and its version


def read_marker(root: Path) -> Marker:
    """Refuses a folder that is neither empty nor ours."""
    remedy = "Name another with --target, or remove it yourself."
    if root.is_relative_to(store_dir().resolve()):
        raise InputError(
            "it is in torchproof's cache", where=shown(root), remedy="Name another --target."
        )
    if (root / SYNC_MARKER).is_file():
        try:
            return read_versioned(root / SYNC_MARKER, Marker, MARKER_FORMAT)
        except DamagedRecordError:
            return Marker()
    if os.path.lexists(root) and (not root.is_dir() or any(root.iterdir())):
        cause = "torchproof didn't make this, so it is left as it is"
        raise InputError(cause, where=shown(root), remedy=remedy)
    return Marker()


def write_marker(root: Path, marker: Marker) -> None:
    write_atomic(root / SYNC_MARKER, msgspec.json.format(msgspec.json.encode(marker)))


@contextlib.contextmanager
def emptied(root: Path) -> Iterator[None]:
    """Gives an empty folder of ours. If the block fails, what was there is put back."""
    existed, aside = root.exists(), root.with_name(f"{root.name}.old-{secrets.token_hex(3)}")
    is_filled = bool(disk.children(root))  # an empty one may be a mount point
    for checkout in root.glob("src/*/*"):
        refuse_to_lose_work(checkout)
    with _as_the_targets_fault(root):
        if is_filled:
            move(root, aside)
    try:
        with _as_the_targets_fault(root):
            write_marker(root, Marker())
        write_atomic(root / ".gitignore", "*\n")
        yield
    except BaseException:
        disk.remove_tree(root)
        if is_filled:
            move(aside, root)
        elif existed:
            root.mkdir(exist_ok=True)
        raise
    # Also any that a killed sync left.
    for marker in root.parent.glob(f"{glob.escape(root.name)}.old-{'[0-9a-f]' * 6}/{SYNC_MARKER}"):
        disk.remove_tree(marker.parent)


@contextlib.contextmanager
def _as_the_targets_fault(root: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"no environment can be made here: {error.strerror}"
        raise ToolError(cause, where=shown(root), remedy="Name another --target.") from None


def installed_from(root: Path, name: str) -> str:
    """Changes when pip puts another build of a package in its place."""
    records = (p for site in SITE_PATTERNS for p in root.glob(f"{site}/*-*.dist-info/RECORD"))
    own = (p for p in records if canonicalize_name(p.parent.name.partition("-")[0]) == name)
    return next((hashlib.sha256(path.read_bytes()).hexdigest()[:16] for path in own), "")


def whole_packages(root: Path) -> dict[str, str]:
    """The version of each package that is installed, with no file missing."""
    sites = {site.resolve() for pattern in SITE_PATTERNS for site in root.glob(pattern)}
    found: dict[str, str] = {}
    for site in sites:
        found |= {canonicalize_name(link.stem): "" for link in site.glob("*.egg-link")}
        for info in site.glob("*-*.dist-info"):
            name, _, version = info.stem.partition("-")
            if _is_whole(info):
                found[canonicalize_name(name)] = version
    return found


def _is_whole(info: Path) -> bool:
    # Packages share files, as NVIDIA's for two CUDAs do, and removing one takes the other's.
    with (
        contextlib.suppress(OSError, csv.Error),
        (info / "RECORD").open(encoding="utf-8", errors="replace", newline="") as record,
    ):
        names = (row[0] for row in csv.reader(record) if row)
        needed = (name for name in names if not name.endswith((".pyc", "/direct_url.json")))
        return all(os.path.lexists(os.path.join(info.parent, name)) for name in needed)
    return False
