"""The plan that is stored beside a config's locks."""

import hashlib
import logging
from pathlib import Path

import msgspec
from msgspec import Struct

from torchproof._model.cell import Answer
from torchproof._records.versioned import DamagedRecordError, read_versioned
from torchproof._system.files import relative, write_atomic

PLAN_FORMAT = 1

log = logging.getLogger(__name__)


class StoredPlan(Struct, frozen=True):
    """A config's plan, kept beside the locks so that ranges stay put and reruns need no network."""

    format: int
    owner: str  # the config, relative to this file's folder
    answers: dict[str, Answer]  # by request


def read_plan(folder: Path, config: Path) -> dict[str, Answer]:
    stored = _decode_plan(_plan_path(folder, config))
    return stored.answers if stored else {}


def read_all_plans(folder: Path) -> list[StoredPlan]:
    return [plan for path in sorted(folder.glob("*.plan.json")) if (plan := _decode_plan(path))]


def write_plan(folder: Path, config: Path, answers: dict[str, Answer]) -> None:
    if answers == read_plan(folder, config):
        return
    # One request a line, so that a change reads well in a diff.
    encode = msgspec.json.encode
    lines = b",\n".join(b"%b:%b" % (encode(key), encode(answers[key])) for key in sorted(answers))
    owner = encode(relative(config, folder))
    content = b'{"format":%d,"owner":%b,"answers":{\n%b\n}}\n' % (PLAN_FORMAT, owner, lines)
    write_atomic(_plan_path(folder, config), content)


def _plan_path(folder: Path, config: Path) -> Path:
    # Configs with one name in different folders may share `envs`.
    owner = hashlib.sha256(relative(config, folder).encode()).hexdigest()[:6]
    return folder / f"{config.stem}-{owner}.plan.json"


def _decode_plan(path: Path) -> StoredPlan | None:
    if not path.exists():
        return None
    try:
        return read_versioned(path, StoredPlan, PLAN_FORMAT)
    except DamagedRecordError as error:
        log.warning("%s is %s; `torchproof lock` writes it again", error.where, error.cause)
        return None
