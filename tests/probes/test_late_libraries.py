"""`cuda-libraries` with no GPU, on a torch of a few lines of C and the real loader."""

import os

import pytest

from support.fake_torch import probe_one
from support.miniature import Miniature, library, nvidia
from support.wheels import torch_wheel
from torchproof._doctor.doctor import locate

TORCH = """\
import ctypes, os, types
from torch import version
__version__ = version.__version__
cuda = types.SimpleNamespace(is_available=bool)
ctypes.CDLL(os.path.dirname(__file__) + "/lib/libtorch_cuda.so")
"""
LATE = {
    "libtorch_cuda_linalg.so": "torch/lib",
    "libcaffe2_nvrtc.so": "torch/lib",
    "libcusolver.so.11": "nvidia/cusolver/lib",
    "libcudnn_graph.so.9": "nvidia/cudnn/lib",
    "libcudnn_not_invented_yet.so.9": "nvidia/cudnn/lib",
    "libnvrtc.so.12": "nvidia/nvrtc/lib",
    "libnvrtc-builtins.so.12.1": "nvidia/nvrtc/lib",
}


def naming(soname, *names, **options):
    code = "".join(f'const char *name{n} = "{name}";' for n, name in enumerate(names))
    return library(soname, code=code, runpath="$ORIGIN", **options)


def packages(
    requires=("nvidia-cudnn-cu12==9", "nvidia-cusolver-cu12==11", "nvidia-nvrtc-cu12==12"),
):
    cudnn = {
        "libcudnn.so.9": naming("libcudnn.so.9", "libcudnn_graph.so", "libcudnn_never_shipped.so"),
        "libcudnn_graph.so.9": naming("libcudnn_graph.so.9", "libcudnn_not_invented_yet.so"),
        "libcudnn_not_invented_yet.so.9": library("libcudnn_not_invented_yet.so.9"),
        "libcudnn_that_nothing_opens.so.9": library("libcudnn_that_nothing_opens.so.9"),
    }
    solver = {"libcusolver.so.11": library("libcusolver.so.11", defines=("cusolverDnCreate",))}
    nvrtc = {
        "libnvrtc.so.12": naming("libnvrtc.so.12", "libnvrtc-builtins.so.12.1"),
        "libnvrtc-builtins.so.12.1": library("libnvrtc-builtins.so.12.1"),
    }
    rpath = ":".join(f"$ORIGIN/../../nvidia/{name}/lib" for name in ("cudnn", "cusolver", "nvrtc"))
    needs = {
        "libtorch_cuda.so": [("libcudnn.so.9", cudnn["libcudnn.so.9"])],
        "libtorch_cuda_linalg.so": solver.items(),
        "libcaffe2_nvrtc.so": [(n, library(n)) for n in ("libcuda.so.1", "libnvrtc.so.12")],
    }
    files = {"torch/__init__.py": TORCH}
    for name, needed in needs.items():
        calls = ("cusolverDnCreate",) * ("linalg" in name)
        files[f"torch/lib/{name}"] = library(name, calls=calls, needs=(*needed,), rpath=rpath)
    return [
        torch_wheel("2.1.2", cuda="12.1", files=files, requires=requires),
        nvidia("cudnn", "9", cudnn, "cu12"),
        nvidia("cusolver", "11", solver, "cu12"),
        nvidia("nvrtc", "12", nvrtc, "cu12"),
    ]


@pytest.fixture
def env(tmp_path):
    return Miniature.create(tmp_path / "my env", *packages())


def check(env, **variables):
    environment = locate(str(env.root))
    return probe_one("cuda-libraries", variables, environment=environment, private_paths=True)


def move_to_a_toolkit(env, name):
    (toolkit := env.root.parent / "toolkit").mkdir(exist_ok=True)
    (env.site / LATE[name] / name).rename(toolkit / name)
    return {"LD_LIBRARY_PATH": str(toolkit)}


def test_the_list_comes_from_the_builds_own_files(env):
    result = check(env)
    assert (result.outcome, result.gpus_used) == ("pass", 0), result
    assert result.details["libraries"] == sorted(LATE)
    assert "nothing was computed" in result.reason
    assert env.examine(results=[result]).findings == ()


@pytest.mark.parametrize("name", LATE)
def test_any_one_that_is_gone_is_caught_and_can_be_brought_back(env, name):
    result = check(env.remove(f"{LATE[name]}/{name}"))
    assert (result.outcome, list(result.details["missing"])) == ("fail", [name])
    found = env.only("missing-library", results=[result])
    assert name in found.summary
    package = "torch" if "torch" in LATE[name] else f"nvidia-{LATE[name].split('/')[1]}-cu12"
    assert f"{package}==" in found.command


@pytest.mark.parametrize("size", [0, 5000])
def test_one_that_is_cut_off_can_be_brought_back_too(env, size):
    os.truncate(env.site / "nvidia/nvrtc/lib/libnvrtc-builtins.so.12.1", size)
    found = env.only("missing-library", results=[check(env)])
    assert ("is cut off" in found.evidence, "nvidia-nvrtc-cu12==" in found.command) == (True, True)


def test_nvidias_packages_may_lie_anywhere_on_the_path(env, tmp_path):
    (layer := tmp_path / "layer").mkdir()
    for path in list(env.site.glob("nvidia*")):
        path.rename(layer / path.name)
    folders = os.pathsep.join(map(str, layer.glob("nvidia/*/lib")))
    result = check(env, PYTHONPATH=str(layer), LD_LIBRARY_PATH=folders)
    assert (result.outcome, "outside" in result.reason) == ("pass", False)


def test_one_that_lacks_a_symbol_does_not_bind(env):
    (env.site / "nvidia/cusolver/lib/libcusolver.so.11").write_bytes(library("libcusolver.so.11"))
    result = check(env)
    assert result.outcome == "fail"
    assert "undefined symbol: cusolverDnCreate" in result.reason


@pytest.mark.parametrize(
    "name", ["libcusolver.so.11", "libcudnn_not_invented_yet.so.9", "libnvrtc-builtins.so.12.1"]
)
def test_one_that_only_the_system_has_is_borrowed(env, name):
    variables = move_to_a_toolkit(env, name)
    result = check(env, **variables)
    assert result.outcome == "fail"
    assert f"borrows {variables['LD_LIBRARY_PATH']}/{name}" in result.reason
    assert (
        "--force-reinstall" in env.only("borrowed-library", results=[result], **variables).command
    )


def test_a_driver_that_lacks_a_newer_call_is_no_fault_of_the_lock(env, tmp_path):
    (tmp_path / "libcuda.so.1").write_bytes(library("libcuda.so.1"))
    needs = (("libcuda.so.1", library("libcuda.so.1")),)
    newer = library("libcaffe2_nvrtc.so", calls=("cuTensorMapEncodeTiled",), needs=needs)
    (env.site / "torch/lib/libcaffe2_nvrtc.so").write_bytes(newer)
    result = check(env, LD_LIBRARY_PATH=str(tmp_path))
    assert (result.outcome, "newer calls: libcaffe2_nvrtc.so" in result.reason) == ("pass", True)


def test_a_library_that_torch_does_not_need_is_not_borrowed(env, tmp_path):
    (tmp_path / "libnccl.so.2").write_bytes(library("libnccl.so.2"))
    assert check(env, LD_PRELOAD=str(tmp_path / "libnccl.so.2")).outcome == "pass"


def test_a_package_that_was_never_installed_is_borrowed_too(env):
    variables = move_to_a_toolkit(env, "libcusolver.so.11")
    result = check(env.remove("nvidia_cusolver*"), **variables)
    found = env.only("borrowed-library", results=[result], **variables)
    assert "nvidia-cusolver-cu12==11" in found.command


def test_a_copy_that_merely_hides_the_environments_own_is_no_fault_of_the_lock(env):
    variables = move_to_a_toolkit(env, "libcudnn_not_invented_yet.so.9")
    result = check(env.add(*packages()), **variables)
    assert result.outcome == "pass"
    assert f"from outside the environment: {variables['LD_LIBRARY_PATH']}" in result.reason


def test_a_build_for_the_systems_toolkit_borrows_nothing(tmp_path):
    env = Miniature.create(tmp_path / "own build", *packages(requires=()))
    (env.root / "conda-meta").mkdir()
    (env.root / "conda-meta/libcurl-8.0-0.json").write_text("{}")
    variables = move_to_a_toolkit(env, "libcusolver.so.11")
    assert check(env.remove("nvidia_cusolver*"), **variables).outcome == "pass"
