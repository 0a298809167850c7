"""Shares cells out among runners, and hands that schedule from one job to the next."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from torchproof._catalog.selection import shard
from torchproof._errors import ExitCode, InputError, suggest
from torchproof._model import platform
from torchproof._model.cell import Cell
from torchproof._model.config import CI_FOLDER
from torchproof._system.files import read_text, write_atomic

# docs.github.com/en/actions/reference/limits: 256 jobs a run. The workflow has four besides.
MOST_JOBS = 256 - 4
# A shard is stopped after 330 minutes, which leaves a quarter of an hour for each of these.
CELLS_A_JOB = 22
GPU_VARIABLE = "TORCHPROOF_GPU_RUNNERS"

# docs.github.com/en/actions/reference/runners/github-hosted-runners
HOSTED = {
    platform.LINUX: "ubuntu-24.04",
    platform.LINUX_ARM: "ubuntu-24.04-arm",
    platform.WINDOWS: "windows-2025",
    platform.MACOS: "macos-15",
    platform.MACOS_INTEL: "macos-15-intel",
}


SCHEDULE = CI_FOLDER / "plan" / "schedule.json"
LOCKS = CI_FOLDER / "plan" / "locks.zip"
RESULTS = CI_FOLDER / "results"
BUNDLE = CI_FOLDER / "history.bundle"
_MAX_SCHEDULE_BYTES = 256 * 2**20


class Runner(Struct, frozen=True):
    platform: platform.Platform
    labels: tuple[str, ...]
    gpu: bool = False

    def takes(self, cell: Cell) -> bool:
        return cell.platform == self.platform and (bool(cell.cuda) or not self.gpu)


class Job(Struct, frozen=True):
    name: str
    config: str
    runner: Runner
    cells: tuple[str, ...]


class _GpuEntry(Struct, forbid_unknown_fields=True):
    os: str
    labels: Annotated[tuple[str, ...], Meta(min_length=1)]


def read_runners(gpu_runners: str) -> list[Runner]:
    """The hosted runners, and those that the repository variable names."""
    try:
        entries = msgspec.json.decode(gpu_runners.strip() or "[]", type=list[_GpuEntry])
    except msgspec.DecodeError as error:
        remedy = 'Write it as [{"os": "linux", "labels": ["self-hosted", "gpu"]}].'
        raise InputError(str(error), where=GPU_VARIABLE, remedy=remedy) from None
    runners = [Runner(where, (label,)) for where, label in HOSTED.items()]
    for entry in entries:
        if entry.os not in platform.PLATFORM_NAMES:
            remedy = suggest(entry.os, platform.PLATFORM_NAMES)
            raise InputError(f'"{entry.os}" is no OS', where=GPU_VARIABLE, remedy=remedy)
        runners.append(Runner(platform.PLATFORM_NAMES[entry.os], entry.labels, gpu=True))
    return list(dict.fromkeys(runners))


def fan_out(cells: Mapping[str, Sequence[Cell]], runners: Sequence[Runner]) -> list[Job]:
    """Shares out `cells`, by config, as jobs. Too many jobs make each exceed CELLS_A_JOB."""
    lots = [
        (config, runner, taken)
        for config, of_config in cells.items()
        for runner in runners
        if (taken := list(filter(runner.takes, of_config)))
    ]
    if len(lots) > MOST_JOBS:
        cause = f"these configs and runners need {len(lots)} jobs, and {MOST_JOBS} is the most"
        raise InputError(cause, remedy="Join some configs, or name fewer GPU runners.")
    size = CELLS_A_JOB
    while sum(math.ceil(len(taken) / size) for *_, taken in lots) > MOST_JOBS:
        size += 1
    jobs: list[Job] = []
    for config, runner, taken in lots:
        count = math.ceil(len(taken) / size)
        for part in filter(None, (shard(taken, n + 1, count) for n in range(count))):
            name = f"{len(jobs) + 1}-{runner.platform}{'-gpu' if runner.gpu else ''}"
            jobs.append(Job(name, config, runner, tuple(cell.id for cell in part)))
    return jobs


class SummaryLine(Struct, frozen=True):
    """A line of the summary, with what it means for the workflow's status."""

    heading: str
    text: str
    code: ExitCode


class Schedule(Struct, frozen=True):
    planned: datetime
    history: str | None  # the commit of the history that it was planned from
    configs: list[str]
    jobs: list[Job]
    remarks: list[SummaryLine]


def write_schedule(schedule: Schedule) -> None:
    write_atomic(SCHEDULE, msgspec.json.encode(schedule))


def read_schedule() -> Schedule:
    remedy = "`torchproof ci plan` writes it; every job must install the same torchproof."
    if not SCHEDULE.exists():
        raise InputError("there is no such file", where=SCHEDULE, remedy=remedy)
    try:
        return msgspec.json.decode(read_text(SCHEDULE, limit=_MAX_SCHEDULE_BYTES), type=Schedule)
    except msgspec.DecodeError as error:
        raise InputError(str(error), where=SCHEDULE, remedy=remedy) from None
