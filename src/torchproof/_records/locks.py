"""The locks and plans in an `envs` folder."""

import hashlib
import logging
from pathlib import Path

import msgspec

from torchproof._errors import InputError
from torchproof._model.lock import Lock
from torchproof._model.plan import Answer, StoredPlan
from torchproof._records.lock_text import SIGNATURE, format_lock, lock_filename, parse_lock
from torchproof._records.versioned import DamagedError, read_versioned
from torchproof._system.files import read_text, relative, shown, write_atomic

PLAN_FORMAT = 1

log = logging.getLogger(__name__)


class ForeignFileError(InputError):
    """A file stands where a lock would go, and torchproof didn't write it."""


def read_lock(path: Path) -> tuple[Lock, bool]:
    """The lock, and whether its pins are unedited."""
    text = read_text(path)
    if not text.startswith(SIGNATURE):
        raise ForeignFileError(
            "torchproof didn't write this file, and won't replace it",
            where=shown(path),
            remedy="Move it away, or set another `envs` folder or `name` in the config.",
        )
    return parse_lock(text, Path(shown(path)))


def write_lock(folder: Path, lock: Lock) -> Path:
    path = folder / lock_filename(lock.cell)
    write_atomic(path, format_lock(lock))
    return path


def read_all_locks(folder: Path) -> list[Lock]:
    """Every sound lock in the folder, whichever config wrote it."""
    locks = []
    for path in sorted(folder.glob("py*-torch*")):
        try:
            lock, unedited = read_lock(path)
        except ForeignFileError:
            continue
        except InputError as error:
            log.warning("%s", error)
            continue
        if not unedited:
            log.warning("%s was edited after it was verified, and is left out", shown(path))
        elif path.name == lock_filename(lock.cell):
            locks.append(lock)
    return locks


def read_plan(folder: Path, config: Path) -> dict[str, Answer]:
    stored = _decode_plan(_plan_path(folder, config))
    return stored.answers if stored else {}


def read_all_plans(folder: Path) -> list[StoredPlan]:
    return [plan for path in sorted(folder.glob("*.plan.json")) if (plan := _decode_plan(path))]


def write_plan(folder: Path, config: Path, answers: dict[str, Answer]) -> None:
    if answers == read_plan(folder, config):
        return
    # One request a line, so that a change reads well in a diff.
    encode = msgspec.json.encode
    lines = b",\n".join(b"%b:%b" % (encode(key), encode(answers[key])) for key in sorted(answers))
    owner = encode(relative(config, folder))
    content = b'{"format":%d,"owner":%b,"answers":{\n%b\n}}\n' % (PLAN_FORMAT, owner, lines)
    write_atomic(_plan_path(folder, config), content)


def _plan_path(folder: Path, config: Path) -> Path:
    # Configs with one name in different folders may share `envs`.
    owner = hashlib.sha256(relative(config, folder).encode()).hexdigest()[:6]
    return folder / f"{config.stem}-{owner}.plan.json"


def _decode_plan(path: Path) -> StoredPlan | None:
    if not path.exists():
        return None
    try:
        return read_versioned(path, StoredPlan, PLAN_FORMAT)
    except DamagedError as error:
        log.warning("%s is %s; `torchproof lock` writes it again", error.where, error.cause)
        return None
