import pytest

from support.cli import torchproof
from support.tables import HOSTILE, WINE_HOST, gpu_host, lock, probe, result, run, write_project
from torchproof._model.lock import Move
from torchproof._table.diff import compare, regressions

OLD, NEW = lock(numpy="1.26.4", six="1.0"), lock(numpy="2.0.0")
PASS, FAIL = probe("numpy"), probe("numpy", "fail", "Numpy is not available")


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        (result(OLD, PASS), result(OLD, PASS), []),
        (result(OLD, FAIL), result(OLD, FAIL), []),
        (result(OLD), result(OLD), []),
        (result(OLD, PASS), result(OLD, PASS, probe()), []),
        (result(OLD, PASS), result(NEW, PASS), ["changed"]),
        (result(OLD, FAIL), result(NEW, FAIL), ["changed"]),
        (result(OLD), result(OLD, FAIL), ["changed"]),
        (result(OLD, PASS), result(NEW, FAIL), ["regression"]),
        (result(OLD, PASS), result(OLD, FAIL), ["regression"]),
        (result(OLD, probe()), result(OLD, probe(), FAIL), ["changed"]),
        (result(OLD, probe(), probe("numpy", "skipped")), result(OLD, probe(), FAIL), ["changed"]),
        (result(OLD, probe()), result(OLD, probe(outcome="fail"), FAIL), ["regression"]),
        (result(OLD, probe()), result(OLD, probe(), probe("mine.py", "fail")), ["regression"]),
        (result(OLD, probe()), result(OLD, probe(), probe("command", "fail")), ["regression"]),
        (result(OLD, probe(), FAIL), result(NEW, probe(outcome="crash"), PASS), ["regression"]),
        (result(OLD, FAIL), result(NEW, PASS), ["fix"]),
        (result(OLD, FAIL), result(OLD, PASS), ["flaky"]),
        (result(OLD, PASS), result(OLD, probe("numpy", "error")), ["untested"]),
        (result(OLD, PASS, kit=True), result(OLD, FAIL), ["new"]),
    ],
)
def test_kinds(before, after, kinds):
    assert [change.kind for change in compare([run(1, before)], run(2, after))] == kinds


def test_a_built_in_probes_first_verdict_is_a_failure_and_no_regression():
    old, new = [run(1, result(OLD, probe()))], run(2, result(OLD, probe(), FAIL))
    [change] = compare(old, new)
    assert (change.new, change.summary) == ("fail", "fails numpy, which had no verdict before")
    assert regressions(old, new) == set()
    assert regressions(old, run(2, result(NEW, probe(), FAIL))) == {NEW.cell.id}


def test_the_first_look_at_packages_is_no_regression_under_a_new_lock_either():
    failed = run(3, result(NEW, probe(), probe("packages", "fail")))
    assert regressions([run(1, result(OLD, probe()))], failed) == set()
    assert regressions([run(2, result(OLD, probe(), probe("packages")))], failed) == {NEW.cell.id}


def test_a_regression_names_the_probe_and_the_packages():
    [change] = compare([run(1, result(OLD, PASS))], run(2, result(NEW, FAIL)))
    assert [(each.name, each.old, each.new) for each in change.probes] == [
        ("numpy", "pass", "fail")
    ]
    assert change.packages == (Move("numpy", "1.26.4", "2.0.0"), Move("six", "1.0", None))


def test_an_error_or_a_partial_run_in_between_does_not_hide_a_regression():
    old = [run(1, result(OLD, PASS)), run(2, result(OLD, probe())), run(3, result(OLD))]
    assert [change.kind for change in compare(old, run(4, result(NEW, FAIL)))] == ["regression"]


def test_a_cell_that_was_not_run_is_no_change():
    other = result(lock("2.4.1"), PASS)
    assert compare([run(1, result(OLD, PASS), other)], run(2, other)) == []


def test_a_host_is_compared_with_its_own_kind():
    gpu = gpu_host("9.0")
    old = [
        run(1, result(OLD, FAIL), host=gpu),
        run(2, result(OLD, PASS)),
        run(3, result(OLD, PASS), host=WINE_HOST),
    ]
    assert compare(old, run(4, result(OLD, FAIL), host=gpu_host("9.0", driver="590.1"))) == []
    [change] = compare(old[1:], run(4, result(OLD, FAIL), host=gpu))
    assert "another host" in change.summary


def test_a_new_release_is_called_so_and_is_no_regression():
    new = [lock("2.6.0", "cu126"), lock("2.5.2"), lock("2.4.1"), lock(python="3.12")]
    changes = compare([run(1, result(OLD, PASS))], run(2, *(result(each, FAIL) for each in new)))
    kinds = {change.id: change.kind for change in changes}
    assert [kinds[each.cell.id] for each in new] == ["new-release", "new-release", "new", "new"]
    assert Move("torch", "2.5.1", "2.6.0") in changes[1].packages


def test_the_command_takes_the_newest_run_or_files_or_ids(tmp_path):
    failure = probe("numpy", "fail", f"\x1b[2J{HOSTILE}")
    first, second = run(1, result(OLD, PASS)), run(2, result(NEW, failure))
    write_project(tmp_path, [NEW], [first, second])
    text = torchproof("diff", cwd=tmp_path, code=1).stdout
    assert "numpy 1.26.4 to 2.0.0, six 1.0 removed" in text
    assert "\x1b" not in text
    summary = torchproof("diff", first.id, second.id[:8], "--markdown", cwd=tmp_path, code=1).stdout
    assert "### Regressions" in summary
    assert "<script" not in summary
    files = [f"{each.id}.json" for each in (second, first)]
    ran = torchproof("diff", *files, "--json", cwd=tmp_path / "reports/runs", code=0)
    assert [change["kind"] for change in ran.json["changes"]] == ["fix"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["a"], "OLD needs NEW"),
        (["x.json", "y.json"], "can't read"),
        (["2026", "2026"], "starts 2"),
    ],
)
def test_bad_usage(tmp_path, arguments, words):
    write_project(tmp_path, runs=[run(1), run(2)])
    assert words in torchproof("diff", *arguments, cwd=tmp_path, code=2).stderr


def test_a_probe_that_is_no_longer_run_is_reported_once():
    ran = result(OLD, probe(), PASS)
    skipped = result(OLD, probe(), probe("numpy", "skipped", "no numpy"))
    [change] = compare([run(1, ran)], run(2, skipped))
    assert (change.kind, change.summary) == ("changed", "still passes; now skips numpy")
    assert [(each.old, each.new) for each in change.probes] == [("pass", "skipped")]
    assert compare([run(1, ran), run(2, skipped)], run(3, skipped)) == []


def test_a_pass_under_an_emulator_is_called_so():
    [change] = compare([], run(1, result(OLD, PASS), host=WINE_HOST))
    assert change.summary.endswith("passes (under Wine; no evidence for the real OS)")
