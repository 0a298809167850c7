"""Commands with no home, no user name, or nowhere to print."""

import json
import os
import subprocess
import sys

import pytest

from support.cli import COMMAND
from support.fake_torch import stand_in
from support.wheels import torch_wheel
from torchproof._probing.bundling import kit_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs passwd and /dev/full")

NO_ENTRY = """
import pwd
def getpwuid(uid):
    raise KeyError(f"getpwuid(): uid not found: {uid}")
pwd.getpwuid = getpwuid
"""
PICK = ("pick", "--gpu", "A100", "--os", "linux")


@pytest.fixture
def stranger(project, index, monkeypatch, tmp_path):
    """As under `docker run --user`. Gives the folder that would be their home."""
    index.add(torch_wheel("2.5.1"))
    project.configure()
    hook = project.write("hook/sitecustomize.py", NO_ENTRY).parent
    monkeypatch.setenv("PYTHONPATH", str(hook), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    names = ("HOME", "USER", "LOGNAME", "LNAME", "USERNAME", "TORCHPROOF_CACHE")
    for name in [*names, *(name for name in os.environ if name.startswith("XDG_"))]:
        monkeypatch.delenv(name, raising=False)
    return tmp_path / f"torchproof-{os.getuid()}-home"


def test_commands_and_probes_work_with_no_home_and_no_name(stranger, project, monkeypatch):
    # torch.compile asks for the name.
    project.write("check.py", NO_ENTRY + "import getpass\ngetpass.getuser()")
    project.write("log.txt", "all is well")
    for command in ("plan", "run", "report", "probe-kit", "explain log.txt", " ".join(PICK)):
        project(*command.split())
    assert project("cache", "info", "--json").json["path"] == str(stranger / ".cache/torchproof")
    for name, value in stand_in(project.folder).items():
        monkeypatch.setenv(name, value, prepend=os.pathsep if name == "PYTHONPATH" else None)
    checkup = project("doctor", "--python", sys.executable, "--probe", "import", "--markdown")
    assert "torch" in checkup.stdout


def test_a_temporary_home_that_others_can_fill_is_not_used(stranger, project):
    stranger.mkdir()
    stranger.chmod(0o777)
    assert str(stranger) not in project("cache", "info", "--json").json["path"]


def test_the_kit_works_with_no_home_and_says_when_its_run_is_lost(stranger, tmp_path):
    (tmp_path / "kit.py").write_text(kit_source())
    variables = os.environ | stand_in(tmp_path) | {"CUDA_CACHE_PATH": "/somewhere"}
    variables["PYTHONPATH"] += os.pathsep + os.environ["PYTHONPATH"]
    command = [sys.executable, tmp_path / "kit.py", "--probe", "import"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["cells"][0]["verdict"]) == (0, "pass")
    with open("/dev/full", "w") as full:
        assert subprocess.run(command, env=variables, stdout=full).returncode == 3


def test_a_cache_under_an_unknown_users_home_is_taken_as_written(project, monkeypatch):
    monkeypatch.setenv("TORCHPROOF_CACHE", "~no-such-user/cache")
    assert project("cache", "info", "--json").json["path"].endswith("~no-such-user/cache")


def redirected(project, how, *arguments):
    script = ["sh", "-c", f'exec "$@" {how}', "sh", *COMMAND, *arguments]
    return subprocess.run(script, cwd=project.folder, capture_output=True, text=True)


@pytest.mark.parametrize("how", [">/dev/full", ">&-"])
@pytest.mark.parametrize(
    ("arguments", "code"),
    [((*PICK, "--json"), 3), (PICK, 3), (("--help",), 3), (("plan", "--json"), 2)],
)
def test_an_answer_that_cannot_be_written_is_said_to_be_lost(project, how, arguments, code):
    done = redirected(project, how, *arguments)
    assert (done.returncode, "can't write to standard output" in done.stderr) == (code, True)
    assert "Traceback" not in done.stderr
    assert "Exception ignored" not in done.stderr


@pytest.mark.parametrize("how", ["2>/dev/full", "2>&-"])
def test_lost_progress_changes_neither_the_answer_nor_the_exit_code(project, index, how):
    assert redirected(project, how, "plan").returncode == 2
    index.add(torch_wheel("2.5.1"))
    project.configure()
    done = redirected(project, how, "run", "--json")
    assert (done.returncode, json.loads(done.stdout)["cells"][0]["verdict"]) == (0, "pass")


def test_a_closed_pipe_is_no_verdict_and_needs_no_message(project, index):
    index.add(torch_wheel("2.5.1"))
    project.configure()
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        argv = [*COMMAND, "run"]
        done = subprocess.run(argv, cwd=project.folder, stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, b"error" in done.stderr.lower(), len(project.runs)) == (3, False, 1)
