import json
import shlex

import pytest

from support.miniature import (
    Miniature,
    c10,
    cublas,
    cublas_lt,
    library,
    nccl,
    nvidia,
    torch,
    unpack,
)


def cublas_folder(tmp_path, *symbols):
    return unpack(tmp_path / "other", cublas("11.11", symbols)) / "nvidia/cublas/lib"


def test_a_healthy_environment_has_nothing_to_report(env):
    seen = env.examine()
    assert (seen.findings, seen.notes) == ((), ())
    assert {(each.path.rpartition("/")[2], each.route, each.mapped) for each in seen.libraries} == {
        ("libcublas.so.11", "RPATH", True),
        ("libcublasLt.so.11", "RUNPATH", True),
        ("libnccl.so.2", "RPATH", True),
    }


def test_a_mix_names_both_files_their_origins_and_the_symbol(env, tmp_path):
    other = cublas_folder(tmp_path, "something_else")
    found = env.only("cuda-library-mix", LD_LIBRARY_PATH=other)
    assert "libcublas.so.11 needs free_gemm_select" in found.evidence
    assert f"{env.site}/nvidia/cublas/lib/libcublas.so.11, of nvidia-cublas-cu11 11.10" in (
        found.evidence
    )
    assert (
        f"{other}/libcublasLt.so.11, of nvidia-cublas-cu11 11.11 (found through LD_LIBRARY_PATH)"
        in found.evidence
    )
    assert found.command == "unset LD_LIBRARY_PATH"
    assert "it worked" in found.remedy


def test_a_mix_that_imports_cleanly_is_found_and_innocent_folders_stay(env, tmp_path):
    other = cublas_folder(tmp_path, "free_gemm_select", "newer")
    found = env.only("cuda-library-mix", LD_LIBRARY_PATH=f"/opt/my mpi:{other}")
    assert "LD_LIBRARY_PATH; seen mapped in the process" in found.evidence
    assert found.command == "export LD_LIBRARY_PATH='/opt/my mpi'"


def test_the_same_release_on_the_path_is_no_mix(env, tmp_path):
    assert env.examine(LD_LIBRARY_PATH=cublas_folder(tmp_path, "free_gemm_select")).findings == ()


def test_a_folder_that_supplies_the_driver_stays_on_the_path(env, tmp_path):
    other = cublas_folder(tmp_path, "something_else")
    (other / "libcuda.so.1").write_bytes(library("libcuda.so.1"))
    found = env.only("cuda-library-mix", LD_LIBRARY_PATH=other)
    assert shlex.split(found.command)[1] == f"LD_LIBRARY_PATH={env.site}/nvidia/cublas/lib:{other}"
    assert "it worked" in found.remedy


def test_a_preloaded_library_is_traced_to_its_variable(env, tmp_path):
    other = cublas_folder(tmp_path, "something_else") / "libcublasLt.so.11"
    found = env.only("cuda-library-mix", LD_PRELOAD=other)
    assert (found.command, "it worked" in found.remedy) == ("unset LD_PRELOAD", True)


def test_what_torch_preloads_beats_the_path(env, tmp_path):
    own = env.site / "nvidia/cublas/lib/libcublasLt.so.11"
    env.add(torch(first=f"import ctypes; ctypes.CDLL({str(own)!r})"))
    assert env.examine(LD_LIBRARY_PATH=cublas_folder(tmp_path, "something_else")).findings == ()


def test_a_newer_nccl_preloaded_on_purpose_is_only_a_note(env, tmp_path):
    other = unpack(tmp_path / "other", nccl("2.30", ("ncclCommRegister", "ncclNew")))
    seen = env.examine(LD_PRELOAD=other / "nvidia/nccl/lib/libnccl.so.2")
    assert seen.findings == ()
    assert "in place of" in seen.notes[0]


def test_parts_of_cudnn_that_load_on_first_use_are_checked(env, tmp_path):
    part = "libcudnn_ops.so.9"
    files = {"libcudnn.so.9": library("libcudnn.so.9", runpath="$ORIGIN"), part: library(part)}
    front = env.site / "nvidia/cudnn/lib/libcudnn.so.9"
    loads = f"import ctypes; ctypes.CDLL({str(front)!r})"
    env.add(nvidia("cudnn", "9.1", files), torch(first=loads, requires=["nvidia-cudnn-cu11"]))
    (tmp_path / part).write_bytes(library(part, defines=("cudnnOther",)))
    assert env.examine().findings == ()
    assert (
        f"{tmp_path / part} (found"
        in env.only("cuda-library-mix", LD_LIBRARY_PATH=tmp_path).evidence
    )


def test_an_older_package_over_torchs_own(env, shop):
    env.remove("nvidia_nccl*").add(nccl("2.18", ("ncclOld",)))
    found = env.only("cuda-library-mix")
    for fact in ("ncclCommRegister", "nvidia-nccl-cu11 2.18", "requires nvidia-nccl-cu11==2.21"):
        assert fact in found.evidence
    env.cure(found)


def test_a_newer_package_that_fits_is_no_fault(env):
    env.remove("nvidia_nccl*").add(nccl("2.30", ("ncclCommRegister", "ncclNew")))
    assert env.examine().findings == ()


def test_a_second_stack_is_a_fault_once_it_overwrites_the_first(env, shop):
    env.add(nvidia("cublas", "12.4", {"libcublasLt.so.12": cublas_lt()}, "cu12"))
    seen = env.examine()
    assert seen.findings == ()
    assert "nvidia-cublas-cu12 12.4" in seen.notes[0]
    env.add(nccl("2.21", ("ncclCommRegister", "ncclForCuda12"), "cu12"))
    found = env.only("cuda-library-mix")
    assert "libnccl.so.2, of nvidia-nccl-cu12" in found.evidence
    env.cure(found)


@pytest.mark.parametrize("gone", [("nvidia_cublas*", "nvidia/cublas"), ("nvidia/*/lib/*Lt*",)])
def test_a_missing_package_or_file(env, shop, gone):
    found = env.remove(*gone).only("missing-library")
    assert "nvidia-cublas-cu11==11.10" in found.command
    assert "nvidia-absent" not in found.command
    env.cure(found)


def test_a_library_that_was_cut_off(env, shop):
    path = env.site / "nvidia/nccl/lib/libnccl.so.2"
    path.write_bytes(path.read_bytes()[:5000])
    found = env.only("missing-library")
    assert "cut off" in found.evidence
    env.cure(found)


def test_another_libtorch_in_the_process(env, tmp_path):
    (tmp_path / "libc10.so").write_bytes(c10("_ZN3c105otherEv"))
    found = env.only("duplicate-torch", LD_PRELOAD=tmp_path / "libc10.so")
    assert "it worked" in found.remedy


def with_dependency(tmp_path, built_with, installed, symbol):
    """A torch whose entry point needs one symbol from one library."""
    env = Miniature.create(tmp_path / "env", torch())
    needs = (("libother.so", built_with),)
    entry = library("libtorch_global_deps.so", calls=(symbol,), needs=needs, runpath="$ORIGIN")
    (env.site / "torch/lib/libtorch_global_deps.so").write_bytes(entry)
    (env.site / "torch/lib/libother.so").write_bytes(installed)
    return env


def test_a_runtime_without_the_needed_version(tmp_path):
    new, old = (
        library("libother.so", defines=("f",), version=f"GLIBCXX_3.4.{n}") for n in (30, 19)
    )
    (tmp_path / "libother.so").write_bytes(old)
    found = with_dependency(tmp_path, new, new, "f").only(
        "system-runtime", LD_LIBRARY_PATH=tmp_path
    )
    assert "GLIBCXX_3.4.30" in found.evidence
    assert "it worked" in found.remedy


def test_a_new_mkl_gets_a_conda_command_with_no_token(tmp_path):
    old = library("libother.so", defines=("iJIT_NotifyEvent",))
    env = with_dependency(tmp_path, old, library("libother.so"), "iJIT_NotifyEvent")
    channel = "https://example.test/t/SECRET/conda-forge/linux-64"
    (env.root / "conda-meta").mkdir()
    record = {"name": "mkl", "version": "2024.2", "channel": channel}
    (env.root / "conda-meta/mkl.json").write_text(json.dumps(record))
    (env.root / "conda-meta/broken.json").write_text("{")
    words = shlex.split(env.only("mkl-mismatch").command)
    assert words[1:] == ["install", "-y", "-p", str(env.root), "-c", "conda-forge", "mkl<2024.1"]
