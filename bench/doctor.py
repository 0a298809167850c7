"""`doctor` on a healthy environment, against the first release's, in CPU seconds."""

import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.rig import Rig, Row
from torchproof._model.config import Mirrors
from torchproof._records.locks import read_lock
from torchproof._store.store import Store

REPOSITORY = Path(__file__).parents[1]
LOCK = REPOSITORY / "envs" / "py3.10-torch1.13.1-cu117-linux-x86_64-pypi.txt"
FIRST_RELEASE = "8581a6d"
TURNS = 3


def doctor(scratch: Path) -> Iterator[Row]:
    lock, _ = read_lock(LOCK)
    with Rig(scratch / "doctor", []) as rig, Store(Mirrors()).lease(lock) as environment:
        archive, first = rig.folder / "first.tar", rig.folder / "first"
        rig.timed(["git", "-C", REPOSITORY, "archive", "-o", archive, FIRST_RELEASE])
        shutil.unpack_archive(archive, first)
        command = [sys.executable, "-m", "torchproof", "doctor", "--python", str(environment.root)]

        def cpu_seconds(variables: dict[str, str]) -> float:
            before = _busy_seconds()
            rig.timed(command, variables)
            return _busy_seconds() - before

        rig.timed([environment.python, "-c", "import torch"])  # in use, it has its bytecode
        turns = [
            (cpu_seconds({}), cpu_seconds({"PYTHONPATH": str(first / "src")})) for _ in range(TURNS)
        ]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    against = f"{FIRST_RELEASE}: {theirs:.1f} CPU s"
    yield Row("doctor, torch 1.13.1", f"{ours:.1f} CPU s", against, f"{ours / theirs:.2f} of it")


def _busy_seconds() -> float:
    """The whole machine's. A process's own count leaves out the descendants that it detached."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system)
