"""Source archives whose build imports torch."""

import os
import shutil
import sys

import pytest

from support.matrix import cell_id
from support.packages import archive, package, real_setuptools, write_files
from support.wheels import torch_wheel, wheel
from torchproof._store.source.toolchain import _toolkit_home, arch_list

EXTENSIONS = """
import os, setuptools
CUDA_HOME = os.environ.get("CUDA_HOME")
def CppExtension(name, sources):
    return setuptools.Extension(name, sources)
CUDAExtension = CppExtension
"""
SCRIPT = """
import os, setuptools
from torch.utils.cpp_extension import CppExtension
sources = {sources}
setuptools.setup(name="ops", version="1.0", packages=[],
                 ext_modules=[CppExtension("ops", sources)] if sources else [])
"""


def torch_with_extensions(version, **options):
    files = {"torch/utils/__init__.py": "", "torch/utils/cpp_extension.py": EXTENSIONS}
    return torch_wheel(version, files=files, **options)


def test_it_is_built_against_each_torch_once(project, index, tmp_path):
    builds = tmp_path / "builds"
    before = f"""
        import torch
        print(torch.__version__, file=open({str(builds)!r}, "a"))
        FILES = {{"built_for.py": "TORCH = %r" % torch.__version__}}
    """
    source = package(tmp_path / "ops", "ops", tools=["torch>=99", "tool<2"], before=before)
    index.add(archive(source, "ops", needs="helper\n[test]\nother"), wheel("helper", "1.0"))
    index.add(torch_wheel("2.4.1"), torch_wheel("2.5.1"), wheel("tool", "1"), wheel("tool", "2"))
    project.write(
        "check.py", "import torch, built_for; assert built_for.TORCH == torch.__version__"
    )
    project.configure(torch=["2.4.1", "2.5.1"], requirements=["ops"])
    cells = project("lock", "--json").json["cells"]
    assert cells[1]["packages"] == {"helper": "1.0", "ops": "1.0", "tool": "1", "torch": "2.5.1"}
    assert not builds.exists()
    assert "\nops" not in project.locks[cell_id("2.5.1")]
    assert "--no-build-isolation" in project.locks[cell_id("2.5.1") + ".source"]
    project("run")
    project.configure('name = "second"', requirements=["ops", "helper"])
    index.add(wheel("helper", "2.0"))
    project("lock", "--upgrade")
    project("run")
    assert sorted(builds.read_text().split()) == ["2.4.1", "2.5.1"]
    assert [e["kind"] for e in project("cache", "info", "--json").json["entries"]].count(
        "wheel"
    ) == 2


@pytest.fixture
def extension(project, index, tmp_path):
    def publish(sources, *, cuda=None, needs=""):
        files = {"setup.py": SCRIPT.format(sources=sources), "a.cpp": "int a(", "a.cu": ""}
        index.add(archive(write_files(tmp_path / "ops", files), "ops", needs=needs))
        index.add(*real_setuptools(), torch_with_extensions("2.5.1", cuda=cuda))
        project.configure(requirements=["above"])
        index.add(wheel("above", "1", requires=["ops"]))

    return publish


def test_one_that_another_package_needs_locks_with_no_download_of_torch(project, index, extension):
    extension(["a.cpp"], needs=None)
    index.add(torch_wheel("2.6.0"))
    project.configure(torch=["2.5.1"], requirements=["above"])
    assert project.locked()["ops"] == "1.0"
    assert [path for path in index.requests if "torch-2.6.0" in path] == []


@pytest.mark.skipif(sys.platform == "win32", reason="setuptools finds Visual Studio by itself")
@pytest.mark.parametrize(
    ("sources", "variable", "finding"),
    [
        (["a.cpp"], "CXX", "build-compiler"),
        (["a.cu"], "CUDA_HOME", "build-toolkit"),
        ([], "CXX", ""),
    ],
)
def test_a_missing_compiler_is_the_hosts_fault_where_it_is_needed(
    project, extension, monkeypatch, sources, variable, finding
):
    if variable == "CUDA_HOME" and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    extension(sources, cuda="12.4")
    monkeypatch.setenv(variable, os.path.join(os.sep, "nowhere"))
    ran = project("run", "--json", code=3 if finding else 0)
    (cell,) = ran.json["cells"]
    assert [(each["id"], each["blame"]) for each in cell["findings"]] == [(finding, "host")] * bool(
        finding
    )
    assert ("building ops" in ran.stderr) == (not finding)


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_a_failed_build_gives_the_compilers_error_and_its_log(project, extension):
    extension(["a.cpp"])
    said = project("run", code=3).stderr
    assert "ops failed to build: a.cpp:1:" in said
    assert "Its output is in" in said


def test_a_builds_bound_on_a_tool_gives_way_to_the_lock(project, index, tmp_path):
    source = package(tmp_path / "ops", "ops", tools=["torch", "tool>=2"])
    index.add(
        archive(source, "ops", needs=""),
        torch_wheel("2.5.1"),
        wheel("tool", "1"),
        wheel("tool", "2"),
    )
    project.configure(requirements=["ops", "tool<2"])
    assert "a build asks for a tool that doesn't fit" in project("lock").stdout


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [([], "7.0;8.0;8.6+PTX"), (["8.9"], "8.6+PTX"), (["7.5", "8.0"], "7.0;8.0+PTX")],
)
def test_with_no_gpu_here_it_compiles_for_architectures_that_torch_knows(gpus, expected):
    assert arch_list("sm_70 sm_80 sm_86 sm_90a compute_86", gpus) == expected


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_toolkit_is_found_behind_a_wrapper(tmp_path, monkeypatch):
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    (wrapper := tmp_path / "nvcc").write_text(f'#!/bin/sh\nexec {shutil.which("nvcc")} "$@"')
    wrapper.chmod(0o755)
    assert os.path.isdir(os.path.join(_toolkit_home(str(wrapper))["CUDA_HOME"], "bin"))
