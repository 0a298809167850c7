"""Stand-ins and sabotage for testing probes. Nothing here ever feeds a recorded run."""

import subprocess
import sys
import textwrap
from pathlib import Path
from shutil import which

import pytest

from torchproof._model.host import Environment, Gpu, Host
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import select_probes

THIS_PYTHON = Environment(Path(sys.prefix), Path(sys.executable))

# Answers questions about itself, and computes nothing.
STAND_IN = """
from types import SimpleNamespace as Bag

def _no_driver():
    raise RuntimeError("The NVIDIA driver on your system is too old")

__version__ = "2.1.2"
version = Bag(cuda={cuda!r})
_C = Bag(_cuda_getArchFlags=lambda: "sm_80 compute_90", _nccl_version=lambda: 21801)
_C.__file__ = None
backends = Bag(cudnn=Bag(version=lambda: 8902))
distributed = Bag(is_available=lambda: True, is_nccl_available=lambda: bool(version.cuda))
device = lambda name: Bag(index=int(name[5:]))
cuda = Bag(is_available=lambda: {gpus} > 0, device_count=lambda: {gpus}, init=_no_driver)
cuda.set_device = lambda index: None
cuda.get_device_capability = lambda index: (7, 5)
cuda.get_device_properties = lambda index: Bag(name="T4", major=7, minor=5, total_memory=2**31)
"""

_AFTER_IMPORT = """
import importlib.machinery, sys

class AfterImport:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        load = spec.loader.exec_module
        def load_and_change(torch):
            load(torch)
            exec({code!r}, dict(torch=torch))
        spec.loader.exec_module = load_and_change
        return spec

sys.meta_path.insert(0, AfterImport())
"""


def host_with(gpus=0, **fields):
    return Host("linux", "x86_64", "Test", gpus=(Gpu("A10", "8.6"),) * gpus, **fields)


def stand_in(folder, then="", *, cuda=None, gpus=0):
    """Variables under which `import torch` gives the stand-in."""
    package = folder / "stand-in" / "torch"
    package.mkdir(parents=True)
    source = STAND_IN.format(cuda=cuda, gpus=gpus) + textwrap.dedent(then)
    (package / "__init__.py").write_text(source)
    (package / "version.py").write_text(f"__version__ = '2.1.2+x'\ncuda: str = {cuda!r}\n")
    return {"PYTHONPATH": str(package.parent)}


def after_import(folder, *pieces):
    """Variables under which the code runs on the real torch, in each process that imports it."""
    hook = folder / "hook"
    hook.mkdir()
    code = "\n".join(map(textwrap.dedent, pieces))
    (hook / "sitecustomize.py").write_text(_AFTER_IMPORT.format(code=code))
    return {"PYTHONPATH": str(hook)}


def pretend_gpus(count):
    """For `after_import`: the real torch takes "cuda:N" for the CPU, and NCCL for Gloo."""
    return f"COUNT = {count}\n" + Path(__file__).with_name("fake_torch_gpus.py").read_text()


def probe(names, extra=(), *, environment=THIS_PYTHON, gpus=0, folder=Path(), **options):
    """The results by name."""
    results = run_probes(
        select_probes(names, folder),
        environment,
        options.pop("host", host_with(gpus)),
        variables=probe_variables(environment, scrub=True) | dict(extra),
        **options,
    )
    return {result.name: result for result in results}


def probe_one(name, extra=(), **options):
    return probe([name], extra, **options)[name]


def shared_library(path, source, *needs):
    if sys.platform != "linux" or not which("cc"):
        pytest.skip("needs Linux and a C compiler")
    link = [
        f"-Wl,-soname,{path.name},--no-as-needed,-z,lazy,--enable-new-dtags,-rpath,$ORIGIN",
        *needs,
    ]
    command = ["cc", "-shared", "-fPIC", "-o", path, *link, "-x", "c", "-"]
    subprocess.run(command, input=source.encode(), check=True)
    return path
