import os
from types import SimpleNamespace

import pynvml
import pytest

from support.fake_torch import probe_one
from torchproof._probing import busy_gpus
from torchproof._probing.standalone.machine import Card

FAILS_WHILE_HELD = """
import os
if os.path.exists("held"):
    raise RuntimeError("CUDA error: out of memory")
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs a script on a stand-in card, which is held for so many looks at it."""

    def run(looks):
        held, left = tmp_path / "held", iter(range(looks))

        def memory(_):
            if next(left, None) is None and looks:
                held.unlink(missing_ok=True)
            free = 300 if held.exists() and looks else 80_000
            return SimpleNamespace(free=free << 20, total=81_000 << 20)

        users = [SimpleNamespace(pid=os.getpid(), usedGpuMemory=80_700 << 20)]
        calls = {"Init": bool, "Shutdown": bool, "DeviceGetMemoryInfo": memory}
        calls |= {"DeviceGetComputeRunningProcesses": lambda _: users}
        for name, call in (calls | {"DeviceGetComputeMode": lambda _: 0}).items():
            monkeypatch.setattr(pynvml, f"nvml{name}", call)
        monkeypatch.setattr(busy_gpus, "nvml_cards", lambda _: [(Card("u", "H100", "9.0", 1), 0)])
        held.touch()
        (tmp_path / "check.py").write_text(FAILS_WHILE_HELD)
        return probe_one("check.py", folder=tmp_path, gpus=1)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(busy_gpus, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(busy_gpus, "_POLL_SECONDS", 0.01)
    return run


def test_a_gpu_that_stays_busy_is_an_error_that_names_its_holder(check):
    result = check(10**9)
    assert (result.outcome, result.details["host_fault"]) == ("error", "gpu-busy")
    assert "300 of 81000 MiB free" in result.reason
    assert f" {os.getpid()} (80700 MiB)" in result.reason


def test_one_that_comes_free_is_tried_again(check):
    assert check(2).outcome == "pass"


def test_running_out_of_a_free_gpu_is_the_scripts_own_failure(check):
    assert check(0).outcome == "fail"
