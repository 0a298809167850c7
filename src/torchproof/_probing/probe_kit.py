"""Writes the probe kit."""

import stat
from pathlib import Path

from torchproof._errors import InputError
from torchproof._probing.bundling import KIT_HEADER, kit_source
from torchproof._system.files import read_text, write_atomic


def write_kit(path: Path) -> None:
    """Replaces an earlier kit, and no other file."""
    if path.exists() and not (path.is_file() and _is_replaceable(path)):
        raise InputError(
            "this exists, and is not a probe kit",
            where=path,
            remedy="Name another file with --output.",
        )
    write_atomic(path, kit_source())
    path.chmod(path.stat().st_mode | stat.S_IXUSR)


def _is_replaceable(path: Path) -> bool:
    return path.stat().st_size == 0 or read_text(path).startswith(KIT_HEADER)
