"""Says who is using what in the cache, across threads and processes.

A name has one gate, which one party passes at a time, and any number of holds. Holds are taken
inside the gate, so whoever is in the gate and sees none may remove what the name stands for.
Both are file locks, which the system drops when their owner dies.
"""

import contextlib
import logging
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from torchproof._system import process
from torchproof._system.disk import children
from torchproof._system.files import store_dir

_POLL_SECONDS = 0.05
_PATIENT_POLLS = 100

log = logging.getLogger(__name__)


@contextlib.contextmanager
def gate(name: str) -> Iterator[None]:
    for _ in _turns():
        if lock := try_lock(_folder() / f"{name}.gate"):
            try:
                yield
            finally:
                lock.release()
            return


@contextlib.contextmanager
def hold(name: str) -> Iterator[None]:
    """Marks the name as in use. Enter it inside the name's gate; any thread may leave it."""
    path = _folder() / f"{name}.{secrets.token_hex(8)}.hold"
    lock = try_lock(path)
    try:
        yield
    finally:
        if lock:
            lock.release()
        with contextlib.suppress(OSError):
            path.unlink()


@contextlib.contextmanager
def shared(name: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with gate(name):
            stack.enter_context(hold(name))
        yield


@contextlib.contextmanager
def alone(name: str, *, wait: bool = False) -> Iterator[bool]:
    """Whether nobody holds the name. If so, nobody can until the block ends."""
    for _ in _turns():
        if lock := try_lock(_folder() / f"{name}.gate"):
            try:
                if not is_held(name):
                    yield True
                    return
            finally:
                lock.release()
        if not wait:
            yield False
            return


def is_held(name: str) -> bool:
    # Ask this inside the name's gate. It clears the holds of those who died.
    for path in children(_folder()):
        if path.name.startswith(f"{name}.") and path.suffix == ".hold":
            if not (lock := try_lock(path)):
                return True
            lock.release()
            with contextlib.suppress(OSError):
                path.unlink()
    return False


def try_lock(path: Path) -> BaseFileLock | None:
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def _folder() -> Path:
    return store_dir() / "holds"


def _turns() -> Iterator[None]:
    """Paces a poll, since Ctrl-C can't interrupt a worker thread that is blocked on a lock."""
    polls = 0
    while True:
        yield
        process.raise_if_cancelled()
        time.sleep(_POLL_SECONDS)
        if (polls := polls + 1) == _PATIENT_POLLS:
            log.info("waiting for another build that uses the same cache")
