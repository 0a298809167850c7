"""JSON files that carry a format number."""

import logging
import secrets
from pathlib import Path
from typing import TypeVar

import msgspec

from torchproof._errors import InputError
from torchproof._system.files import read_text, shown

Value = TypeVar("Value")

MAX_BYTES = 256 * 2**20

log = logging.getLogger(__name__)


class DamagedRecordError(InputError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"damaged ({cause})", where=shown(path), remedy="Restore or delete it.")
        self.path = path


class _Header(msgspec.Struct):
    format: int


def read_versioned(path: Path, kind: type[Value], newest: int) -> Value:
    # A file from a later release is refused, which is not the same as damaged.
    text = read_text(path, limit=MAX_BYTES)
    try:
        written_as = msgspec.json.decode(text, type=_Header).format
        if written_as <= newest:
            return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DamagedRecordError(path, error) from error
    raise InputError(
        f"it has format {written_as}, and this torchproof reads up to {newest}",
        where=shown(path),
        remedy="Upgrade torchproof.",
    )


def leave_out(error: DamagedRecordError) -> None:
    log.warning("%s is %s, and is left out", error.where, error.cause)


def set_aside(error: DamagedRecordError) -> None:
    """Renames the file to `*.damaged`. Only for a command that writes records of that kind."""
    path = error.path
    aside = path.with_suffix(".json.damaged")
    if aside.exists():
        aside = path.with_suffix(f".{secrets.token_hex(3)}.json.damaged")
    try:
        path.replace(aside)
    except OSError:  # a read-only folder, or another run was first
        leave_out(error)
    else:
        log.warning("%s is %s; set aside as %s", error.where, error.cause, aside.name)
