"""Digests what a result depends on beside its lock: the machine's state, and the project's."""

import contextlib
import hashlib
import os
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from torchproof import __version__
from torchproof._doctor.linking.search import system_cache
from torchproof._errors import ToolError
from torchproof._model.config import CI_FOLDER, Config
from torchproof._probing.standalone.variables import activated
from torchproof._store.pythons import installed_interpreter
from torchproof._store.slots import stamp
from torchproof._system import process
from torchproof._system.disk import BYTECODE
from torchproof._system.files import cache_dir, relative

# The variables that torch, its libraries and its compilers read.
_VARIABLES = re.compile(
    r"(CU(DA|BLAS|BLASLT|DNN|FFT|SOLVER|SPARSE)|NCCL|NVIDIA|GLOO|(PY)?TORCH(INDUCTOR|DYNAMO)?|ATEN"
    r"|TRITON|MKL|OMP|KMP|GOMP|OPENBLAS|DNNL|ONEDNN|HIP|HSA|ROCR|MALLOC|LD|GLIBC)_\w+|CC|CXX"
)
_LIBRARIES = ("libcuda.so.1", "libnvidia-ptxjitcompiler.so.1", "libstdc++.so.6", "libc.so.6")
_OUTPUTS = (".log", ".out", ".err", ".xml", ".pt", ".pth", ".ckpt", ".safetensors")  # of checks
_LARGEST_READ = 2**20  # a larger file is data, and its size stands for it
_MOST_FILES = 50_000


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
    roots = dict.fromkeys([Path.cwd(), config.folder])
    paths = {path for root in roots for path in _tracked(root) or _walked(root, ours)}
    counted = (p for p in sorted(paths) if not any(map(p.is_relative_to, ours)))
    kept = islice(
        (p for p in counted if BYTECODE not in p.parts and p.suffix not in _OUTPUTS), _MOST_FILES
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


def _tracked(folder: Path) -> list[Path]:
    """The whole repository's files, since the code may lie above the config."""
    with contextlib.suppress(ToolError):  # there is no git
        flags = ("-z", "--cached", "--others", "--exclude-standard")
        listed = process.run(["git", "ls-files", *flags, ":/"], cwd=folder, timeout=60)
        names = filter(None, listed.stdout.split("\0") if listed.ok else ())
        paths = [Path(os.path.normpath(folder / name)) for name in names]
        paths += [
            p for sub in paths if sub != folder and (sub / ".git").exists() for p in _tracked(sub)
        ]
        return paths if any(path.is_relative_to(folder) for path in paths) else []
    return []


def _walked(root: Path, ours: Sequence[Path]) -> Iterator[Path]:
    def files() -> Iterator[Path]:
        for parent, folders, names in os.walk(root):
            is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
            visible = (n for n in sorted(folders) if n[0] != "." and Path(parent, n) not in ours)
            folders[:] = [] if is_environment else list(visible)
            yield from (Path(parent, name) for name in sorted(names))

    return islice(files(), _MOST_FILES)


def _content(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if (size := path.stat().st_size) > _LARGEST_READ or not path.is_file():
            return b"%d" % size
        return path.read_bytes().replace(b"\r\n", b"\n")
    return b""


def _digest(parts: Iterable[bytes]) -> str:
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part + b"\0")
    return hasher.hexdigest()[:12]
