"""What Windows and macOS do differently. `nox -s wine` runs these on a Windows Python too."""

import os
import subprocess
import sys
import threading
import time
from pathlib import PureWindowsPath
from types import SimpleNamespace

import psutil
import pytest

from torchproof._probing.standalone import judging
from torchproof._probing.standalone.kit_launching import launch
from torchproof._system import disk, files, process, programs, redact

# The child forgets its variables, and outlives the parent that linked it to the tree.
ABANDONS_A_CHILD = """
import os, subprocess, sys, time
keep = {name: os.environ[name] for name in ("SYSTEMROOT", "LD_LIBRARY_PATH") if name in os.environ}
code = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
child = subprocess.Popen([sys.executable, "-c", code], env=keep, stdout=subprocess.PIPE)
print(int(child.stdout.readline()))
"""


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("launcher", ["torchproof", "kit"])
def test_a_child_that_outlives_its_parent_is_killed(launcher, tmp_path):
    argv = [sys.executable, "-c", ABANDONS_A_CHILD]
    if launcher == "kit":
        pid = int(launch(argv, os.environ, tmp_path, 300).output)
    else:
        pid = int(process.run(argv, timeout=300).stdout)
    deadline = time.monotonic() + 30
    while is_alive(pid) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not is_alive(pid)


def test_on_windows_a_program_is_found_by_its_ending_and_never_in_our_folder(tmp_path, monkeypatch):
    for name in ("tool.exe", "Scripts/tool", "Scripts/tool.exe"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(programs, "sys", SimpleNamespace(platform="win32"))
    scripts = str(tmp_path / "Scripts")
    for name in ("tool", "tool.exe"):
        assert programs.find_program(name, ["", scripts]) == os.path.join(scripts, "tool.exe")
    assert programs.find_program("tool", [str(tmp_path / "elsewhere")]) is None


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    path = tmp_path / "run.json"
    path.write_text("old")
    with path.open() as reader:
        if sys.platform != "win32":
            replace = os.replace

            def as_on_windows(source, target):
                if not reader.closed:
                    raise PermissionError(13, "Access is denied")
                replace(source, target)

            monkeypatch.setattr(os, "replace", as_on_windows)
            monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
        threading.Timer(0.1, reader.close).start()
        files.write_atomic(path, "new")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["new"]


def test_a_tree_with_long_paths_and_read_only_files_is_removed(tmp_path):
    deep = tmp_path.joinpath("env", *["x" * 60] * 5)
    os.makedirs(disk.long_path(deep))
    with open(disk.long_path(deep / "header.h"), "w") as file:
        file.write("1")
    os.chmod(file.name, 0o444)
    assert sum(name.endswith("header.h") for name, _ in disk.walk(tmp_path)) == 1
    disk.remove_tree(tmp_path / "env")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "spelling",
    [r"C:\Users\Ada\env", r"c:\users\ada\env", "C:/Users/Ada/env", r"C:\\Users\\Ada\\env"],
)
def test_a_windows_path_is_hidden_however_it_is_spelled(spelling, monkeypatch):
    monkeypatch.setattr(redact, "sys", SimpleNamespace(platform="win32"))
    places = {PureWindowsPath(r"C:\Users\Ada\env"): "<env>"}
    assert redact.publishable(f"in '{spelling}/torch'", places) == "in '<env>/torch'"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows lets few users make links")
def test_a_folder_behind_a_link_is_hidden_as_on_macos(tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "var").symlink_to("private")
    text = f"{tmp_path.resolve()}/private/a {tmp_path}/var/b"
    assert redact.publishable(text, {tmp_path / "var": "<tmp>"}) == "<tmp>/a <tmp>/b"


def test_ctrl_c_in_a_windows_console_is_no_verdict():
    ended = judging.Ended(0xC000013A, "", 1.0)
    assert judging.judge_users(ended, 9)[0] == "error"
    assert judging.judge_built_in(ended, 9, {"step": "import torch"})[0] == "error"


def test_a_console_with_an_old_code_page_gets_the_message(tmp_path):
    argv = [sys.executable, "-m", "torchproof", "plan", "--config", "设置.toml"]
    variables = {**os.environ, "PYTHONIOENCODING": "cp437"}
    done = subprocess.run(argv, cwd=tmp_path, env=variables, capture_output=True)
    assert done.returncode == 2
    assert rb"\u8bbe\u7f6e.toml" in done.stderr
