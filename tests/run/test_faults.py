"""Our own failures and the network's lose nothing, and never become a verdict."""

import json
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support.cli import COMMAND
from support.matrix import Project, cell_id
from support.wheels import torch_wheel, wheel
from torchproof._records.locks import read_lock
from torchproof._records.runs import read_run

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture
def stocked(project, index, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    index.add(torch_wheel("2.5.1"), torch_wheel("2.6.0"), wheel("lib", "1"))
    project.configure(torch=[">=2.5"], requirements=["lib"])
    project.write("check.py", "import torch, lib")
    return project


def start(project, *arguments):
    return subprocess.Popen(
        [*COMMAND, *arguments], cwd=project.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def wait_for(path):
    deadline = time.monotonic() + 120
    while not (path.exists() and path.read_text()):
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.02)
    return path.read_text()


def test_an_unreachable_index_exits_3_and_records_nothing(stocked, index):
    index.stop()
    assert "could not be reached" in stocked("run", code=3).stderr
    assert stocked.runs == []


def test_a_failed_download_is_an_error_that_the_next_run_takes_up(stocked, index):
    stocked("lock")
    index.fail("torch-2.5.1", 500, times=10**6)
    cells = stocked("run", "--json", code=3).json["cells"]
    assert [cell["verdict"] for cell in cells] == ["untested", "pass"]
    assert cells[0]["probes"][0]["outcome"] == "error"
    index.recover()
    stocked("run")


def test_a_file_that_differs_from_its_lock_is_never_probed(stocked, index):
    stocked("lock")
    index.entries[0].wheel = torch_wheel("2.5.1", files={"torch/extra.py": "pass"})
    ran = stocked("run", "--json", code=3)
    assert ran.json["cells"][0]["verdict"] == "untested"
    assert "hash" in ran.stderr.lower()


@pytest.mark.parametrize("source", ["pypi", "pytorch"])
def test_credentials_reach_no_lock_log_run_or_page(stocked, index, source):
    index.credentials = "deploy:hunter2secret"
    index.add(torch_wheel("2.5.1+cpu"), folder="whl/cpu")
    root = index.root.replace("//", f"//{index.credentials}@")
    mirrors = f'[indexes]\npypi = "{root}/simple"\npytorch = "{root}/whl"'
    stocked.configure(torch=["2.5.1"], source=[source], requirements=["lib"], below=mirrors)
    printed = stocked("run").output + stocked("report").output
    index.fail(".", 401)
    printed += stocked("lock", "--upgrade", code=3).output
    assert "hunter2secret" not in printed + stocked.everything_written


@posix_only
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM"])
def test_an_interrupt_leaves_no_child_and_keeps_finished_cells(stocked, stop):
    stocked.write(
        "check.py",
        """
        import subprocess, sys, time, torch
        if torch.__version__ == "2.6.0":
            sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
            child = subprocess.Popen(sleep, start_new_session=True)
            with open("child.pid", "w") as file:
                file.write(str(child.pid))
            time.sleep(600)
        """,
    )
    running = start(stocked, "run")
    child = psutil.Process(int(wait_for(stocked.folder / "child.pid")))
    running.send_signal(getattr(signal, stop))
    assert b"Traceback" not in running.communicate(timeout=60)[1]
    assert running.returncode == 130
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert [cell["id"] for cell in stocked.runs[0]["cells"]] == [cell_id("2.5.1")]


@posix_only
@pytest.mark.parametrize("seed", range(5))
def test_kill_9_at_any_moment_leaves_only_whole_files(stocked, monkeypatch, tmp_path, seed):
    """Ten kills a seed. Every second one meets what the kill before it left behind."""
    began = time.monotonic()
    stocked("run")
    whole_run, moments = time.monotonic() - began, random.Random(seed)
    for round_ in range(5):
        monkeypatch.setenv("TORCHPROOF_CACHE", str(tmp_path / f"cache{round_}"))
        project = Project(tmp_path / f"round{round_}")
        for name in ("torchproof.toml", "check.py"):
            project.write(name, (stocked.folder / name).read_text())
        finished = set()
        for _ in range(2):
            running = start(project, "run")
            time.sleep(moments.uniform(0.1, 1.0) * whole_run)
            running.kill()
            running.communicate()
            assert all(read_lock(path)[1] for path in project.folder.glob("envs/*.txt"))
            runs = [read_run(path) for path in project.folder.glob("reports/runs/*.json")]
            assert all(cell.verdict == "pass" for run in runs for cell in run.cells)
            kept = {(run.id, cell.id) for run in runs for cell in run.cells}
            assert kept >= finished
            finished = kept
        assert [cell["verdict"] for cell in project("run", "--json").json["cells"]] == ["pass"] * 2


def test_two_runs_and_a_prune_share_one_cache(stocked):
    runs = [start(stocked, "run", "--json") for _ in range(2)]
    while any(running.poll() is None for running in runs):
        stocked("cache", "prune")
    for running in runs:
        stdout, stderr = running.communicate()
        assert running.returncode == 0, stderr.decode()
        assert [cell["verdict"] for cell in json.loads(stdout)["cells"]] == ["pass"] * 2
    assert len(stocked.runs) == 2


def test_a_cache_that_cannot_be_written_exits_3(stocked, monkeypatch):
    monkeypatch.setenv("TORCHPROOF_CACHE", str(stocked.folder / "check.py" / "cache"))
    assert "TORCHPROOF_CACHE" in stocked("run", code=3).stderr
    assert all(cell["verdict"] == "untested" for run in stocked.runs for cell in run["cells"])


def test_a_damaged_run_is_set_aside_and_a_newer_one_refused(stocked):
    stocked.configure(torch=["2.5.1"], requirements=["lib"])
    damaged = stocked.write("reports/runs/cut.json", '{"format": 1, "id": ')
    assert "cut.json" in stocked("run").stderr
    assert damaged.with_suffix(".json.damaged").exists()
    newer = stocked.write("reports/runs/new.json", '{"format": 2}')
    assert "Upgrade torchproof" in stocked("report", code=2).stderr
    assert newer.exists()
