from types import SimpleNamespace

import pytest

from torchproof._index.conda import pin_of
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock, Pin
from torchproof._resolve.conda import locker
from torchproof._resolve.conda.asks import parse_spec
from torchproof._resolve.conda.cell import lock_conda
from torchproof._resolve.conda.question import Ask, Question
from torchproof._resolve.problem import LockJob, Needs


@pytest.fixture(autouse=True)
def _solver(request, monkeypatch):
    """conda-lock has to be downloaded, so only real tests run it; py-rattler stands in."""

    def solve(view, wanted, system, mirrors):
        asks = tuple(Ask(parse_spec(name), name) for name in wanted)
        return [pin_of(record) for record in Question(view, system, asks).trial().values()]

    if not request.node.get_closest_marker("real"):
        monkeypatch.setattr(locker, "run_conda_lock", solve)


@pytest.fixture
def lock(channel, monkeypatch):
    """Locks a cell. `lock.asked` gathers what was left to the wheel locker."""

    def wheel_locking(job, locker, index, torch, provided):
        run.asked.append((job.needs.requirements, provided))
        names = [text.partition("=")[0].partition("[")[0] for text in job.needs.requirements]
        wheels = Lock(job.cell, tuple(Pin(name, "1", ("0" * 64,)) for name in names), size=7)
        return SimpleNamespace(lock=lambda: wheels, demands=[])

    monkeypatch.setattr("torchproof._resolve.conda.cell.WheelLocking", wheel_locking)

    def run(*requirements, torch="2.5.1", variant="cpu", conda=(), constraints=(), **options):
        cell = Cell("3.11", torch, variant, "linux", "x86_64", "conda-forge")
        needs = Needs(requirements, constraints, conda_requirements=conda)
        return lock_conda(LockJob(cell, needs, **options), channel.mirrors, None, None)

    run.asked = []
    return run
