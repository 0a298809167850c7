"""What was read from each wheel, kept in a `reports` folder by the wheel's sha256."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
from filelock import FileLock

from torchproof._model.build import BuildFacts
from torchproof._records.versioned import DamagedRecordError, leave_out, read_versioned, set_aside
from torchproof._system.files import store_dir, write_atomic

FACTS_FORMAT = 1
FACTS_FILE = "inspected.json"


class _Stored(msgspec.Struct):
    wheels: dict[str, BuildFacts]


def read_facts(reports: Path, *, set_aside_damaged: bool = False) -> dict[str, BuildFacts]:
    path = reports / FACTS_FILE
    if not path.exists():
        return {}
    try:
        return read_versioned(path, _Stored, FACTS_FORMAT).wheels
    except DamagedRecordError as error:
        (set_aside if set_aside_damaged else leave_out)(error)
        return {}


def add_facts(reports: Path, facts: Mapping[str, BuildFacts]) -> None:
    """Join `facts` to what the file holds. A wheel that is already there stays as it is."""
    with _turn_at(reports):
        stored = read_facts(reports, set_aside_damaged=True)
        if facts.keys() <= stored.keys():
            return
        # One wheel a line, by name, so that a change reads well in a diff.
        wheels = sorted({**facts, **stored}.items(), key=lambda item: (item[1].filename, item[0]))
        lines = b",\n".join(b":".join(map(msgspec.json.encode, wheel)) for wheel in wheels)
        content = b'{"format":%d,"wheels":{\n%b\n}}\n' % (FACTS_FORMAT, lines)
        write_atomic(reports / FACTS_FILE, content)


def _turn_at(reports: Path) -> FileLock:
    """The lock on a reports folder. Its file lies in the cache, where nobody commits it."""
    folder = store_dir() / "turns"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / hashlib.sha256(bytes(reports.resolve())).hexdigest()[:32])
