import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import torchproof
from support.fake_torch import stand_in
from torchproof._probing.bundling import kit_source
from torchproof._probing.host import detect_host
from torchproof._probing.selection import select_probes
from torchproof._records.runs import read_run

OLDEST_PYTHON = next(Path.home().glob(".pyenv/versions/3.6.*/bin/python"), None)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    path = tmp_path_factory.mktemp("kit") / "kit.py"
    path.write_text(kit_source(), encoding="ascii")
    return path


def run_kit(kit, extra, *arguments, python=sys.executable):
    """-S hides every installed package, torchproof among them."""
    command = [python, "-S", kit, *arguments]
    return subprocess.run(command, env=os.environ | extra, capture_output=True, text=True)


def test_everything_in_the_kit_parses_as_python_36():
    kit = {"__name__": "kit"}
    exec(kit_source(), kit)
    assert "_probes/check_import.py" in kit["FILES"]
    for lines in kit["FILES"].values():
        ast.parse("\n".join(lines), feature_version=(3, 6))


@pytest.mark.parametrize("python", [sys.executable, OLDEST_PYTHON], ids=["this", "3.6"])
def test_the_kit_writes_a_run_that_merges(python, kit, tmp_path):
    if python is None:
        pytest.skip("pyenv has no Python 3.6")
    extra = stand_in(tmp_path, cuda="12.1")
    (tmp_path / "stand-in/torch-2.1.2+cu121.dist-info").mkdir()
    done = run_kit(
        kit, extra, "--probe", "compile", "--output", tmp_path / "run.json", python=python
    )
    assert done.returncode == 0, done.stderr
    run = read_run(tmp_path / "run.json")
    [result] = run.cells
    assert run.host == detect_host()
    assert result.id.endswith(f"-torch2.1.2-cu121-{run.host.platform}-pytorch")
    assert (result.lock_digest, result.verdict, result.evidence) == (None, "pass", "cpu")
    assert result.packages["torch"] == "2.1.2+cu121"
    assert [each.outcome for each in result.probes] == ["pass", "skipped"]
    assert result.probes[0].version == select_probes(["import"], Path())[0].version
    assert not list(tmp_path.rglob("*.pyc"))


def test_a_hang_is_recorded_with_its_stack(kit, tmp_path):
    extra = stand_in(tmp_path, "def stuck(): __import__('time').sleep(999)\nstuck()")
    done = run_kit(kit, extra, "--timeout", "4")
    assert done.returncode == 1, done.stderr
    (tmp_path / "run.json").write_text(done.stdout)
    [result] = read_run(tmp_path / "run.json").cells
    assert (result.verdict, result.cell.name) == ("fail", "custom")
    assert result.probes[0].outcome == "timeout"
    assert "in stuck" in result.probes[0].log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "has no torch"),
        (("--python", "nowhere"), "there is no Python at nowhere"),
        (("--output", "nowhere/run.json"), "can't write"),
    ],
)
def test_bad_usage_exits_2(arguments, message, kit):
    done = run_kit(kit, {}, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_command_replaces_only_its_own_file(tmp_path):
    path = tmp_path / "torchproof-kit.py"
    path.write_text(kit_source() + "# from an earlier release\n")
    torchproof("probe-kit", cwd=tmp_path, code=0)
    assert path.read_text() == kit_source()
    path.write_text("mine")
    assert "not a probe kit" in torchproof("probe-kit", "--output", path, code=2).stderr
    assert path.read_text() == "mine"
