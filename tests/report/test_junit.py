from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.wheels import torch_wheel
from torchproof._model.cell import Cell
from torchproof._model.host import Host
from torchproof._model.result import CellResult, ProbeResult, evidence_of, verdict_of
from torchproof._records.runs import new_run
from torchproof._report.junit import format_junit
from torchproof._run.policy import shortfalls

CELL = Cell("3.11", "2.5.1", "cpu", "linux", "x86_64", "pypi")


def report(outcomes, text="why", host="linux", require="cpu"):
    probes = tuple(ProbeResult(outcome, outcome, 0.5, text, log=text) for outcome in outcomes)
    result = CellResult(CELL.id, "d", verdict_of(probes), evidence_of(probes), probes, (), CELL)
    run = replace(new_run(Host(host, "x86_64", text)), cells=(result,))
    lacking = {each.cell: each.text for each in shortfalls([run], require)}
    return ElementTree.fromstring(format_junit(run, lacking))


def marks(root):
    return [" ".join(child.tag for child in case) for case in root.iter("testcase")]


def test_outcomes_stay_distinct_and_are_counted():
    root = report(["pass", "fail", "crash", "timeout", "skipped", "error"])
    assert marks(root) == ["", "failure", "failure", "failure", "skipped", "error"]
    assert [each.get("type") for each in root.iter("failure")] == ["fail", "crash", "timeout"]
    for element in (root, root[0]):
        counts = [element.get(key) for key in ("tests", "failures", "errors", "skipped", "time")]
        assert counts == ["6", "3", "1", "1", "3.000"]


@pytest.mark.parametrize(
    ("outcomes", "options", "expected"),
    [
        ([], {}, ["error"]),
        (["skipped"], {}, ["skipped", "error"]),
        ([], {"host": "windows"}, ["skipped"]),
        (["pass"], {"require": "gpu"}, ["", "error"]),
        (["pass", "skipped"], {}, ["", "skipped"]),
    ],
)
def test_a_cell_that_is_untested_or_short_of_evidence_is_never_green(outcomes, options, expected):
    assert marks(report(outcomes, **options)) == expected


@given(st.text(st.characters()))
@example("\x1b[31m\x00]]><&\ud800\uffff")
def test_any_log_gives_valid_xml_and_stays_readable(text):
    assert report(["fail"], f"{text}é<end>").find(".//failure").text.endswith("é<end>")


def test_the_flag_writes_a_report_and_replaces_only_its_own(project, index):
    index.add(torch_wheel("2.5.1"))
    project.configure()
    project.write("check.py", "print('\\x07'); raise SystemExit('no good')")
    path = project.folder / "out" / "junit.xml"
    project("run", "--junit", path, code=1)
    assert "no good" in ElementTree.parse(path).find(".//failure").text
    project("run", "--junit", path, "--config", "missing.toml", code=2)
    assert not path.exists()
    project("run", "--junit", "check.py", code=2)
    assert (project.folder / "check.py").exists()
