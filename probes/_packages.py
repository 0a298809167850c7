"""Which shared libraries torch's and NVIDIA's packages installed, by pip's and conda's records."""

import glob
import os
import re
import sys
from typing import Any, Dict, List, Set

_LIBRARY = r"[^\n\",]+\.(?:dll|so(?:\.[\d.]+)?)"
_WHEELS = ("torch-*", "nvidia_*")
_CONDA_PACKAGES = ("pytorch-*", "libtorch-*", "cud*", "libcu*", "libnv*", "nccl-*")


class Packages:
    def __init__(self, torch: Any) -> None:
        self._home = os.path.dirname(os.path.dirname(os.path.abspath(torch.__file__)))
        wheels = [f"{name}.dist-info/RECORD" for name in _WHEELS]
        conda = [f"conda-meta/{name}.json" for name in _CONDA_PACKAGES]
        # torch looks for NVIDIA's wheels along the whole path, and a venv may lie over conda.
        places = [(site, wheels, f"(?m)^({_LIBRARY}),") for site in {self._home, *sys.path}]
        places += [(prefix, conda, f'"({_LIBRARY})"') for prefix in _prefixes()]
        self._listed: List[Set[str]] = []
        folders = {self._home, *(entry for entry in sys.path if entry.endswith("-packages"))}
        for root, names, pattern in places:
            for record in _files(root, names):
                self._listed.append(_listed(record, os.path.abspath(root), pattern))
                folders.add(root)
        self._real = [set(map(os.path.realpath, paths)) for paths in self._listed]
        self._folders = list(map(os.path.realpath, folders))

    def beside(self, library: str) -> Dict[str, str]:
        """The libraries that came with this one, as paths by name. They may be gone."""
        real = os.path.realpath(library)
        together = [paths for paths, reals in zip(self._listed, self._real) if real in reals]
        return {os.path.basename(path): path for paths in together for path in sorted(paths)}

    def owns(self, library: str) -> bool:
        real = os.path.realpath(library)
        inside = any(real.startswith(folder + os.sep) for folder in self._folders)
        return inside or any(real in reals for reals in self._real)

    def has_a_copy_of(self, library: str) -> bool:
        """Of the same major version. A toolkit's libcufft.so.12.0.0 is a wheel's libcufft.so.12."""
        copies = (path for paths in self._listed for path in paths if os.path.exists(path))
        return soname(library) in map(soname, copies)

    def torch_requires_cuda(self) -> bool:
        """Whether it is conda's, or a wheel that names NVIDIA's packages."""
        homes = (prefix for prefix in _prefixes() if self._home.startswith(prefix + os.sep))
        if any(_files(prefix, ["conda-meta/pytorch-[0-9]*.json"]) for prefix in homes):
            return True
        texts = map(_text, _files(self._home, ["torch-*.dist-info/METADATA"]))
        return any(re.search(r"(?m)^Requires-Dist: (nvidia-|cuda-toolkit)", text) for text in texts)


def _prefixes() -> Set[str]:
    return {sys.prefix, sys.base_prefix}


def _files(folder: str, patterns: List[str]) -> List[str]:
    root = glob.escape(folder)
    return [path for pattern in patterns for path in glob.glob(os.path.join(root, pattern))]


def _listed(record: str, root: str, pattern: str) -> Set[str]:
    # Few of torch's 12,000 lines are libraries, and the pattern is slow to refuse the others.
    lines = (line for line in _text(record).split("\n") if ".so" in line or ".dll" in line)
    names = re.findall(pattern, "\n".join(lines))
    return {os.path.normpath(os.path.join(root, name)) for name in names}


def _text(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def soname(path: str) -> str:
    return re.sub(r"(\.so\.\d+).*", r"\1", os.path.basename(path))
