"""Finds and binds the libraries that a CUDA build opens only at the first call that needs them.

There is no list of them here. torch's own are those that its package installed. NVIDIA's libraries
hold the names of their parts, and a name counts if the same package installed a file by it.
"""

import glob
import os
import re
import sys
from typing import Any, Dict, List, Set

from _harness import Report
from _libraries import mapped_files
from _loader import bind, is_cut_off, loaded_as, names_in_constants, names_needed, search_path
from _packages import Packages, soname

_TOOLKIT = re.compile(
    r"lib(cu(blas|dart|dnn|dss|fft|file|pti|rand|solver|sparse)"
    r"|nv(rtc|JitLink|perf|shmem_host|Tools)|nccl\.)"
)
# The plug-ins of these need the host's InfiniBand or MPI libraries, and are optional.
_HAS_PLUG_INS = ("libcufile", "libnvshmem", "libnccl")
_TORCH = re.compile(r"lib(torch|caffe2)(_\w+)?\.so")
_TORCH_CORES = ("libtorch_cuda.so", "libcaffe2_gpu.so", "libtorch.so")  # by era: its CUDA code
_TORCH_PART = re.compile(r"libtorch_cuda_\w+\.so|.*nvrtc.*\.so")
_WINDOWS_PART = re.compile(r"(?i)(cu|nv|torch_cuda|caffe2_nvrtc).*\.dll")
_ABSENT = re.compile(r"([^\s:/]+): cannot open shared object file")
# An older driver lacks newer calls. That is no fault of the lock, and no harm until one is made.
_OF_THE_DRIVER = re.compile(r"libcuda\.so|libnvidia-|undefined symbol: (cu|nvml)[A-Z]")


class LateLibraries:
    """Loads them into this process, which is then no longer as `import torch` left it."""

    def __init__(self, torch: Any, report: Report) -> None:
        self._report, self._packages = report, Packages(torch)
        self._opened: Set[str] = set()
        self.needed: Set[str] = set()  # the real path of each that torch can't do without
        self.missing: Dict[str, str] = {}  # by name, the file that asks for each
        self.cut_off: Dict[str, str] = {}  # by path, the file that asks for each
        self.broken: Dict[str, str] = {}  # the loader's error, by path
        self.need_the_driver: List[str] = []
        self._brings_cuda = self._packages.torch_requires_cuda()
        if sys.platform == "win32":
            self._look_on_windows()
        else:
            self._look_on_linux()

    def outsiders(self) -> List[str]:
        """The toolkit's libraries among those needed that are not the environment's."""
        toolkit = (path for path in self.needed if _TOOLKIT.match(os.path.basename(path)))
        return sorted(path for path in toolkit if not self._packages.owns(path))

    def borrowed(self) -> Dict[str, str]:
        """Those that the environment should have and lacks. Somebody's own build may have none."""
        outsiders = self.outsiders() if self._brings_cuda else []
        return {soname(path): path for path in outsiders if not self._packages.has_a_copy_of(path)}

    def _look_on_windows(self) -> None:
        """torch loads every DLL that it finds in its folder, so one that is gone goes unnoticed."""
        mapped = [path for path in mapped_files() if _WINDOWS_PART.match(os.path.basename(path))]
        for library in mapped:
            for name, path in self._packages.beside(library).items():
                if _WINDOWS_PART.match(name) and os.path.exists(path):
                    self.needed.add(path)
                elif _WINDOWS_PART.match(name):
                    self.missing[name] = "torch"

    def _look_on_linux(self) -> None:
        own = [path for path in mapped_files() if _TORCH.match(os.path.basename(path))]
        for library in own:
            self._follow(library, library)
        cores = [path for name in _TORCH_CORES for path in own if name in os.path.basename(path)]
        for core in cores[:1]:
            installed = self._packages.beside(core)
            self._brings_cuda |= any(name.startswith("libcudart") for name in installed)
            present = glob.glob(os.path.join(glob.escape(os.path.dirname(core)), "*"))
            parts = installed or {os.path.basename(path): path for path in present}
            for name in sorted(filter(_TORCH_PART.match, parts)):
                self._open(name, core, os.path.dirname(parts[name]))

    def _open(self, name: str, caller: str, beside: str) -> None:
        if name in self._opened:
            return
        self._opened.add(name)
        self._report.step(f"bind {name}")
        places = [os.path.join(folder, name) for folder in [*search_path(caller), beside]]
        path = loaded_as(name) or next(filter(os.path.exists, places), name)
        if os.path.isabs(path) and is_cut_off(path):
            self.cut_off[path] = caller
            return
        try:
            caller = path = bind(path)
        except OSError as error:
            absent = "".join(_ABSENT.findall(str(error))[:1])
            if not _OF_THE_DRIVER.search(absent or str(error)):
                if absent:
                    self.missing.setdefault(absent, caller if absent == name else path)
                else:
                    self.broken[path] = str(error)
                return
            self.need_the_driver.append(name)
        self._follow(path, caller)

    def _follow(self, library: str, searcher: str) -> None:
        """Goes on to what it links to, and to its parts. One that isn't loaded can't search."""
        if os.path.realpath(library) in self.needed or not os.path.isfile(library):
            return
        self.needed.add(os.path.realpath(library))
        for name in filter(_TOOLKIT.match, names_needed(library)):
            self._open(name, searcher, os.path.dirname(library))
        for name, folder in self._parts_of(library).items():
            self._open(name, searcher, folder)

    def _parts_of(self, library: str) -> Dict[str, str]:
        """By name, the folder in which each belongs."""
        own_name, installed = os.path.basename(library), self._packages.beside(library)
        if not _TOOLKIT.match(own_name) or own_name.startswith(_HAS_PLUG_INS):
            return {}
        if installed and self._opened.issuperset(installed):
            return {}  # there is nothing more to learn from its constants, which can be 100 MB
        family = re.split(r"[-_.]", own_name)[0]
        names = sorted(names_in_constants(library))
        if family == "libcudnn":  # from version 9, it adds its own version to a name
            major = "".join(re.findall(r"\.so(\.\d+)", own_name))
            names = [name + major if name.endswith(".so") else name for name in names]
        if installed:
            return {name: os.path.dirname(installed[name]) for name in names if name in installed}
        own_parts = (name for name in names if name.startswith((f"{family}_", f"{family}-")))
        return dict.fromkeys(own_parts, os.path.dirname(library))
