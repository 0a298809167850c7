"""A known defect of a build: a footnote everywhere, and a verdict nowhere."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from support.cli import REPOSITORY
from support.tables import defect, facts, gpu_host, large_pass, lock, probe, result, run, table_of
from torchproof._knowledge.defects import all_defects
from torchproof._knowledge.faults import finding, kinds
from torchproof._model.platform import LINUX
from torchproof._pick.pick import Machine, pick
from torchproof._records.runs import read_runs
from torchproof._report.changes import changes_as_text
from torchproof._report.junit import format_junit
from torchproof._report.markdown import format_markdown
from torchproof._table.blame import as_it_counts
from torchproof._table.diff import compare

LOCK, HOST = lock(), gpu_host("9.0")
FIRST = "eacd2306d3fd"  # the probe's version in the first release
STEP = "nll_loss over 2162884608 elements"
ILLEGAL = "RuntimeError: CUDA error: an illegal memory access was encountered"
TRAINS = probe("train-step", gpus_used=1)


def runs_of(*probes, of=LOCK):
    return [run(day, result(of, TRAINS, p), host=HOST) for day, p in enumerate(probes, start=1)]


def stored(outcome, reason, log="", version=FIRST):
    return probe("large-index", outcome, reason, version=version, log=log)


def test_it_is_on_every_python_of_the_build_and_changes_no_state():
    locks = [LOCK, lock(python="3.12"), lock(variant="cu121"), lock(os="windows")]
    table = table_of(locks, runs_of(defect()), {LOCK.cell.id: facts(LOCK)})
    cells = {entry.id: entry for entry in table.cells}
    assert [len(cells[each.cell.id].defects) for each in locks] == [1, 1, 0, 0]
    assert cells[LOCK.cell.id].state == "gpu"
    text = format_markdown(table)
    assert "| ✓ | ‡ known defect |" in text
    assert "Why probes were skipped" not in text
    assert text.count("‡ Known defect of torch 2.5.1 cu124 from pypi: the backward pass") == 1
    note = "known defect of this build: the backward pass goes astray (seen on Card 9.0)"
    assert note in pick(table, Machine(LINUX, ("9.0",))).choices[0].caveats
    assert all(note not in choice.caveats for choice in pick(table, Machine(LINUX)).choices)


@pytest.mark.parametrize(
    ("probes", "found"),
    [
        ([large_pass(version=FIRST), defect()], True),
        ([defect(), large_pass(version=FIRST)], True),
        ([defect(), large_pass("forward", "backward")], True),
        ([defect(), large_pass("backward", version="newer")], True),
        ([defect(), probe("large-index", "skipped", "no memory", version="newer")], True),
        ([defect(), probe("large-index", "error", version="newer")], True),
        ([stored("fail", "no kernel image"), defect()], True),
        ([defect(), large_pass("forward", "backward", version="newer")], False),
    ],
)
def test_what_outranks_it(probes, found):
    [entry] = table_of([LOCK], runs_of(*probes)).cells
    check = entry.current[0].checks[-1]
    assert (entry.state, bool(entry.defects), bool(check.defect)) == ("gpu", found, found)
    assert (check.outcome, check.flaky) == ("skipped" if found else "pass", {})


def test_a_probe_kit_puts_no_footnote_on_a_build():
    kit = run(1, result(LOCK, TRAINS, defect(), kit=True), host=HOST)
    assert table_of([LOCK], [kit]).cells[0].defects == ()


@pytest.mark.parametrize(
    ("passes", "words"),
    [([], "✓ forward only"), (["backward"], "✓ backward only"), (["forward", "backward"], "✓")],
)
def test_a_pass_says_what_it_left_out(passes, words):
    assert f"| ✓ | {words} |" in format_markdown(table_of([LOCK], runs_of(large_pass(*passes))))


@pytest.mark.parametrize(
    ("failure", "is_overflow"),
    [
        (stored("fail", f"{STEP} gave 228.0, not 1140"), True),
        (stored("fail", f"{STEP}: {ILLEGAL}"), True),
        (stored("fail", f"{STEP}: RuntimeError: CUDA error: device-side assert triggered"), True),
        (stored("crash", f"killed by SIGABRT (during: {STEP})", log=ILLEGAL), True),
        (stored("crash", f"killed by SIGSEGV (during: {STEP})"), False),
        (stored("timeout", f"still running after 300 s (during: {STEP})"), False),
        (stored("fail", f"{STEP}: RuntimeError: CUDA error: no kernel image is available"), False),
        (stored("fail", f"allocate on cuda:0: {ILLEGAL}"), False),
        (stored("fail", "this host has a GPU, and CUDA can't start: RuntimeError"), False),
        (stored("fail", f"{STEP}: {ILLEGAL}", version="new"), False),
    ],
)
def test_the_first_releases_overflow_is_this_defect(failure, is_overflow):
    [entry] = table_of([LOCK], runs_of(failure)).cells
    assert (entry.state, len(entry.defects)) == (("gpu", 1) if is_overflow else ("failed", 0))


def test_the_overflow_takes_its_findings_along_and_hides_no_other_failure():
    found = (finding(next(id for id, kind in kinds().items() if kind.blame != "host"), ""),)
    overflow = stored("fail", f"{STEP}: {ILLEGAL}")
    alone = as_it_counts(replace(result(LOCK, TRAINS, overflow, findings=found), regressed=True))
    assert (alone.verdict, alone.findings, alone.regressed) == ("pass", (), False)
    beside = as_it_counts(result(LOCK, probe(outcome="fail"), overflow, findings=found))
    assert (beside.verdict, beside.findings) == ("fail", found)


def test_the_recorded_pass_is_forward_only_beside_the_trials_footnote():
    [recorded, *_] = read_runs(REPOSITORY / "tests/formats/1/gpu")
    of = lock("2.11.0", "cu130", "3.12")
    ran = replace(recorded, cells=(replace(recorded.cells[0], lock_digest=of.digest),))
    [entry] = table_of([of], [ran]).cells
    assert (entry.state, entry.current[0].checks[-1].passes) == ("gpu", ("forward",))
    assert [each.seen_on for each in entry.defects] == [("NVIDIA H200",)]


def test_a_shipped_defect_is_claimed_only_for_the_build_that_was_measured():
    measured = lock("2.11.0", "cu130", "3.14")
    others = [
        lock("2.11.0", "cu128"),
        lock("2.10.0", "cu130"),
        lock("2.11.0", "cu130", os="windows"),
    ]
    others += [lock("2.11.0", "cu130", source="pytorch")]
    assert [e.id for e in table_of([measured, *others]).cells if e.defects] == [measured.cell.id]
    for known in all_defects():
        assert (REPOSITORY / known.source.split()[-1]).is_file()


def test_a_run_that_finds_it_too_makes_no_second_footnote():
    of = lock("2.11.0", "cu130")
    [both] = table_of([of], runs_of(defect(), defect(), of=of)).cells[0].defects
    assert (both.seen_on, len(both.sources)) == (("Card 9.0", "NVIDIA H200"), 2)


@pytest.mark.parametrize(
    ("before", "after", "line"),
    [
        (large_pass(version=FIRST), defect("astray"), "pass to known defect (astray)"),
        (probe("large-index", "skipped"), defect("astray"), "known defect (astray)"),
        (defect(), large_pass("forward", "backward", version="newer"), "known defect to pass"),
        (defect(), probe("large-index", "skipped", "full"), "known defect to skipped (full)"),
        (defect(), defect(), None),
        (stored("fail", f"{STEP} gave 0.0, not 1140"), defect(), None),
    ],
)
def test_diff_names_it_once_and_never_as_a_regression(before, after, line):
    old, new = runs_of(before, after)
    changes = compare([old], new)
    assert [change.kind for change in changes] == ["changed"] * bool(line)
    text = changes_as_text(changes, new.id)
    assert not line or f"    large-index: {line}" in text.splitlines()
    assert not after.defect or "skip" not in text


def test_junit_calls_it_so_and_counts_no_failure():
    root = ElementTree.fromstring(format_junit(runs_of(defect())[0], {}))
    assert (root.get("failures"), root.get("errors")) == ("0", "0")
    assert root.find(".//skipped").get("type") == "known defect"


def test_a_pass_of_the_only_direction_that_a_release_allows_withdraws_its_defect():
    found = replace(defect(version="old"), details={"defect": "astray", "passes": ["backward"]})
    for passed, stays in ((large_pass("backward"), False), (large_pass("forward"), True)):
        assert bool(table_of([LOCK], runs_of(found, passed)).cells[0].defects) == stays
