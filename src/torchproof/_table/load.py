"""Makes the table of a project's folders."""

from collections.abc import Sequence
from pathlib import Path

from torchproof._index.settings import pytorch_url
from torchproof._model.config import Mirrors
from torchproof._model.lock import Lock
from torchproof._model.table import Table
from torchproof._records.facts import read_facts
from torchproof._records.locks import read_all_plans
from torchproof._records.runs import read_runs
from torchproof._table.fold import fold


def load_table(locks: Sequence[Lock], envs: Path, reports: Path, mirrors: Mirrors) -> Table:
    by_wheel = read_facts(reports)
    facts = {
        lock.cell.id: by_wheel[pin.hashes[0]]
        for lock in locks
        for pin in lock.pins
        if pin.name == "torch" and pin.hashes[0] in by_wheel
    }
    answers = [answer for plan in read_all_plans(envs) for answer in plan.answers.values()]
    absent = [absent for answer in answers for absent in answer.absent]
    return fold(locks, read_runs(reports), facts, absent, pytorch_url(mirrors))
