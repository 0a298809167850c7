"""Files as each release stored them. Add a folder for a new format; never edit an old one."""

import shutil
from pathlib import Path

import pytest

from support.cli import torchproof
from torchproof._stages.records.facts import read_facts
from torchproof._stages.records.locks import read_all_locks, read_all_plans
from torchproof._stages.records.runs import read_runs


@pytest.fixture
def first(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "1")


def test_format_1_locks_still_match_their_config_with_no_network(first, index):
    checked = torchproof("lock", "--check", "--json", cwd=first, code=0).json
    assert checked["cells"][0]["packages"]["torch"] == "1.7.1"
    assert index.requests == []


def test_format_1_locks_and_plan_open_whole(first):
    conda, wheels = read_all_locks(first / "envs")
    assert (conda.packages["pytorch"], conda.locker) == ("2.5.1", "conda-lock")
    assert (len(wheels.pins), wheels.size, len(wheels.notes)) == (3, 794180780, 1)
    (plan,) = read_all_plans(first / "envs")
    assert [(len(a.cells), len(a.absent)) for a in plan.answers.values()] == [(1, 0), (0, 1)]


def test_format_1_run_and_facts_open_whole(first):
    (run,) = read_runs(first / "reports")
    assert [(cell.verdict, len(cell.probes)) for cell in run.cells] == [("pass", 12), ("fail", 12)]
    assert run.cells[0].probes[0].details["cuda"] == "10.2"
    assert run.cells[1].findings[0].id == "missing-package"
    (facts,) = read_facts(first / "reports").values()
    assert (facts.cuda, facts.archs[-1]) == ("10.2", "sm_75")
