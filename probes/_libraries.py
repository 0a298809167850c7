"""The shared libraries that are really mapped into this process."""

import ctypes
import os
import re
import subprocess
import sys
from typing import Any, Dict, List, Optional, Sequence

from _harness import OutcomeError, require

_OF_INTEREST = re.compile(
    r"(?i)(?:lib)?(cublas(?:Lt)?|cuda(?:rt)?|nvcuda|cudnn[a-z_]*?|cufft|curand|cusolver|"
    r"cusparse(?:Lt)?|nvrtc(?!-builtins)|nvJitLink|nccl|gomp|iomp5(?:md)?|omp(?:140)?|vcomp140|"
    r"mkl_(?:rt|core|intel_thread|gnu_thread))(?:64)?(?=[-.]|_\d)"
)


def mapped_files() -> List[str]:
    if sys.platform == "win32":
        return _windows_modules()
    if sys.platform == "darwin":
        system = ctypes.CDLL(None)
        system._dyld_get_image_name.restype = ctypes.c_char_p
        images = range(system._dyld_image_count())
        return [os.fsdecode(system._dyld_get_image_name(index)) for index in images]
    with open("/proc/self/maps", "rb") as maps:
        rows = [line.rstrip(b"\n").split(None, 5) for line in maps]
    return sorted({os.fsdecode(row[5]) for row in rows if len(row) == 6 and row[5][:1] == b"/"})


def mapped_libraries() -> Dict[str, List[str]]:
    """The CUDA, NCCL, OpenMP and MKL libraries, by a name such as "cublasLt" on every system."""
    libraries: Dict[str, List[str]] = {}
    for path in mapped_files():
        found = _OF_INTEREST.match(os.path.basename(path))
        if found and not re.search(r"\.(cpython-|cp\d|abi3)", os.path.basename(path)):
            libraries.setdefault(found.group(1), []).append(path)
    return libraries


def provider(torch: Any, symbol: str) -> Optional[str]:
    """The file that torch gets a function from: global symbols first, then its own libraries."""
    if sys.platform == "win32":
        return None  # an import there names its DLL
    process = ctypes.CDLL(None)
    for scope in (process, ctypes.CDLL(torch._C.__file__)):
        found = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the file's name
        if hasattr(scope, symbol) and process.dladdr(getattr(scope, symbol), found):
            return os.path.realpath(os.fsdecode(found[0] or b""))
    return None


def require_binding(paths: Sequence[str]) -> None:
    """Resolve every symbol with RTLD_NOW; in a new process, since here they may be bound lazily."""
    if sys.platform == "win32":
        return  # it binds every import when it loads a DLL
    code = "import ctypes, os, sys; [ctypes.CDLL(path, os.RTLD_NOW) for path in sys.argv[1:]]"
    in_new_process(code, *paths)


def in_new_process(code: str, *paths: str) -> str:
    """What the code prints, in a Python that has loaded no library yet."""
    pipe = subprocess.PIPE
    done = subprocess.run([sys.executable, "-c", code, *paths], stdout=pipe, stderr=pipe)
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    require(done.returncode == 0, last_line or f"loading {paths[-1]} ended in {done.returncode}")
    return done.stdout.decode(errors="replace").strip().rpartition("\n")[2]


def ask_number(path: str, function: str, *arguments: int) -> int:
    """Call a function that returns a status, and writes its answer through its last argument."""
    answer = ctypes.c_int()
    call = getattr(ctypes.CDLL(path), function, None)
    if call is None:
        raise OutcomeError("fail", f"{path} has no {function}")
    status = call(*arguments, ctypes.byref(answer))
    require(status == 0, f"{function} in {path} returned status {status}")
    return answer.value


if sys.platform == "win32":

    def _windows_modules() -> List[str]:
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.GetCurrentProcess.restype = wintypes.HANDLE
        handles, used = (wintypes.HMODULE * 8192)(), wintypes.DWORD()
        process = wintypes.HANDLE(kernel.GetCurrentProcess())
        size = ctypes.sizeof(handles)
        if not kernel.K32EnumProcessModules(process, handles, size, ctypes.byref(used)):
            raise ctypes.WinError(ctypes.get_last_error())
        name = ctypes.create_unicode_buffer(32768)  # the longest of long paths
        return [
            name.value
            for handle in handles[: used.value // ctypes.sizeof(wintypes.HMODULE)]
            if kernel.GetModuleFileNameW(wintypes.HMODULE(handle), name, len(name))
        ]
