"""Built-in probes share one import of torch and the GPU, and none pays for another."""

import os
import sys
from itertools import combinations
from types import SimpleNamespace

import psutil
import pynvml
import pytest

from support.fake_torch import THIS_PYTHON, host_with, stand_in
from torchproof._probing import busy_gpus, running
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import probes_folder, select_probes
from torchproof._probing.standalone.machine import Card

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

# `forked` tells a copy from a new process. Each import, and each probe's time, is written down.
TORCH = """
import os
importer = os.getpid()
open(os.path.join(os.environ["NOTES"], f"import-{importer}"), "w").close()
"""
SCRIPT = """
import os, sys, tempfile, time
sys.path.insert(0, {probes!r})
from _harness import main, require

def check(torch, report):
    forked, start = torch.importer != os.getpid(), time.time()
    report.step("its step")
    {code}
    report.details.update(forked=forked, pid=os.getpid(), time=[start, time.time()])

main(check)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs `import`, and under each given name a probe whose check is that statement."""
    monkeypatch.setattr(running, "at_once", lambda: 8)

    def run(checks, then="", gpus=0, **options):
        probes = list(select_probes(["import", *checks], tmp_path))
        for place, code in enumerate(checks.values(), start=1):
            script = tmp_path / f"{place}.py"
            script.write_text(SCRIPT.format(probes=str(probes_folder()), code=code))
            probes[place] = probes[place]._replace(argv=("python", str(script)))
        variables = probe_variables(THIS_PYTHON, scrub=True) | {"NOTES": str(tmp_path)}
        variables |= stand_in(tmp_path, TORCH + then, cuda="12.1", gpus=gpus)
        results = run_probes(probes, THIS_PYTHON, host_with(gpus), variables=variables, **options)
        return {result.name: result for result in results[1:]}

    return run


def imports(folder):
    return [int(path.name.removeprefix("import-")) for path in folder.glob("import-*")]


def test_torch_is_imported_once_and_nothing_is_left_running(run, tmp_path):
    own_folder = "require(tempfile.gettempdir() == os.getcwd(), 'a shared folder')"
    results = run(dict.fromkeys(["cublas-load", "nccl-load", "train-step"], own_folder))
    assert [(each.outcome, each.details["forked"]) for each in results.values()] == [
        ("pass", True)
    ] * 3
    assert len(imports(tmp_path)) == 1
    for process in psutil.process_iter(["environ"]):
        assert (process.info["environ"] or {}).get("NOTES") != str(tmp_path)


def test_the_optimizers_module_is_imported_once_and_only_for_those_that_train(run, tmp_path):
    then = "open(os.path.dirname(__file__) + '/_dynamo.py', 'w').close()"
    loaded = "report.details['has_it'] = 'torch._dynamo' in sys.modules"
    results = run(dict.fromkeys(["train-step", "serialization", "cublas-load"], loaded), then)
    assert [each.details["has_it"] for each in results.values()] == [True, True, False]


@pytest.mark.parametrize(
    "then",
    [
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
        "import _forking; _forking._GPU_DEVICES = ('/dev/zero',); driver = open('/dev/zero')",
    ],
)
def test_a_torch_that_starts_a_thread_or_the_driver_is_not_forked(run, then):
    results = run({"cublas-load": "pass", "nccl-load": "pass"}, then)
    assert [each.details["forked"] for each in results.values()] == [False, False]


@pytest.mark.parametrize(
    ("code", "outcome", "reason"),
    [
        ("os.abort()", "crash", "killed by SIGABRT (during: its step)"),
        ("import atexit; atexit.register(os.abort)", "crash", "killed by SIGABRT (during: exit)"),
        ("time.sleep(999)", "timeout", "still running after 3 s (during: its step)"),
        ("require(False, 'wrong')", "fail", "wrong"),
    ],
)
def test_what_goes_wrong_is_one_probes_alone(run, code, outcome, reason):
    results = run({"cublas-load": code, "nccl-load": "time.sleep(0.3)"}, timeout=3)
    assert (results["cublas-load"].outcome, results["cublas-load"].reason) == (outcome, reason)
    assert (results["nccl-load"].outcome, results["nccl-load"].reason) == ("pass", "")


@pytest.mark.parametrize(
    ("code", "first"), [("os.abort()", "crash"), ("require(False, 'wrong')", "fail")]
)
def test_a_failure_in_company_is_repeated_alone_and_not_hidden(run, code, first):
    results = run({"cublas-load": f"forked and {code}", "nccl-load": "time.sleep(0.5)"})
    again = results["cublas-load"]
    assert (again.outcome, again.details["first_try"]) == ("pass", first)
    assert f"on a second try, alone and in a new process; first {first}" in again.reason
    assert ("Fatal Python error" in again.log) == (first == "crash")
    assert again.details["time"][0] > results["nccl-load"].details["time"][1]


def test_a_skip_for_lack_of_gpu_memory_is_repeated_alone(run):
    code = "if forked: raise sys.modules['_harness'].short_of_memory(report, 'too little')"
    assert run({"large-index": code, "nccl-load": "pass"}, gpus=1)["large-index"].outcome == "pass"


def test_losing_the_process_that_forks_costs_only_time(run):
    results = run({"cublas-load": "forked and os.kill(os.getppid(), 9)", "nccl-load": "pass"})
    assert [each.outcome for each in results.values()] == ["pass", "pass"]


@pytest.mark.parametrize(
    ("free_mib", "mode", "overlaps"),
    [
        (80_000, pynvml.NVML_COMPUTEMODE_DEFAULT, True),
        (3_000, pynvml.NVML_COMPUTEMODE_DEFAULT, False),
        (80_000, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, False),
    ],
)
def test_gpu_probes_overlap_as_memory_and_compute_mode_allow(
    run, monkeypatch, free_mib, mode, overlaps
):
    calls = {"Init": bool, "Shutdown": bool, "DeviceGetComputeMode": lambda _: mode}
    calls["DeviceGetMemoryInfo"] = lambda _: SimpleNamespace(free=free_mib << 20)
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    monkeypatch.setattr(busy_gpus, "nvml_cards", lambda _: [(Card("u", "H100", "9.0", 1), 0)])
    monkeypatch.delitem(os.environ, "CUDA_VISIBLE_DEVICES", raising=False)
    checks = dict.fromkeys(["cublas-gemm", "dataloader", "large-index"], "time.sleep(1)")
    times = [each.details["time"] for each in run(checks, gpus=1).values()]
    assert any(a[0] < b[1] and b[0] < a[1] for a, b in combinations(times, 2)) == overlaps
