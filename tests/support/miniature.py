"""A venv whose torch is a few lines of C, linked to its CUDA libraries as the real one is."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from support.wheels import torch_wheel, wheel
from torchproof._doctor.checks.host import Resources
from torchproof._doctor.doctor import locate
from torchproof._doctor.examination import examine
from torchproof._doctor.subject import Subject
from torchproof._model.host import Host

HOST = Host("linux", "x86_64", "Linux")
ROOMY = Resources(memory=2**36, cores=2, shared_memory=2**33, open_files=(4096, 4096))
TORCH_SYMBOL = "_ZN3c104warnEv"

_TORCH = """\
import ctypes, os
from torch.version import __version__
ctypes.CDLL(os.path.dirname(__file__) + "/lib/libtorch_global_deps.so", ctypes.RTLD_GLOBAL)
class Tensor:
    def numpy(self):
        import numpy
        if numpy.__version__ >= "2":
            raise RuntimeError("Numpy is not available")
def ones(size): return Tensor()
def from_numpy(array): return Tensor()
"""


@cache
def library(soname, *, defines=(), calls=(), needs=(), rpath="", runpath="", version="", code=""):
    """The bytes of a shared library. `needs` holds (name, bytes) pairs."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler, to build libraries for the real loader")
    source = [f"void {name}(void) {{}}" for name in defines]
    source += [f"void {name}(void); void *use_{name} = {name};" for name in calls]
    with tempfile.TemporaryDirectory() as folder:
        files = {"x.c": "\n".join([*source, code, ""]).encode(), **dict(needs)}
        files["versions"] = f"{version} {{ global: *; }};".encode()
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        flags = [f"-soname={soname}", "--no-as-needed", "--build-id"]
        flags += ["--version-script=versions"] * bool(version)
        flags += ["--disable-new-dtags", f"-rpath={rpath}"] * bool(rpath)
        flags += ["--enable-new-dtags", f"-rpath={runpath}"] * bool(runpath)
        command = ["cc", "-shared", "-fPIC", "-oout", "x.c", f"-Wl,{','.join(flags)}", *dict(needs)]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return Path(folder, "out").read_bytes()


def cublas_lt(*symbols):
    return library("libcublasLt.so.11", defines=symbols, version="libcublasLt.so.11")


def cublas(version="11.10", symbols=("free_gemm_select",)):
    lt = cublas_lt(*symbols)
    needs = (("libcublasLt.so.11", lt),)
    main = library("libcublas.so.11", calls=symbols, needs=needs, runpath="$ORIGIN")
    return nvidia("cublas", version, {"libcublas.so.11": main, "libcublasLt.so.11": lt})


def nccl(version="2.21", symbols=("ncclCommRegister",), suffix="cu11"):
    files = {"libnccl.so.2": library("libnccl.so.2", defines=symbols)}
    return nvidia("nccl", version, files, suffix)


def nvidia(name, version, libraries, suffix="cu11"):
    files = {f"nvidia/{name}/lib/{file}": content for file, content in libraries.items()}
    return wheel(f"nvidia-{name}-{suffix}", version, files=files)


def c10(symbol=TORCH_SYMBOL):
    return library("libc10.so", defines=(symbol,))


def torch(version="1.13.1", *, cuda="11.7", archs="sm_70;sm_80", first="", requires=()):
    needs = {"libcublas.so.11": library("libcublas.so.11"), "libnccl.so.2": library("libnccl.so.2")}
    dependencies = library(
        "libtorch_global_deps.so",
        calls=("ncclCommRegister", TORCH_SYMBOL),
        needs=(*needs.items(), ("libc10.so", c10())),
        rpath="$ORIGIN/../../nvidia/cublas/lib:$ORIGIN/../../nvidia/nccl/lib:$ORIGIN",
    )
    files = {
        "torch/__init__.py": f"{first}\n{_TORCH}",
        "torch/lib/libtorch_global_deps.so": dependencies,
        "torch/lib/libc10.so": c10(),
        "torch/include/ATen/cuda/CUDAConfig.h": f'#define NVCC_FLAGS_EXTRA "{archs}"\n',
    }
    requires = ["nvidia-cublas-cu11==11.10", "nvidia-nccl-cu11==2.21", *requires]
    requires.append("nvidia-absent; sys_platform == 'win32'")
    return torch_wheel(version, cuda=cuda, files=files, requires=requires)


def companion(name, version, *, symbols=(TORCH_SYMBOL,), init="", requires=(), needs=()):
    """Has one compiled file for each of `symbols`."""
    needs = (("libc10.so", c10()), *((each, library(each)) for each in needs))
    files = {
        f"{name}/_C{n}.so": library("_C.so", calls=(symbol,), needs=needs)
        for n, symbol in enumerate(symbols)
    }
    return wheel(name, version, files=files | {f"{name}/__init__.py": init}, requires=requires)


def unpack(folder, *wheels):
    for each in wheels:
        zipfile.ZipFile(io.BytesIO(each.content)).extractall(folder)
    return folder


@dataclass
class Miniature:
    root: Path

    @classmethod
    def create(cls, root, *wheels):
        venv.create(root, symlinks=sys.platform != "win32")
        return cls(root).add(*wheels)

    @property
    def site(self):
        return next(self.root.glob("[Ll]ib/**/site-packages"))

    def add(self, *wheels):
        unpack(self.site, *wheels)
        return self

    def remove(self, *patterns):
        for path in [path for pattern in patterns for path in self.site.glob(pattern)]:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        return self

    def examine(self, *, host=HOST, results=(), limits=ROOMY, **variables):
        variables = {"PATH": os.environ["PATH"]} | {k: str(v) for k, v in variables.items()}
        return examine(Subject(locate(str(self.root)), host, variables, results), limits)

    def only(self, kind, **options):
        findings = self.examine(**options).findings
        assert [finding.id for finding in findings] == [kind], findings
        return findings[0]

    def cure(self, finding):
        """Pastes the finding's command into a shell; nothing may be left to find."""
        done = subprocess.run(finding.command, shell=True, capture_output=True, text=True)
        assert finding.command
        assert done.returncode == 0, done.stderr
        assert self.examine().findings == ()
