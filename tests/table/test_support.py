"""What the table says of a project, and which of its commands' results count."""

import pytest
from msgspec.structs import replace

from support.tables import PYTORCH_INDEX, gpu_host, lock, probe, result, run, write_project
from torchproof._config.load import load_config
from torchproof._model.cell import Answer
from torchproof._model.config import Command
from torchproof._model.lock import Note
from torchproof._probing.selection import command_version
from torchproof._records.plans import write_plan
from torchproof._report.data import format_json
from torchproof._report.report import write_report
from torchproof._table.commands import Asked
from torchproof._table.diff import compare
from torchproof._table.fold import fold

TESTS = Command("tests", ("pytest",))


def named(outcome="pass", name="tests", text="pytest", project="one"):
    return probe(name, outcome, version=command_version([text]), command=text, project=project)


def table(locks, runs, *commands):
    return fold(locks, runs, {}, (), PYTORCH_INDEX, {}, Asked("mylib", commands))


def project_of(cells):
    """Cells are written "1.7.1,3.8,windows=fail"; the defaults are a pass with 3.11 on Linux."""
    locks, results = [], []
    for cell, _, outcome in (each.partition("=") for each in cells.split()):
        torch, *rest = cell.split(",")
        locks.append(lock(torch, "cpu", *rest))
        results += [] if outcome == "none" else [result(locks[-1], named(outcome or "pass"))]
    return table(locks, [run(1, *results)], TESTS).project


@pytest.mark.parametrize(
    ("cells", "words", "note"),
    [
        ("1.6.0=fail 1.7.1 1.8.1 1.9.1", "torch 1.7-1.9", ""),
        ("1.12.1 1.13.1 2.0.1", "torch 1.12-2.0", ""),
        ("1.7.1 1.10.2 1.11.0 2.1.2", "torch 1.7, 1.10-1.11, 2.1", "1.8-1.9, 1.12-2.0 did not run"),
        ("2.9.0 3.1.0", "torch 2.9, 3.1", "torch 3.0 did not run"),
        ("1.7.1 1.8.1=timeout 1.9.1", "torch 1.7, 1.9", "torch 1.8.1 failed"),
        ("1.7.1 1.8.1=error 1.9.1 1.10.2=none", "torch 1.7, 1.9", "torch 1.8 did not run"),
        ("1.7.0=fail 1.7.1 1.8.1", "torch 1.7.1, 1.8", ""),
        ("2.1.2 2.2.0rc1", "torch 2.1, 2.2.0rc1", ""),
        ("2.0.1 2.1.2,3.8=fail 2.1.2", "torch 2.0; 2.1 depending on the Python", ""),
        ("2.1.2,3.11,windows=fail 2.1.2", "torch 2.1 depending on the OS", ""),
        ("2.1.2,3.11,windows=none 2.1.2", "torch 2.1 on Linux", ""),
        ("2.1.2,3.8=none 2.1.2", "torch 2.1 (some cells not run)", ""),
        ("2.0.0 2.2.0 2.4.0 2.6.0 2.8.0 2.10.0", "torch 2.4, 2.6, 2.8, 2.10 and some older", "gap"),
        ("2.1.2=fail", "no torch passes", ""),
        ("2.1.2=none", "not run", ""),
    ],
)
def test_the_result_claims_only_what_passed(cells, words, note):
    project = project_of(cells)
    assert project.result.replace("\N{EN DASH}", "-") == words
    assert note in " ".join(project.notes).replace("\N{EN DASH}", "-")
    assert bool(note) == bool(project.notes)


LOCK = lock()
BOTH = TESTS, Command("docs", ("sphinx",))


@pytest.mark.parametrize(
    ("runs", "commands", "passed"),
    [
        ([run(1, result(LOCK, named(), probe("command", "fail", command="typo")))], [TESTS], True),
        ([run(1, result(LOCK, named(), probe("numpy", "fail")))], [TESTS], False),
        ([run(1, result(LOCK, named()))], BOTH, False),
        ([run(1, result(LOCK, named(text="true")))], [TESTS], False),
        ([run(1, result(lock(numpy="1"), named()))], [TESTS], False),
        ([run(1, result(LOCK, named("fail"))), run(2, result(LOCK, named()))], [TESTS], False),
        (
            [run(1, result(LOCK, named("fail"))), run(2, result(LOCK, named(project="two")))],
            [TESTS],
            True,
        ),
        (
            [
                run(1, result(LOCK, named("fail")), host=gpu_host("8.6")),
                run(2, result(LOCK, named())),
            ],
            [TESTS],
            False,
        ),
    ],
    ids=["one-off", "probe", "one of two", "edited", "relocked", "flaky", "fixed", "two hosts"],
)
def test_what_earns_a_claim(runs, commands, passed):
    assert bool(table([LOCK], runs, *commands).project.passed) == passed


def test_a_partial_lock_earns_none():
    partial = replace(LOCK, omitted=(Note("clip has no wheel"),))
    assert table([partial], [run(1, result(partial, named()))], TESTS).project.result == "not run"


def test_a_pass_from_before_the_project_changed_is_named():
    newer = lock("2.6.0")
    runs = [run(1, result(LOCK, named())), run(2, result(newer, named(project="two")))]
    (note,) = table([LOCK, newer], runs, TESTS).project.notes
    assert note == "The project has changed since a pass with torch 2.5.1."


@pytest.mark.parametrize(
    "now", [[Command("tests", ("nose",))], [Command("suite", ("pytest",))], []]
)
def test_an_edited_renamed_or_removed_commands_failure_is_only_history(now):
    failed = run(1, result(LOCK, probe(), named("fail")))
    assert table([LOCK], [failed], TESTS).cells[0].state == "failed"
    (entry,) = (folded := table([LOCK], [failed], *now)).cells
    assert entry.state == "cpu"
    assert entry.observations[0].not_run == tuple(command.name for command in now)
    assert entry.history[0].failed == ("tests",)
    assert (b'"project"' in format_json(folded)) == bool(now)


def test_to_diff_a_removed_command_is_no_fix_and_an_edited_one_may_be():
    failed = run(1, result(LOCK, probe(), named("fail")))
    assert compare([failed], run(2, result(LOCK, probe()))) == []
    (change,) = compare([failed], run(2, result(LOCK, probe(), named(text="nose"))))
    assert change.kind == "fix"


@pytest.mark.parametrize(
    ("other", "state"),
    [('[commands]\ntests = "pytest"', "failed"), ("[commands", "failed"), ("", "locked")],
)
def test_another_configs_cells_keep_that_configs_commands(tmp_path, other, state):
    config = load_config(write_project(tmp_path, [LOCK], [run(1, result(LOCK, named("fail")))]))
    (tmp_path / "other.toml").write_text(other)
    write_plan(config.envs, tmp_path / "other.toml", {"all": Answer(cells=(LOCK.cell,))})
    assert write_report(config, site=False).cells[0].state == state
