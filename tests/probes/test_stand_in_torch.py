"""Probes against a torch that only answers questions, and libraries of a few lines of C."""

import ast
import json
import subprocess
import sys

import pytest

from support.fake_torch import host_with, probe, probe_one, shared_library, stand_in
from torchproof._probing.selection import probes_folder
from torchproof._probing.standalone.built_in import BUILT_IN

SOURCES = sorted(probes_folder().rglob("*.py"))


def test_probes_keep_to_python_36_the_standard_library_and_torch():
    own = {path.stem for path in SOURCES}
    assert not own & sys.stdlib_module_names
    assert {name for name in own if name.startswith("check_")} == {
        f"check_{name.replace('-', '_')}" for name in BUILT_IN
    }
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 6))):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) else []
            tops = {module.partition(".")[0] for module in modules}
            assert tops <= own | sys.stdlib_module_names - {"__future__"} | {"torch", "numpy"}


def test_import_records_the_build(tmp_path):
    result = probe_one("import", stand_in(tmp_path, cuda="12.1.105", gpus=1), gpus=1)
    assert (result.outcome, result.log, result.gpus_used) == ("pass", "", 0)
    facts = result.details
    assert (facts["torch"], facts["cuda"]) == ("2.1.2", "12.1")
    assert (facts["cudnn"], facts["nccl"]) == ("8.9.2", "2.18.1")
    assert facts["archs"] == ["sm_80", "compute_90"]
    assert facts["gpus"] == [{"name": "T4", "capability": "7.5", "memory_mib": 2048}]


@pytest.mark.parametrize(
    ("code", "outcome", "reason"),
    [
        ("raise OSError('libcudnn.so.8: cannot open')", "fail", "OSError: libcudnn.so.8"),
        ("None.startswith", "fail", "AttributeError"),
        ("del __version__", "fail", "no torch"),
        ("import ctypes; ctypes.c_int.from_address(0).value", "crash", "(during: import torch)"),
        ("import os; os._exit(0)", "crash", "ended abruptly"),
        ("import atexit, os; atexit.register(os.abort)", "crash", "(during: exit)"),
    ],
)
def test_a_broken_import_skips_the_rest(code, outcome, reason, tmp_path):
    results = probe(["train-step", "import"], stand_in(tmp_path, code))
    assert list(results) == ["train-step", "import"]
    assert results["import"].outcome == outcome
    assert reason in results["import"].reason
    assert (results["train-step"].outcome, results["train-step"].reason) == (
        "skipped",
        "import torch failed",
    )


def test_a_failed_import_keeps_its_traceback(tmp_path):
    log = probe_one("import", stand_in(tmp_path, "raise OSError('gone')")).log
    assert 'File "<probes>' in log
    assert log.endswith("OSError: gone\n")


def test_a_probe_that_does_not_know_this_torch_is_our_error(tmp_path):
    result = probe_one("train-step", stand_in(tmp_path))
    assert result.outcome == "error"
    assert "a fault in the probe itself" in result.reason


def test_unmet_needs_cost_no_process(tmp_path):
    names = ["import", "cublas-load", "cublas-gemm", "nccl-load", "compile"]
    _, *skipped = probe(names, stand_in(tmp_path), gpus=1).values()
    assert [(each.outcome, each.seconds, each.reason) for each in skipped] == [
        ("skipped", 0, "this is a CPU build"),
        ("skipped", 0, "this is a CPU build"),
        ("skipped", 0, "this build has no NCCL"),
        ("skipped", 0, "this torch has no torch.compile"),
    ]


@pytest.mark.parametrize(
    "host", [host_with(1), host_with(gpu_error="Driver/library version mismatch")]
)
def test_a_gpu_that_cuda_cannot_use_fails(host, tmp_path):
    names = ["cublas-gemm", "nccl-init", "large-index"]
    for result in probe(names, stand_in(tmp_path, cuda="12.1"), host=host).values():
        assert (result.outcome, result.gpus_used) == ("fail", 0)
        assert "driver on your system is too old" in result.reason


def test_one_usable_gpu_of_two_fails(tmp_path):
    result = probe_one("nccl-allreduce", stand_in(tmp_path, cuda="12.1", gpus=1), gpus=2)
    assert (result.outcome, result.reason) == (
        "fail",
        "this host has 2 GPU(s), and torch can use 1",
    )


def test_too_little_hardware_is_a_skip(tmp_path):
    extra = stand_in(tmp_path, cuda="12.1", gpus=1)
    result = probe_one("large-index", extra, gpus=1)
    assert (result.outcome, result.reason) == ("skipped", "needs 8.5 GiB of free GPU memory")


def test_torch_113_is_not_failed_for_counting_no_gpu_by_its_uuid(tmp_path):
    then = """
        __version__ = "1.13.1"
        _C._cuda_getDeviceCount, cuda.device_count = (lambda: 1), (lambda: 0)
    """
    extra = stand_in(tmp_path, then, cuda="11.7", gpus=1)
    by_uuid = probe(["import", "large-index"], extra | {"CUDA_VISIBLE_DEVICES": "GPU-ab"}, gpus=1)
    assert len(by_uuid["import"].details["gpus"]) == 1
    assert "your own code needs indexes" in by_uuid["import"].reason
    assert by_uuid["large-index"].reason == "needs 8.5 GiB of free GPU memory"
    assert probe_one("large-index", extra | {"CUDA_VISIBLE_DEVICES": "0"}, gpus=1).outcome == "fail"


def test_a_probe_runs_by_hand(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", stand_in(tmp_path)["PYTHONPATH"])
    command = [sys.executable, probes_folder() / "check_cublas_gemm.py"]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (printed["outcome"], printed["reason"]) == ("skipped", "this is a CPU build")


def linked_torch(folder, source="", *libraries):
    """A stand-in whose `_C` is a real library, loaded lazily as torch 1.0 loads its own."""
    core = shared_library(folder / "libtorch_cuda.so", source, *libraries)
    then = f"""
        import ctypes, os
        _C.__file__ = {str(core)!r}
        dlopen = ctypes.CDLL(None).dlopen
        dlopen.restype = ctypes.c_void_p
        assert dlopen(os.fsencode(_C.__file__), os.RTLD_LAZY)
    """
    return stand_in(folder, then, cuda="11.7")


def version_function(name, version):
    return f"int {name}GetProperty(int i, int *v) {{ *v = (int[]){{{version}}}[i]; return 0; }}"


def cublas_in(folder, version, more="", suffix="11"):
    """As in the real one, cuBLAS gives the version of whichever cuBLASLt is loaded."""
    folder.mkdir(exist_ok=True)
    lt = shared_library(folder / "libcublasLt.so.11", version_function("cublasLt", version))
    source = """
        int cublasLtGetProperty(int, int *);
        int cublasGetProperty(int i, int *v) { return cublasLtGetProperty(i, v); }
    """
    return shared_library(folder / f"libcublas.so.{suffix}", source + more, lt)


@pytest.mark.parametrize(
    ("own", "on_path", "more", "outcome", "reason"),
    [
        ("11,10,3", None, "", "pass", ""),
        ("11,10,3", "11,10,3", "", "pass", ""),
        ("11,10,3", "11,11,3", "", "fail", "libcublasLt.so.11), cublas 11.10.3 ("),
        ("12,1,3", None, "", "fail", "built for CUDA 11.7"),
        ("11,10,3", None, "int gone(); int f() { return gone(); }", "fail", "symbol: gone"),
    ],
)
def test_cublas_load(own, on_path, more, outcome, reason, tmp_path):
    extra = linked_torch(tmp_path, "", cublas_in(tmp_path, own, more))
    if on_path:
        cublas_in(tmp_path / "other", on_path).unlink()
        extra["LD_LIBRARY_PATH"] = str(tmp_path / "other")
    result = probe_one("cublas-load", extra)
    assert result.outcome == outcome, result
    assert reason in result.reason
    assert outcome == "pass" or "libcublas.so.11" in result.reason


def test_cublas_load_sees_a_mix_within_one_folder(tmp_path):
    cublas = cublas_in(tmp_path, "11,11,3", suffix="11.2.0.252")
    lt = tmp_path / "libcublasLt.so.11"
    lt.symlink_to(lt.rename(f"{lt}.11.3.6"))
    result = probe_one("cublas-load", linked_torch(tmp_path, "", cublas))
    assert result.outcome == "fail"
    assert (result.details["cublas"], result.details["cublasLt"]) == ("11.2.0", "11.11.3")


def test_static_libraries_are_named_and_hidden_ones_are_no_pass(tmp_path):
    extra = linked_torch(tmp_path, version_function("cublas", "11,2,0"))
    cublas, nccl = probe(["cublas-load", "nccl-load"], extra).values()
    assert cublas.outcome == "pass"
    assert cublas.reason == "cuBLAS 11.2.0 is linked statically, into libtorch_cuda.so"
    assert nccl.outcome == "skipped"


@pytest.mark.parametrize(
    ("code", "outcome", "loaded"),
    [(21801, "pass", "2.18.1"), (22105, "pass", "2.21.5"), (2708, "fail", "2.7.8")],
)
def test_nccl_load(code, outcome, loaded, tmp_path):
    source = f"int ncclGetVersion(int *v) {{ *v = {code}; return 0; }}" + "".join(
        f"void nccl{name}() {{}}"
        for name in ("GetUniqueId", "CommInitRank", "AllReduce", "CommDestroy")
    )
    nccl = shared_library(tmp_path / "libnccl.so.2", source)
    result = probe_one("nccl-load", linked_torch(tmp_path, "", nccl))
    assert result.outcome == outcome, result
    assert result.details == {"compiled": "2.18.1", "loaded": loaded, "static": False}


def ranks_that(folder, behave, gpus=2, nccl=21801):
    """Ranks whose only collective is `behave`, a statement that knows `rank`."""
    then = f"""
        import os, time, _ranks
        def init_process_group(backend, rank, world_size, init_method):
            globals().update(rank=rank, size=world_size)
        def communicate(torch, report, backend, device):
            report.step("all_reduce")
            {behave}
        distributed.init_process_group = init_process_group
        distributed.destroy_process_group = bool
        _ranks.communicate = communicate
        _C._nccl_version = lambda: {nccl}
    """
    return stand_in(folder, then, cuda="12.1", gpus=gpus)


def test_a_hang_is_retried_to_name_its_cause_and_stays_a_timeout(tmp_path):
    extra = ranks_that(tmp_path, "os.environ.get('NCCL_P2P_DISABLE') or time.sleep(999)")
    result = probe_one("nccl-allreduce", extra, gpus=2, timeout=21)
    assert (result.outcome, result.gpus_used) == ("timeout", 2)
    assert result.reason.startswith("hangs, and works with NCCL_P2P_DISABLE=1: direct GPU")
    assert "rank 1 in all_reduce" in result.reason
    assert result.log.count("in communicate") == 2


def test_a_rank_that_dies_is_a_crash(tmp_path):
    extra = ranks_that(tmp_path, "os.abort() if rank else time.sleep(999)")
    result = probe_one("nccl-allreduce", extra, gpus=2)
    assert (result.outcome, result.gpus_used) == ("crash", 0)
    assert "rank 1 died" in result.reason


def test_two_ranks_share_the_only_gpu_as_two_hosts_and_count_as_one_gpu(tmp_path):
    behave = f"os.mkdir(os.path.join({str(tmp_path)!r}, 'as-' + os.environ['NCCL_HOSTID']))"
    result = probe_one("nccl-allreduce", ranks_that(tmp_path, behave, gpus=1), gpus=1)
    assert (result.outcome, result.gpus_used) == ("pass", 1), result
    assert "tests sockets and no link" in result.reason
    assert len(list(tmp_path.glob("as-*"))) == 2


@pytest.mark.parametrize(
    ("behave", "nccl", "mode", "outcome", "reason"),
    [
        ("pass", 2408, 0, "skipped", "NCCL 2.4.8 can't put two ranks on one GPU"),
        ("pass", 21801, 3, "skipped", "compute mode is exclusive"),
        ("raise RuntimeError('CUDA out of memory')", 21801, 0, "skipped", "too little free memory"),
        ("raise RuntimeError('unhandled cuda error')", 21801, 0, "fail", "unhandled cuda error"),
    ],
)
def test_what_forbids_sharing_a_gpu_is_a_skip(behave, nccl, mode, outcome, reason, tmp_path):
    driver = f"void cuDeviceGetAttribute(int *v, int a) {{ *v = {mode} * (a == 20); }}"
    shared_library(tmp_path / "libcuda.so.1", driver + "void cuInit() {}")
    extra = ranks_that(tmp_path, behave, 1, nccl) | {"LD_LIBRARY_PATH": str(tmp_path)}
    result = probe_one("nccl-allreduce", extra, gpus=1)
    assert (result.outcome, result.gpus_used) == (outcome, 0), result
    assert reason in result.reason
