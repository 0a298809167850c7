"""Digests what a result depends on beside its lock: the machine's state, and the project's."""

import contextlib
import hashlib
import os
import platform
import re
import sys
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from torchproof import __version__
from torchproof._doctor.linking.search import system_cache
from torchproof._model.config import CI_FOLDER, Config
from torchproof._probing.standalone.variables import activated
from torchproof._store.pythons import installed_interpreter
from torchproof._store.slots import stamp
from torchproof._system.disk import BYTECODE
from torchproof._system.files import cache_dir, relative
from torchproof._system.trees import LARGEST_SOURCE, MOST_FILES, repository_files

# The variables that torch, its libraries and its compilers read.
_VARIABLES = re.compile(
    r"(CU(DA|BLAS|BLASLT|DNN|FFT|SOLVER|SPARSE)|NCCL|NVIDIA|GLOO|(PY)?TORCH(INDUCTOR|DYNAMO)?|ATEN"
    r"|TRITON|MKL|OMP|KMP|GOMP|OPENBLAS|DNNL|ONEDNN|HIP|HSA|ROCR|MALLOC|LD|GLIBC)_\w+|CC|CXX"
)
_LIBRARIES = ("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1", "libstdc++.so.6", "libc.so.6")
_OUTPUTS = (".log", ".out", ".err", ".xml", ".pt", ".pth", ".ckpt", ".safetensors")  # of checks


def conditions(python: str) -> str:
    """All that can change a probe's result here, and is not in the `Host` or the lock."""
    interpreter = installed_interpreter(python)
    facts = [
        __version__,
        os.uname().release if sys.platform != "win32" else platform.version(),
        _processor(),
        interpreter,
        stamp(interpreter or ""),
    ]
    variables = activated(os.environ, Path(), Path("python"), "venv", scrub=True)
    facts += sorted(f"{k}={v}" for k, v in variables.items() if _VARIABLES.fullmatch(k))
    facts += [f"{path} {stamp(path)}" for path in _system_libraries(variables)]
    if sys.platform != "win32":
        import resource

        limits = (
            resource.RLIMIT_AS,
            resource.RLIMIT_DATA,
            resource.RLIMIT_NOFILE,
            resource.RLIMIT_MEMLOCK,
        )
        facts += [str(resource.getrlimit(limit)[0]) for limit in limits]
    return _digest(os.fsencode(str(fact)) for fact in facts)


def project_state(config: Config) -> str:
    """A digest of the project's files, alike on any machine. Ours and ignored ones don't count."""
    ours = (config.envs, config.reports, cache_dir(), CI_FOLDER.absolute())
    own = (request.project.folder for request in config.requests if request.project)
    roots = dict.fromkeys([Path.cwd(), config.folder, *own])
    paths = sorted({path for root in roots for path in repository_files(root, ours)})
    kept = islice(
        (p for p in paths if BYTECODE not in p.parts and p.suffix not in _OUTPUTS), MOST_FILES
    )
    return _digest(os.fsencode(relative(path, config.folder)) + _content(path) for path in kept)


def _processor() -> str:
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        return next((line for line in file if line.startswith(("flags", "Features"))), "")
    return platform.processor()


def _system_libraries(variables: Mapping[str, str]) -> list[Path]:
    if sys.platform == "win32":
        return [Path(variables.get("SYSTEMROOT", ""), "System32", "nvcuda.dll")]
    folders = list(filter(None, variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    found = [Path(folder, name) for folder in folders for name in _LIBRARIES]
    if sys.platform == "linux":
        found += [path for name in _LIBRARIES for path in system_cache().get(name, ())]
    return [path.resolve() for path in found]


def _content(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if (size := path.stat().st_size) > LARGEST_SOURCE or not path.is_file():
            return b"%d" % size
        return path.read_bytes().replace(b"\r\n", b"\n")
    return b""


def _digest(parts: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part + b"\0")
    return hasher.hexdigest()[:12]
