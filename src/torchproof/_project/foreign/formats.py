"""Tells another tool's lock by its content, and reads it."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torchproof._errors import InputError
from torchproof._project.foreign.lock import PYTHONS, ForeignLock
from torchproof._project.foreign.poetry import read_poetry_lock
from torchproof._project.foreign.pylock import read_pylock
from torchproof._project.foreign.source import ENTRY, Source, parse_toml
from torchproof._project.foreign.uv import read_uv
from torchproof._system.files import read_text

# A lock lists every wheel of every package, so it outgrows the limits on written files.
MAX_LOCK_BYTES = 64 * 2**20
# The second pair of keys is uv's, for a lock whose entries are inline tables.
_STARTS_AS_LOCK = re.compile(
    r"(?m)^[ \t]*lock-version\s*=|^version = \d+\n(?:revision = \d+\n)?requires-python ="
)


def lock_in(path: Path) -> ForeignLock | None:
    """None where the file is no uv.lock, poetry.lock or pylock.toml."""
    text = read_text(path, limit=MAX_LOCK_BYTES)
    if not ENTRY.search(text) and not _STARTS_AS_LOCK.search(text):
        return None
    table = parse_toml(path, text)
    reader = _reader_of(table)
    lock = reader(Source(path, text, table)) if reader else None
    if lock and not lock.targets:
        cause = "this lock is for no Python and platform that torchproof knows"
        raise InputError(cause, where=path, remedy=f"It takes CPython {PYTHONS[0]} or newer.")
    return lock


def read_foreign_lock(path: Path) -> ForeignLock:
    if lock := lock_in(path):
        return lock
    raise InputError(
        "this is no uv.lock, poetry.lock or pylock.toml",
        where=path,
        remedy="Give one of those. For other dependency files, use `torchproof lock --from`.",
    )


def _reader_of(table: dict[str, Any]) -> Callable[[Source], ForeignLock] | None:
    if "lock-version" in table:
        return read_pylock
    if table.keys() >= {"version", "requires-python"}:
        return read_uv
    metadata, entries = table.get("metadata"), table.get("package")
    tables = [metadata, *(entries if isinstance(entries, list) else ())]
    is_poetrys = any(isinstance(each, dict) and "python-versions" in each for each in tables)
    return read_poetry_lock if is_poetrys else None
