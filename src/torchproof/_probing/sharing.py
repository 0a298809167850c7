"""Decides how many probes run at once, on the machine's cores and on its GPUs."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock
import psutil

from torchproof._system import process

_MOST_AT_ONCE = 16
_BYTES_A_PROBE = 2**30
_BYTES_A_CELL = 6 * 2**30
_POLL_SECONDS = 0.5


def at_once() -> int:
    return min(cores(), psutil.virtual_memory().available // _BYTES_A_PROBE, _MOST_AT_ONCE)


def cells_at_once() -> int:
    """One cell leaves cores idle: its import runs alone, and its DataLoader probe outlasts all."""
    roomy = psutil.virtual_memory().available >= 2 * _BYTES_A_CELL
    return 2 if roomy and cores() > 1 else 1


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))  # a scheduler may have given us fewer
    return os.cpu_count() or 1


@contextlib.contextmanager
def gpu_turn(*, needed: bool) -> Iterator[None]:
    """Keeps this user's other runs off the GPUs."""
    inside_a_probe = "TORCHPROOF_GPUS" in os.environ  # which has the turn already
    with contextlib.ExitStack() as held:
        if needed and not inside_a_probe:
            user = "user" if sys.platform == "win32" else os.getuid()  # it has a folder for each
            # Not in the cache, which machines may share.
            turn = filelock.FileLock(Path(tempfile.gettempdir(), f"torchproof-{user}-gpu.lock"))
            while not turn.is_locked:
                process.raise_if_cancelled()
                with contextlib.suppress(filelock.Timeout):
                    held.enter_context(turn.acquire(timeout=_POLL_SECONDS))
        yield


class GpuMemory:
    """Lets probes in while their needs fit together. One that needs more than all runs alone."""

    def __init__(self, spare_mib: int) -> None:
        self._spare, self._taken = spare_mib, 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def taking(self, mib: int) -> Iterator[None]:
        with self._changed:
            while mib and self._taken and self._taken + mib > self._spare:
                process.raise_if_cancelled()
                self._changed.wait(_POLL_SECONDS)
            self._taken += mib
        try:
            yield
        finally:
            with self._changed:
                self._taken -= mib
                self._changed.notify_all()
