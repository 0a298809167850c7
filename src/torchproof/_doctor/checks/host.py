"""The limits that DataLoader workers and NCCL run into. One that is only tight is a note."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from torchproof._doctor import observations
from torchproof._doctor.subject import Fault, Remark, Subject
from torchproof._knowledge.faults import finding
from torchproof._probing.sharing import cores

MIB = 2**20
# One float32 batch of 32 images of 3 x 224 x 224, for each of two workers.
LEAST_SHARED_BYTES = 2 * 32 * 3 * 224 * 224 * 4
ADVISED_SHARED_BYTES = 1024 * MIB  # NCCL's troubleshooting guide
USUAL_OPEN_FILES = 1024  # Linux's default
KEPT_BATCHES = 500
FEWEST_WORKERS = 2

_RAISED_OPEN_FILES = 8192
_CGROUP_FILES = (
    ("", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@dataclass(frozen=True)
class Resources:
    memory: int  # bytes that new processes can have
    cores: int
    shared_memory: int | None = None  # bytes free in /dev/shm; this and the next are Linux's
    open_files: tuple[int, int] | None = None  # the soft limit, and the hard one


def read_resources() -> Resources:
    memory = psutil.virtual_memory().available
    if sys.platform == "win32":
        with contextlib.suppress(OSError, RuntimeError):  # its performance counters can be off
            memory += psutil.swap_memory().free
    if sys.platform != "linux":
        return Resources(memory, cores())
    import resource

    shared = shutil.disk_usage("/dev/shm").free if os.access("/dev/shm", os.W_OK) else 0
    memory = min([memory, *cgroup_room(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])
    return Resources(memory, cores(), shared, resource.getrlimit(resource.RLIMIT_NOFILE))


def cgroup_room(membership: Path, mount: Path) -> Iterator[int]:
    """What is left under each memory limit of a container or a Slurm job."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        for controller, limit, usage, cache in _CGROUP_FILES:
            if controller not in controllers.split(","):
                continue
            inner = Path(group.lstrip("/"))
            for folder in (mount / controller / part for part in (inner, *inner.parents)):
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    active = cache.replace("inactive", "active")
                    yield room + int(stat.get(cache, 0)) + int(stat.get(active, 0))


def check_host(subject: Subject, resources: Resources) -> Iterator[Remark]:
    if resources.shared_memory is not None:
        yield from _check_shared_memory(resources.shared_memory)
    if subject.imported.error:
        return
    if resources.open_files and 0 < resources.open_files[0] < USUAL_OPEN_FILES:
        yield _check_open_files(subject, *resources.open_files)
    if subject.imported.private_bytes:
        yield from _check_memory(subject, resources)


def _check_shared_memory(free: int) -> Iterator[Remark]:
    fact = f"/dev/shm has {free // MIB} MiB free"
    if free < LEAST_SHARED_BYTES:
        need = f"two workers with a batch of 32 images each need {LEAST_SHARED_BYTES // MIB} MiB"
        summary = "There is too little shared memory for DataLoader workers."
        yield Fault(finding("worker-shared-memory", [fact, need], summary=summary))
    elif free < ADVISED_SHARED_BYTES:
        yield (
            f"{fact}. Workers with large batches, and NCCL, need more: "
            "--shm-size=1g or more for a container."
        )


def _check_open_files(subject: Subject, soft: int, hard: int) -> Remark:
    def load(limit: int, strategy: str = "file_descriptor") -> observations.Batches:
        python, variables = subject.environment.python, subject.variables
        return observations.keep_batches(python, variables, KEPT_BATCHES, strategy, limit)

    fact = f"the open-file limit is {soft} (hard limit {hard}), below the usual {USUAL_OPEN_FILES}"
    seen = load(soft)
    if not any(sign in seen.error for sign in ("open files", "ancdata")):
        return f"{fact.capitalize()}. Each batch that is kept from a worker takes one."
    # A privileged user may raise the hard limit too; the trial tells.
    raised = min(hard, _RAISED_OPEN_FILES) if hard >= USUAL_OPEN_FILES else _RAISED_OPEN_FILES
    worked = f"it worked: all {KEPT_BATCHES} batches were kept."
    if load(raised).kept == KEPT_BATCHES:
        remedy, command = f"Raise the limit. Tried here, and {worked}", f"ulimit -n {raised}"
    else:
        command = ""
        remedy = (
            "Raise the limit where it was set: an earlier `ulimit -n`, limits.conf, or a "
            "container's --ulimit nofile. Or call "
            '`torch.multiprocessing.set_sharing_strategy("file_system")` in your script.'
        )
        if load(soft, "file_system").kept == KEPT_BATCHES:
            remedy += f" That call was tried here, and {worked}"
    failure = observations.last_line(seen.error)
    evidence = [fact, f"keeping {KEPT_BATCHES} batches from two workers fails: {failure}"]
    return Fault(finding("open-files-limit", evidence, remedy=remedy, command=command))


def _check_memory(subject: Subject, resources: Resources) -> Iterator[Remark]:
    each = subject.imported.private_bytes
    workers = max(resources.memory // each - 1, 0)
    fact = (
        f"{resources.memory // MIB} MiB of memory is free and each process that imports torch "
        f"takes {each // MIB} MiB, which leaves room for {workers} spawned worker(s) "
        "before any data"
    )
    if workers < FEWEST_WORKERS:
        kind = "paging-file" if subject.host.os == "windows" else "worker-out-of-memory"
        summary = "There is too little memory for DataLoader workers."
        yield Fault(finding(kind, fact, summary=summary))
    elif workers < resources.cores:
        yield f"{fact}. Keep num_workers below that, although there are {resources.cores} cores."
