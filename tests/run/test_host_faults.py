"""A fault of the host is an error with its finding: no verdict, and never reused."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.cli import COMMAND
from support.fake_torch import STAND_IN
from support.wheels import torch_wheel

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and ulimit")
# Does what a file beside the project says, so that the lock stays the same.
TORCH = (
    STAND_IN.format(cuda=None, gpus=0) + "import os\nexec(open(os.environ['ON_IMPORT']).read())\n"
)


@pytest.fixture
def cell(project, index, monkeypatch, tmp_path):
    index.add(torch_wheel("2.5.1", files={"torch/__init__.py": TORCH}))
    project.configure(probes=["import"])
    monkeypatch.setenv("ON_IMPORT", str(project.write("../on_import.py", "")))
    return project


def only_cell(ran):
    (result,) = json.loads(ran.stdout)["cells"]
    return result


def is_hosts_fault(result, id):
    return (result["verdict"], result["probes"][-1]["outcome"], result["findings"][0]["id"]) == (
        "untested",
        "error",
        id,
    )


def passes_afresh(project):
    project.write("../on_import.py", "")
    result = only_cell(project("run", "--json"))
    table = (project.folder / "reports/README.md").read_text("utf-8")
    return not result["probes"][0].get("reused") and "1 passed (0 on a GPU), 0 failed" in table


@posix
@pytest.mark.parametrize(
    ("code", "id"),
    [
        ("os.kill(os.getpid(), 15)", "killed-from-outside"),
        ("os.kill(os.getpid(), 9)", "killed-from-outside"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full"),
        ("raise OSError('libtorch.so: failed to map segment from shared object')", "memory-limit"),
        ("raise RuntimeError('The server socket has failed to listen on any local network "
         "address. errno: 98 - Address already in use')", "port-in-use"),
        ("raise RuntimeError('[enforce fail at gloo/transport/tcp/device.cc:83] ifa != nullptr. "
         "Unable to find address for: nope0')", "nccl-network"),
    ],
)  # fmt: skip
def test_under_a_built_in_probe(cell, code, id):
    if id == "disk-full" and not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    cell.write("../on_import.py", code)
    assert is_hosts_fault(only_cell(cell("run", "--json", code=3)), id)
    assert passes_afresh(cell)


@posix
@pytest.mark.parametrize(
    "code",
    ["os.abort()", "raise OSError('libgomp.so.1: cannot allocate memory in static TLS block')"],
)
def test_the_locks_own_failure_stays_one(cell, code):
    cell.write("../on_import.py", code)
    assert only_cell(cell("run", "--json", code=1))["verdict"] == "fail"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's ulimit -v and /dev/full")
@pytest.mark.parametrize(
    ("limit", "script", "id"),
    [
        ("ulimit -v 4000000", "bytearray(2**33)", "memory-limit"),
        (":", "open('/dev/full', 'wb', 0).write(b'x')", "disk-full"),
        (":", "raise MemoryError('a test of ours')", None),
        (":", "assert False, 'expected No space left on device'", None),
        (":", "import marshal; marshal.loads(b'')", None),
        (":", "print('No space left on device', *range(20), sep='\\n')\nassert False", None),
    ],
)
def test_under_a_users_probe(cell, limit, script, id):
    cell.configure(probes=["check.py"])
    cell.write("check.py", script)
    cell("lock")
    command = ["sh", "-c", f'{limit}; exec "$@"', "sh", *COMMAND, "run", "--json"]
    done = subprocess.run(command, cwd=cell.folder, capture_output=True)
    assert done.returncode == (3 if id else 1), done.stderr
    assert not id or is_hosts_fault(only_cell(done), id)


@posix
@pytest.mark.parametrize("whole_job", [True, False])
def test_a_suspended_job_is_not_out_of_time(cell, whole_job):
    started, resumed = cell.folder / "pid", cell.folder / "resumed"
    cell.configure("probe-timeout = 4", probes=["check.py"])
    cell.write(
        "check.py",
        """
        import os, time
        open("pid.new", "w").write(str(os.getpid()))
        os.rename("pid.new", "pid")
        while not os.path.exists("resumed"):
            time.sleep(0.05)
        time.sleep(0.5)
        """,
    )
    with psutil.Popen([*COMMAND, "run", "--json"], cwd=cell.folder, stdout=subprocess.PIPE) as run:
        while not started.exists():
            assert run.poll() is None
            time.sleep(0.02)
        probe = int(started.read_text())
        os.kill(probe, signal.SIGSTOP)
        if whole_job:
            run.suspend()
            time.sleep(5)
            resumed.touch()
            os.kill(probe, signal.SIGCONT)
            run.resume()
        (result,) = json.loads(run.communicate()[0])["cells"]
    assert result["verdict"] == "pass" if whole_job else is_hosts_fault(result, "job-suspended")


@pytest.mark.parametrize("probe", ["import", "check.py"])
def test_damaged_bytecode_is_compiled_again(cell, probe):
    cell("run")
    (compiled,) = Path(os.environ["TORCHPROOF_CACHE"]).rglob("torch/__pycache__/__init__*.pyc")
    compiled.write_bytes(compiled.read_bytes()[:60])
    cell.configure(probes=[probe])
    assert "damaged bytecode" in cell("run", "--force").stderr
    assert "damaged" not in cell("run", "--force").stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs LD_LIBRARY_PATH")
def test_reuse_ends_with_any_change_that_can_change_a_result(cell, monkeypatch, tmp_path):
    def is_reused():
        return only_cell(cell("run", "--json"))["probes"][0].get("reused", False)

    driver = cell.write("../driver/libcuda.so.1", "one")
    changes = [
        lambda: None,
        lambda: monkeypatch.setenv("LD_LIBRARY_PATH", str(driver.parent)),
        lambda: driver.write_text("another"),
        lambda: monkeypatch.setenv("MKL_DEBUG_CPU_TYPE", "5"),
    ]
    for change in changes:
        change()
        assert [is_reused(), is_reused()] == [False, True]
    monkeypatch.setenv("EDITOR", "ed")
    assert is_reused()


@posix
def test_doctor_keeps_it_as_a_finding(cell, monkeypatch):
    cell("run")
    (python,) = Path(os.environ["TORCHPROOF_CACHE"]).glob("*/envs/*/bin/python")
    cell.write("../on_import.py", "os.kill(os.getpid(), 15)")
    checkup = cell("doctor", "--python", python, "--probe", "import", "--json", code=1).json
    assert [finding["id"] for finding in checkup["findings"]] == ["killed-from-outside"]
