"""Which libraries are CUDA's and torch's, and what the driver's errors mean. See rules.toml."""

import re
from functools import cache

from msgspec import Struct

from torchproof._system.files import read_data

_TORCH_LIBRARY = re.compile(r"(?i)(lib)?(c10|torch|caffe2)(_[a-z0-9_]+)?\.(so|dll|dylib)")
_DRIVER_LIBRARY = re.compile(r"(?i)libcuda\.so|libnvidia-|nvcuda\.dll|nvml\.dll")
# torch's namespaces as GCC, Clang and MSVC spell them, and its C interfaces.
_TORCH_SYMBOL = re.compile(
    r"_Z(T[ISVT])?NK?[RO]?(3c10|4c10d|2at|5torch|6caffe2)|aoti_torch_|(_Z\d+)?THP[A-Z]"
    r"|\?[^@]*(@\w+)*?@(c10|at|torch|caffe2)@@"
)


class CudaLibrary(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    file: str
    symbol: str
    standalone: bool = False


class DriverError(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    kind: str = "cuda-init-failed"
    remedy: str = ""


class Rules(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    library: tuple[CudaLibrary, ...]
    exercise: dict[str, str]
    driver_error: dict[int, DriverError]


@cache
def rules() -> Rules:
    return read_data(__package__, "rules.toml", Rules)


@cache
def cuda_library(filename: str) -> CudaLibrary | None:
    # Knows libcublas.so.11, cublas64_11.dll and a wheel's renamed libcudart-1b201d85.so.10.1.
    for library in rules().library:
        linux = rf"lib{library.file}([-.][0-9a-f]{{8}})?\.so[.\d]*"
        if re.fullmatch(rf"{linux}|{library.file}(64)?_[\d_.]+\.dll", filename, re.IGNORECASE):
            return library
    return None


def cuda_library_exporting(symbol: str) -> CudaLibrary | None:
    found = _exporters().match(symbol)
    return rules().library[int(str(found.lastgroup)[1:])] if found else None


@cache
def _exporters() -> re.Pattern[str]:
    """One pattern for all, since torch's libraries ask for ten thousand symbols."""
    libraries = enumerate(rules().library)
    return re.compile("|".join(f"(?P<n{number}>{each.symbol})" for number, each in libraries))


def is_torch_library(filename: str) -> bool:
    return bool(_TORCH_LIBRARY.fullmatch(filename))


def is_driver_library(filename: str) -> bool:
    return bool(_DRIVER_LIBRARY.match(filename))


def is_torch_symbol(symbol: str) -> bool:
    return bool(_TORCH_SYMBOL.match(symbol))
