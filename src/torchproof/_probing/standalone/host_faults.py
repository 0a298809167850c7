"""Tells from how a check ended that the host stopped it, and not its own code or the lock."""

import os
import re
import shutil
import signal
import sys
from collections.abc import Iterable
from pathlib import Path

from torchproof._probing.standalone.judging import Ended

_FULL_DISK_BYTES = 4 * 2**20
_LAST_LINES = 10
# Of address space: what loading torch can take, and what CUDA can reserve.
_ROOM_TO_LOAD, _ROOM_FOR_CUDA = 2**34, 2**40
# By number, as on Linux and macOS. A program's own faults end in others, such as SIGSEGV.
_SENT_FROM_OUTSIDE = {1: "HUP", 2: "INT", 3: "QUIT", 9: "KILL", 15: "TERM", 24: "XCPU", 25: "XFSZ"}
_CHILD_KILLED = re.compile(
    r"is killed by signal: (Killed|Terminated)|died with exit code -(9|15)\b"
)
_NO_SPACE = re.compile(
    r"[]:] (No space left on device|Disk quota exceeded|There is not enough space)"
)
_NO_MEMORY = re.compile(
    r"MemoryError|bad_alloc|[Cc]an(no|')t allocate memory(?! in static TLS)|"
    r"failed to map segment|cannot map zero"
    r"|can't start new thread|(pthread_create|[Tt]hread creation|allocation( still)?) failed"
)
_BAD_BYTECODE = re.compile(r"in _compile_bytecode\n(?:.*\n){0,2}?.*(?:EOFError|bad marshal data)")


def host_fault(
    ended: Ended, reason: str, builtin: bool, folders: Iterable[Path]
) -> tuple[str, str]:
    """For a check that went wrong: the id of the host's fault and the evidence, or two blanks.

    A user's tests may print anything on the way, so only their last lines are read.
    """
    lines = ended.output.strip().splitlines()
    said = "\n".join([*(lines if builtin else lines[-_LAST_LINES:]), reason])
    limit = _memory_limit(_ROOM_FOR_CUDA)
    died = ended.timed_out or ended.returncode in (-signal.SIGSEGV, -signal.SIGABRT)
    # Under a limit, our own probes' libraries also just crash, hang, or blame the GPU.
    crashed = died and _memory_limit(_ROOM_TO_LOAD)
    strained = builtin and (crashed or (limit and "out of memory" in said))
    if _BAD_BYTECODE.search(ended.output):
        return "damaged-cache", "a .pyc file is damaged"
    if _NO_SPACE.search(said) or any(map(_is_full, folders)):
        return "disk-full", "the disk is full"
    if strained or (_NO_MEMORY.search(said) and (builtin or limit)):
        return "memory-limit", limit or "memory ran out"
    if _signal(ended) or (builtin and _CHILD_KILLED.search(said)):
        return "killed-from-outside", f"stopped from outside by {_signal(ended) or 'a signal'}"
    if ended.suspended and (ended.timed_out or builtin):
        return "job-suspended", "the job was suspended"
    return "", ""


def _signal(ended: Ended) -> str:
    """The signal from outside that ended it, if any. A shell in between adds 128 to its number."""
    code = ended.returncode
    name = _SENT_FROM_OUTSIDE.get(-code if code < 0 else code - 128)
    return f"SIG{name}" if name and not ended.timed_out and sys.platform != "win32" else ""


def _is_full(folder: Path) -> bool:
    usage = shutil.disk_usage(str(folder))
    return usage.free < _FULL_DISK_BYTES and os.access(str(folder), os.W_OK)


def _memory_limit(below: int) -> str:
    if sys.platform != "win32":
        import resource

        for flag, kind in (("-v", resource.RLIMIT_AS), ("-d", resource.RLIMIT_DATA)):
            soft = resource.getrlimit(kind)[0]
            if 0 <= soft < below:
                return f"memory is limited by `ulimit {flag} {soft // 1024}`"
    return ""
