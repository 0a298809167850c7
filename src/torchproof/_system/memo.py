"""Remembers slow answers on disk, between commands."""

import contextlib
import hashlib
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from torchproof._system.files import work_dir, write_atomic

Value = TypeVar("Value")

_turns: defaultdict[Path, threading.Lock] = defaultdict(threading.Lock)


def remembered(
    topic: str,
    key: str,
    kind: type[Value],
    compute: Callable[[], Value],
    *,
    newer_than: float = 0.0,
) -> Value:
    """The stored answer if it was written after `newer_than`, else a fresh one."""
    path = work_dir("answers") / topic / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with _turns[path]:  # threads that ask the same thing wait for one answer
        with contextlib.suppress(OSError, msgspec.DecodeError):
            written, _, stored = path.read_bytes().partition(b"\n")
            if msgspec.json.decode(written, type=float) >= newer_than:
                return msgspec.json.decode(stored, type=kind)
        value = compute()
        with contextlib.suppress(OSError):  # a read-only or full cache only costs time
            write_atomic(path, b"%f\n%b" % (time.time(), msgspec.json.encode(value)), durable=False)
        return value
