"""Finds the processes that descend from a child of torchproof, and ends those it left behind.

Each child gets a variable of its own, which its descendants inherit even if they leave its process
group. The value names the torchproof that started it. Run as a script, this ends those that carry
the variable in its argument, so it imports nothing of the package.
"""

import contextlib
import functools
import os
import platform
import secrets
import sys
import zlib
from collections.abc import Iterator

import psutil

_PREFIX = "TORCHPROOF_TREE_"


def new_marker() -> tuple[str, str]:
    """The name and the value of a child's variable."""
    return _PREFIX + secrets.token_hex(8).upper(), f"{os.getpid()}@{_id_space()}"


def marked(name: str) -> list[psutil.Process]:
    return [member for member, variables in _processes() if name in variables]


def end_marked(name: str) -> None:
    for _ in range(20):  # again, for children that were forked while their parent died
        if not (members := marked(name)):
            return
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
        psutil.wait_procs(members, timeout=0.05)


@functools.cache
def end_abandoned() -> None:
    """Once in a process: end what dead runs left, which may hold a GPU or one of uv's locks."""
    found = {pair for _, each in _processes() for pair in each.items() if _PREFIX in pair[0]}
    for name, owner in found:
        if name.startswith(_PREFIX) and name not in os.environ and _is_dead(owner):
            end_marked(name)


def _is_dead(owner: str) -> bool:
    # Only what is certain: an id of another host or container, or one used again, proves none.
    pid, _, space = owner.partition("@")
    if space != _id_space() or not pid.isdecimal():
        return False
    with contextlib.suppress(psutil.Error):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return not psutil.pid_exists(int(pid))


def _id_space() -> str:
    namespace = 0
    with contextlib.suppress(OSError):  # only Linux has them
        namespace = os.stat("/proc/self/ns/pid").st_ino
    # As a number, since a probe may print its variables and results hold no host name.
    return f"{zlib.crc32(os.fsencode(platform.node()))}.{namespace}"


def _processes() -> Iterator[tuple[psutil.Process, dict[str, str]]]:
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            candidate = psutil.Process(pid)
            yield candidate, candidate.environ()


if __name__ == "__main__":
    end_marked(sys.argv[1])
