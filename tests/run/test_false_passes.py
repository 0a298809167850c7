"""A pass is earned on the lock's own Python and torch, by the check that is named."""

import os
import sys
import venv
from datetime import datetime, timedelta, timezone
from xml.etree import ElementTree

import pytest

from support.fake_torch import STAND_IN
from support.wheels import torch_wheel, wheel

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs sh")


@pytest.fixture
def cell(project, index):
    index.add(torch_wheel("2.5.1"), torch_wheel("2.6.0"), wheel("lib", "1"), wheel("lib", "2"))
    project.configure(torch=["2.5.1"], requirements=["lib==1"])
    return project


@pytest.fixture
def hosts_tool(tmp_path, monkeypatch):
    """Writes a Python program of another environment, which has its own torch, onto the PATH."""
    root = tmp_path / "host"
    venv.create(root, symlinks=True)
    (next(root.glob("lib/*/site-packages")) / "torch.py").touch()
    monkeypatch.setenv("PATH", f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def write(name, code, python=root / "bin/python"):
        (root / "bin" / name).write_text(f"#!{python}\n{code}\n")
        (root / "bin" / name).chmod(0o755)

    return write


def command(project, *argv, code):
    return project("run", "--json", "--", *argv, code=code).json["cells"][0]["probes"][-1]


def table(project):
    return (project.folder / "reports/README.md").read_text("utf-8")


def kinds(project, code=0):
    return [change["kind"] for change in project("diff", "--json", code=code).json["changes"]]


@posix
@pytest.mark.parametrize(
    "argv", [["runner"], ["sh", "-c", "runner"], ["sh", "-c", "runner || true"]]
)
def test_a_python_program_from_outside_the_cell_is_an_error(cell, hosts_tool, argv):
    hosts_tool("runner", "import torch")
    seen = command(cell, *argv, code=3)
    assert seen["outcome"] == "error"
    assert 'requirements = ["runner"]' in seen["reason"]


@posix
def test_a_makefile_that_sets_its_own_pythonpath_is_no_way_round(cell, hosts_tool):
    hosts_tool("pytest", "import torch")
    seen = command(cell, "sh", "-c", "PYTHONPATH=src pytest; true", code=3)
    assert 'requirements = ["pytest"]' in seen["reason"]


@posix
def test_other_tools_and_the_cells_own_python_still_work(cell, hosts_tool):
    hosts_tool("upload", "import json")
    hosts_tool("portable", "import lib, torch", python="/usr/bin/env python")
    assert command(cell, "sh", "-c", "upload && python check.py", code=0)["outcome"] == "pass"
    assert command(cell, "portable", code=0)["outcome"] == "pass"


@pytest.mark.parametrize("change", [["install", "torch==2.6.0"], ["uninstall", "-y", "torch"]])
def test_a_command_that_moves_torch_is_an_error(cell, change):
    seen = command(cell, "python", "-m", "pip", *change, code=3)
    assert (seen["outcome"], "torch 2.5.1 -> " in seen["reason"]) == ("error", True)


def test_another_change_is_noted_and_does_not_reach_the_next_check(cell):
    cell.configure(torch=["2.5.1"], requirements=["lib==1"], probes=["up.py", "check.py"])
    cell.write("up.py", "import os, sys; os.system(f'\"{sys.executable}\" -m pip install lib==2')")
    cell.write("check.py", "import lib; assert lib.__version__ == '1'")
    assert "it changed lib 1 -> 2" in cell("run").stdout


def test_each_command_is_a_check_of_its_own(cell):
    cell.write("test.py", "assert False")
    failed = command(cell, "python", "test.py", code=1)
    assert (failed["name"], failed["command"]) == ("command", "python test.py")
    command(cell, "python", "-c", "pass", code=0)
    assert "1 failed" in table(cell)
    assert kinds(cell) == []

    cell.write("test.py", "assert True")
    assert command(cell, "python", "test.py", code=0)["project"] != failed["project"]
    assert "1 passed (0 on a GPU), 0 failed" in table(cell)
    assert "≈ flaky |" not in table(cell)
    assert kinds(cell) == ["fix"]


def test_the_same_project_with_two_outcomes_is_flaky(cell, monkeypatch):
    script = "import os; open('train.log', 'a').write('x'); assert os.environ['LUCK'] == 'good'"
    cell.write("check.py", script)
    for luck, code in (("bad", 1), ("good", 0)):
        monkeypatch.setenv("LUCK", luck)
        cell("run", code=code)
    assert "≈ flaky |" in table(cell)
    assert kinds(cell) == ["flaky"]


@pytest.fixture
def partial(cell):
    cell.write("deps.txt", "torch==2.5.1\nclip @ git+https://example.org/clip")
    cell.configure(torch=None, **{"from": ["deps.txt"]})
    cell("lock", code=1)
    return cell


def test_a_partial_lock_is_no_plain_pass(partial):
    assert "its lock is partial" in partial("lock", "--check", code=1).stdout
    assert "PARTIAL" in partial("run", "--junit", "junit.xml", code=1).stdout
    assert "partial" in ElementTree.parse(partial.folder / "junit.xml").find(".//error").get(
        "message"
    )
    assert "0 passed" in table(partial)


def test_deleting_its_partial_line_is_seen(partial):
    (path,) = (partial.folder / "envs").glob("*.txt")
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(line for line in lines if not line.startswith("# partial:")))
    assert "its lock was edited" in partial("lock", "--check", code=1).stdout


def test_a_run_from_the_future_outranks_no_later_one(cell):
    cell("run")
    (path,) = (cell.folder / "reports/runs").iterdir()
    soon = (datetime.now(timezone.utc) + timedelta(days=30)).isoformat()
    path.write_text(path.read_text().replace(cell.runs[0]["started"], soon))
    cell.write("check.py", "assert False")
    assert "dated in the future" in cell("run", code=1).stderr
    assert "1 failed" in table(cell)
    assert soon[:10] not in table(cell).partition("##")[0]
    assert kinds(cell, code=1) == ["regression"]


@pytest.fixture
def regressed(project, index):
    """Its import passed, and fails under the lock that it has now."""
    source = STAND_IN.format(cuda=None, gpus=0) + "import lib; assert lib.__version__ == '1'"
    index.add(torch_wheel("2.5.1", files={"torch/__init__.py": source}))
    index.add(wheel("lib", "1"), wheel("lib", "2"))
    for version in "12":
        project.configure(
            'fail-on = "regression"', probes=["import"], requirements=[f"lib=={version}"]
        )
        project("run" if version == "1" else "lock")
    return project


def test_a_rerun_in_which_nothing_ran_is_still_a_regression(regressed):
    regressed("run", code=1)
    assert "(unchanged)" in regressed("run", code=1).stdout
    regressed("run", "--force", code=0)  # seen again, it is a known failure
    regressed("run", code=0)


def test_so_is_one_that_came_back(project, index, monkeypatch):
    source = STAND_IN.format(cuda=None, gpus=0) + "import os; assert os.environ['LUCK'] == 'good'"
    index.add(torch_wheel("2.5.1", files={"torch/__init__.py": source}))
    project.configure('fail-on = "regression"', probes=["import"])
    for luck, code in [("good", 0), ("bad", 1)] * 2:
        monkeypatch.setenv("LUCK", luck)
        project("run", "--force", code=code)
    project("run", code=1)


def test_an_unreadable_baseline_is_no_pass(regressed):
    (path,) = (regressed.folder / "reports/runs").iterdir()
    path.write_bytes(path.read_bytes()[:200])
    for _ in range(2):
        assert "its baseline may be in" in regressed("run", code=3).stdout
    regressed("diff", code=3)
    path.with_suffix(".json.damaged").unlink()
    regressed("run", code=0)
