"""torchproof on a Windows Python under Wine, with committed Windows locks of real torch builds."""

import json
import os
import shutil

import psutil
import pytest

from support import wine as prefixes
from support.cli import REPOSITORY, torchproof
from support.matrix import Project
from support.wheels import torch_wheel

pytestmark = pytest.mark.skipif(
    not os.environ.get("TORCHPROOF_WINE"), reason="takes many minutes: run `nox -s wine`"
)

OLD = "py3.9-torch1.10.2-cpu-windows-x86_64-pypi"  # its Python is found in the registry
NEW = "py3.11-torch2.1.2-cpu-windows-x86_64-pypi"
ON_A_CPU = {"import", "numpy", "train-step", "gloo-allreduce", "dataloader", "serialization"}
RUN = ("run", "--config", "matrix/full.toml", "--locked", "--json", "--only")

CRASHES = "import faulthandler\ndef fall(): faulthandler._read_null()\nfall()"
HANGS = """
    import subprocess, sys, time
    def child_waits():
        time.sleep(9999)
    def parent_waits():
        subprocess.run([sys.executable, __file__, "a-hung-child"])
    child_waits() if sys.argv[1:] else parent_waits()
"""


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    with prefixes.installed(tmp_path_factory.mktemp("wine")) as prefix:
        yield prefix


@pytest.fixture(scope="module")
def matrix(wine):
    """This repository's matrix and locks, with no runs."""
    folder = wine.drive / "my prøject"
    for name in ("matrix", "envs"):
        shutil.copytree(REPOSITORY / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def old_run(wine, matrix):
    return wine.torchproof(*RUN, OLD, cwd=matrix).json


@pytest.fixture(scope="module")
def old_environment(wine, old_run):
    markers = (path.read_bytes() for path in wine.drive.glob("cache/*/envs/*.json"))
    return next(marker["root"] for marker in map(json.loads, markers) if marker["label"] == OLD)


def passed(probes):
    return {probe["name"] for probe in probes if probe["outcome"] == "pass"}


def test_an_old_torch_passes(old_run):
    assert passed(old_run["cells"][0]["probes"]) == ON_A_CPU
    assert old_run["host"]["emulator"] == "wine"
    assert "c:\\" not in json.dumps(old_run).lower()


def test_the_pass_is_shown_as_wines_and_is_no_evidence_for_windows(matrix, old_run):
    config = ("--config", "matrix/full.toml")
    torchproof("report", *config, cwd=matrix, code=0)
    table = (matrix / "reports/README.md").read_text()
    assert "0 passed" in table
    assert "Wine, imitating Windows" in table
    wanted = ("--os", "windows", "--python", "3.9", "--torch", "1.10.2", "--json")
    choices = torchproof("pick", *config, *wanted, cwd=matrix, code=0).json["choices"]
    assert [choice["id"] for choice in choices] == [OLD]
    assert choices[0]["evidence"] in ("locked", "inspected")


def test_doctor_finds_nothing_wrong(wine, matrix, old_environment):
    options = ("--python", old_environment, "--probe", "import", "--json")
    answer = wine.torchproof("doctor", *options, cwd=matrix).json
    assert (passed(answer["probes"]), answer["findings"]) == ({"import"}, [])


def test_the_kit_probes_an_environment_given_by_its_folder(wine, matrix, old_environment):
    wine.torchproof("probe-kit", "--output", "kit.py", cwd=matrix)
    run = wine.python("kit.py", "--python", old_environment, "--probe", "numpy", cwd=matrix).json
    assert passed(run["cells"][0]["probes"]) == {"import", "numpy"}
    assert (run["host"]["emulator"], run["cells"][0]["lock_digest"]) == ("wine", None)


def test_a_crash_and_a_hang_have_stacks_and_leave_no_process(wine, index):
    index.add(torch_wheel("2.5.1"))
    project = Project(wine.drive / "faults")
    project.write("crashes.py", CRASHES)
    project.write("hangs.py", HANGS)
    mirror = f'[indexes]\npypi = "{index.url}"'
    project.configure(
        "probe-timeout = 30", mirror, python=["3.11"], probes=["crashes.py", "hangs.py"]
    )
    ran = wine.torchproof("run", "--json", cwd=project.folder, code=1)
    crash, hang = ran.json["cells"][0]["probes"]
    assert (crash["outcome"], hang["outcome"]) == ("crash", "timeout")
    assert "access violation" in crash["reason"]
    assert "in fall" in crash["log"]
    assert "in parent_waits" in hang["log"]
    assert "in child_waits" in hang["log"]
    commands = [each.info["cmdline"] or () for each in psutil.process_iter(["cmdline"])]
    assert not [command for command in commands if "a-hung-child" in command]


def test_the_harness_passes_its_own_tests(wine):
    files = ("tests/system/test_portability.py", "tests/probing/test_running.py")
    wine.python("-m", "pytest", "-p", "no:cacheprovider", *files, cwd=REPOSITORY)


def test_a_torch_2_passes(wine, matrix):
    assert passed(wine.torchproof(*RUN, NEW, cwd=matrix).json["cells"][0]["probes"]) == ON_A_CPU
