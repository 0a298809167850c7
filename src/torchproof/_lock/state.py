"""Tells, with no network, whether a cell's lock still matches its inputs."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchproof._errors import InputError
from torchproof._lock.plan import describe_files
from torchproof._model.cell import Cell
from torchproof._model.config import Config, Request
from torchproof._model.lock import Lock
from torchproof._records.lock_text import NewerLockError, lock_filename
from torchproof._records.locks import ForeignFileError, read_lock
from torchproof._system.files import relative, shown
from torchproof._system.redact import without_credentials


@dataclass(frozen=True)
class LockState:
    cell: Cell
    request: Request
    path: Path
    inputs: str
    lock: Lock | None
    problem: str = ""  # why it can't be used as it is
    other_owner: str = (
        ""  # another config wrote it from the same inputs, and only that may change it
    )


def lock_state(config: Config, cell: Cell, request: Request) -> LockState:
    path, inputs = config.envs / lock_filename(cell), _inputs_digest(config, request)
    if not path.exists():
        return LockState(cell, request, path, inputs, None, "it has no lock")
    try:
        lock, unedited = read_lock(path)
    except (ForeignFileError, NewerLockError):
        raise
    except InputError as error:
        return LockState(cell, request, path, inputs, None, f"its lock is damaged: {error.cause}")
    problem = ""
    if lock.inputs != inputs or lock.cell != cell:
        problem = "its inputs have changed"
    elif not unedited:
        problem = "its lock was edited"
    owner = _other_owner(config, request, lock)
    if owner and problem:
        raise InputError(
            f"this lock belongs to {owner}, and doesn't match this config",
            where=shown(path),
            remedy="Set a `name` or another `envs` in the config; with --from, another --output.",
        )
    return LockState(cell, request, path, inputs, lock, problem, owner)


def owner_name(config: Config) -> str:
    return relative(config.path, config.envs)


def _other_owner(config: Config, request: Request, lock: Lock) -> str:
    """The lock of a config that was renamed or deleted may be taken over.

    So may that of `lock --from FILE`, by a config that asks for that file and nothing more.
    """
    owner = lock.owner.encode().decode("unicode_escape")  # the header is ASCII
    path = (config.envs / owner).resolve()
    own = (config.path, *(() if request.requirements else request.from_files[:1]))
    is_ours = any(path == file.resolve() for file in own)
    return shown(path) if not is_ours and path.is_file() else ""


def _inputs_digest(config: Config, request: Request) -> str:
    lines = sorted(map(_canonical, request.requirements))
    lines += [describe_files(request), f"limits {config.limits}", f"as-of {config.as_of}"]
    lines += [f"locker {config.locker}"] if config.locker == "pip-tools" else []
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]


def _canonical(text: str) -> str:
    requirement = Requirement(text)
    requirement.name = canonicalize_name(requirement.name)
    return without_credentials(str(requirement))
