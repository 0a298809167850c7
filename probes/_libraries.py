"""The shared libraries that are really mapped into this process."""

import ctypes
import os
import re
import sys
from typing import Dict, List

_OF_INTEREST = re.compile(
    r"(?i)(?:lib)?(cublas(?:Lt)?|cuda(?:rt)?|nvcuda|cudnn[a-z_]*?|cufft|curand|cusolver|"
    r"cusparse(?:Lt)?|nvrtc|nvJitLink|nccl|gomp|iomp5(?:md)?|omp(?:140)?|vcomp140|"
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


def torch_libraries() -> List[str]:
    """torch's own, among which a static build has its CUDA libraries."""
    own = re.compile(r"(lib)?(torch|caffe2)\w*\.(so|dll)|_C\.")
    return [path for path in mapped_files() if own.match(os.path.basename(path))]


def bind(path: str) -> ctypes.CDLL:
    """Resolve every symbol now, rather than in the middle of somebody's training run."""
    if sys.platform == "win32":
        return ctypes.CDLL(path)  # Windows always does
    return ctypes.CDLL(path, mode=os.RTLD_NOW)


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
