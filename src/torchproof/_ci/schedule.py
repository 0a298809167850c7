"""What one job of the workflow hands to the next. The workflow file names these paths too."""

from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from torchproof._ci.fanout import Job
from torchproof._errors import ExitCode, InputError
from torchproof._system.files import read_text, write_atomic

FOLDER = Path("torchproof-ci")
SCHEDULE = FOLDER / "plan" / "schedule.json"
LOCKS = FOLDER / "plan" / "locks.zip"
RESULTS = FOLDER / "results"
BUNDLE = FOLDER / "history.bundle"
_MAX_SCHEDULE_BYTES = 256 * 2**20


class Remark(Struct, frozen=True):
    """A line of the summary, with what it means for the workflow's status."""

    heading: str
    text: str
    code: ExitCode


class Schedule(Struct, frozen=True):
    planned: datetime
    history: str | None  # the commit of the history that it was planned from
    configs: list[str]
    jobs: list[Job]
    remarks: list[Remark]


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
