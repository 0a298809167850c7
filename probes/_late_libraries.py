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
from _loader import bind, loaded_as, names_in_constants, names_needed, search_path
from _packages import Packages, soname

_TOOLKIT = re.compile(
    r"lib(cu(blas|dart|dnn|fft|file|pti|rand|solver|sparse)|nv(rtc|JitLink|perf|shmem_host|Tools)"
    r"|nccl\.)"
)
# The plug-ins of these need the host's InfiniBand or MPI libraries, and are optional.
_HAS_PLUG_INS = ("libcufile", "libnvshmem", "libnccl")
_TORCH_CORE = re.compile(r"lib(torch_cuda|caffe2_gpu|torch)\.so")
_TORCH_PART = re.compile(r"libtorch_cuda_(?!cpp\.|cu\.)\w+\.so|.*nvrtc.*\.so")
_WINDOWS_PART = re.compile(r"(?i)(cu|nv|torch_cuda|caffe2_nvrtc).*\.dll")
_ABSENT = re.compile(r"([^\s:/]+): cannot open shared object file")
_DRIVER = ("libcuda.so", "libnvidia-")


class LateLibraries:
    """Loads them into this process, which is then no longer as `import torch` left it."""

    def __init__(self, torch: Any, report: Report) -> None:
        self._report, self._packages = report, Packages(torch)
        self._read: Set[str] = set()
        self.found: Dict[str, str] = {}  # paths by name
        self.missing: Dict[str, str] = {}  # by name, the file that asks for each
        self.broken: Dict[str, str] = {}  # the loader's error, by path
        self.need_the_driver: List[str] = []
        self._brings_cuda = self._packages.is_conda or self._packages.torch_requires_cuda()
        if sys.platform == "win32":
            self._look_on_windows()
        else:
            self._look_on_linux()

    def names(self, mapped_at_import: List[str]) -> List[str]:
        """Those that were found, and the ones that they brought with them."""
        brought = {path for path in mapped_files() if _TOOLKIT.match(os.path.basename(path))}
        late = brought.union(map(os.path.realpath, self.found.values())) - {*mapped_at_import}
        return sorted(map(os.path.basename, late))

    def outsiders(self) -> List[str]:
        """The toolkit's libraries in use that are not the environment's."""
        paths = {*mapped_files(), *map(os.path.realpath, self.found.values())}
        toolkit = (path for path in paths if _TOOLKIT.match(os.path.basename(path)))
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
                    self.found[name] = path
                elif _WINDOWS_PART.match(name):
                    self.missing[name] = "torch"

    def _look_on_linux(self) -> None:
        mapped = {os.path.basename(path): path for path in mapped_files()}
        # In this order, the library with torch's CUDA code comes first in every release.
        cores = sorted((name for name in mapped if _TORCH_CORE.match(name)), key=len, reverse=True)
        for core in (mapped[name] for name in cores[:1]):
            installed = self._packages.beside(core)
            self._brings_cuda |= any(name.startswith("libcudart") for name in installed)
            present = glob.glob(os.path.join(glob.escape(os.path.dirname(core)), "*"))
            parts = installed or {os.path.basename(path): path for path in present}
            for name in sorted(filter(_TORCH_PART.match, parts)):
                self._open(name, core, os.path.dirname(parts[name]))
        while True:  # a part can bring further libraries
            unread = [path for path in mapped_files() if path not in self._read]
            if not unread:
                return
            for path in unread:
                self._open_parts(path)

    def _open_parts(self, library: str) -> None:
        own_name, seen = os.path.basename(library), library in self._read
        self._read.add(library)
        has_parts = _TOOLKIT.match(own_name) and not own_name.startswith(_HAS_PLUG_INS)
        if seen or not has_parts or not os.path.exists(library):
            return
        installed = self._packages.beside(library)
        if installed and all(name in self.found or loaded_as(name) for name in installed):
            return  # there is nothing more to learn from its constants, which can be 100 MB
        family = re.split(r"[-_.]", own_name)[0]
        major = "".join(re.findall(r"\.so(\.\d+)", own_name))
        for name in sorted(names_in_constants(library)):
            # cuDNN 9 adds its own version to a name.
            name = name + major if name.endswith(".so") and family == "libcudnn" else name
            of_its_family = name.startswith((f"{family}_", f"{family}-builtins"))
            if name in installed or (of_its_family and not installed):
                self._open(name, library, os.path.dirname(installed.get(name, library)))

    def _open(self, name: str, caller: str, beside: str) -> None:
        if name in self.found or name in self.missing:
            return
        self._report.step(f"bind {name}")
        places = [os.path.join(folder, name) for folder in [*search_path(caller), beside]]
        path = loaded_as(name) or next(filter(os.path.exists, places), name)
        try:
            self.found[name] = bind(path)
        except OSError as error:
            absent = "".join(_ABSENT.findall(str(error))[:1])
            if absent.startswith(_DRIVER):
                self._follow_without_loading(name, path, caller)
            elif absent:
                self.missing.setdefault(absent, caller if absent == name else path)
            else:
                self.broken[path] = str(error)

    def _follow_without_loading(self, name: str, path: str, caller: str) -> None:
        self.found[name] = path
        self.need_the_driver.append(name)
        if os.path.isabs(path):
            for needed in filter(_TOOLKIT.match, names_needed(path)):
                self._open(needed, caller, os.path.dirname(path))
            self._open_parts(path)
