"""A stored run is a fact, also when a later release wrote it."""

import json
import shutil

import pytest

from support.cli import REPOSITORY, torchproof
from torchproof._model.config import Mirrors
from torchproof._records.locks import read_lock
from torchproof._records.runs import read_runs
from torchproof._table.fold import load_table

RUN = next((REPOSITORY / "tests/formats/1/reports/runs").iterdir())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RUN.parents[2], tmp_path / "p", ignore=shutil.ignore_patterns("from"))


def edit(folder, change):
    path = folder / "reports/runs" / RUN.name
    run = json.loads(path.read_bytes())
    change(run)
    path.write_text(json.dumps(run))
    return path


def first_state(folder):
    (run,) = read_runs(folder / "reports")
    lock, _ = read_lock(REPOSITORY / "envs" / f"{run.cells[0].id}.txt")
    table = load_table([lock], folder / "envs", folder / "reports", Mirrors())
    return next(entry.state for entry in table.cells if entry.lock_digest)


@pytest.mark.parametrize(
    ("change", "passes"),
    [
        (lambda run: None, True),
        (lambda run: run.update(weather="fine"), True),
        (lambda run: run["cells"][0].update(evidence="mps"), True),
        (lambda run: run["cells"][0].update(evidence="gpu"), True),
        (lambda run: run["cells"][1]["findings"][0].update(blame="index"), True),
        (lambda run: run["cells"][0].update(verdict="fail"), False),
        (lambda run: run["cells"][0].update(verdict="degraded"), False),
        (lambda run: run["cells"][0]["probes"][1].update(outcome="known-defect"), True),
        (lambda run: run["cells"][0]["probes"][1].update(outcome="fail"), False),
        (lambda run: run["cells"][0].update(probes=[]), False),
    ],
)
def test_a_later_word_or_rule_is_no_damage_and_earns_nothing(folder, change, passes):
    path = edit(folder, change)
    assert "damaged" not in torchproof("diff", cwd=folder, code=0).output
    assert path.exists()
    assert len(read_runs(folder / "reports")[0].cells) == 2
    assert first_state(folder) in (("cpu",) if passes else ("failed", "locked", "inspected"))


def test_a_cell_of_an_unknown_source_costs_only_itself(folder):
    edit(folder, lambda run: run["cells"][1]["cell"].update(source="nightly"))
    assert "needs a later torchproof" in torchproof("diff", cwd=folder, code=0).stderr
    assert first_state(folder) == "cpu"


def test_a_run_from_an_unknown_system_stays_through_a_writing_command(folder):
    path = edit(folder, lambda run: run["host"].update(os="freebsd"))
    assert read_runs(folder / "reports", set_aside_damaged=True) == []
    assert path.exists()


@pytest.mark.parametrize("command", [["diff"], ["pick", "--gpu=none", "--config=torchproof.toml"]])
@pytest.mark.parametrize(
    "content", ['{"format": 1, "id": ', '{"format": 1}', '{"format": 1, "host": 1}']
)
def test_a_command_that_only_reads_renames_nothing(folder, command, content):
    for name in ("runs/cut.json", "inspected.json"):
        (folder / "reports" / name).write_text(content)
    before = sorted(folder.rglob("*"))
    assert "cut.json is damaged" in torchproof(*command, cwd=folder).stderr
    assert sorted(folder.rglob("*")) == before
