"""The cuDNN and NCCL that a wheel runs with: those it requires, or else those it holds."""

import io
import re
import struct
from zipfile import ZipInfo

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from torchproof._inspect.contents import Contents

_NCCL_BANNER = re.compile(rb"NCCL version (\d+\.\d+\.\d+)")
# Where NCCL lies when it is not a requirement, by the layouts of torch from new to old.
_NCCL_HOMES = (
    r"libnccl[^/]*\.so[^/]*",
    r"libtorch_cuda_cpp\.so",
    r"libtorch_cuda\.so",
    r"libcaffe2_gpu\.so",
    r"libtorch\.so",
)
_SYMBOL = struct.Struct("<I4xQQ")  # Elf64_Sym: name, address, size


def read_cudnn(wheel: Contents, metadata: str) -> str | None:
    return (
        _required("cudnn", metadata)
        or wheel.first_answer(_dll_version, r"torch/lib/cudnn64_([89]|\d\d)\.dll")
        or _build_option(wheel)
        or wheel.first_answer(_compiled_cudnn, r"torch/lib/libtorch_python\.so")
        or None
    )


def read_nccl(wheel: Contents, metadata: str) -> str | None:
    if required := _required("nccl", metadata):
        return required
    homes = (f"torch/lib/{name}" for name in _NCCL_HOMES)
    home = next(filter(wheel.entries, homes), None)
    return (home and wheel.first_answer(_nccl_banner, home)) or None


def _required(library: str, metadata: str) -> str:
    pattern = rf"^Requires-Dist: nvidia[-_]{library}(?:[-_]cu\d+)? ?\(?==(\d+\.\d+\.\d+)"
    pinned = set(re.findall(pattern, metadata, re.MULTILINE))
    return pinned.pop() if len(pinned) == 1 else ""


def _build_option(wheel: Contents) -> str:
    header = wheel.text(r"torch/include/caffe2/core/macros\.h")
    option = re.search(r'"CUDNN_VERSION", "(\d+\.\d+\.\d+)"', header)
    return option[1] if option else ""


def _nccl_banner(wheel: Contents, entry: ZipInfo) -> str:
    matches = filter(None, map(_NCCL_BANNER.search, wheel.windows(entry)))
    return next((match[1].decode() for match in matches), "")


def _dll_version(wheel: Contents, entry: ZipInfo) -> str:
    """The version resource, where it is cuDNN's own version and agrees with the file's name."""
    resource = wheel.whole(entry).partition("FileVersion".encode("utf-16-le"))[2][:64]
    version = re.match(r"\0+((\d+)\.\d+\.\d+)", resource.decode("utf-16-le", "replace"))
    return version[1] if version and entry.filename.endswith(f"_{version[2]}.dll") else ""


def _compiled_cudnn(wheel: Contents, entry: ZipInfo) -> str:
    """The constants in the function through which torch itself reports its cuDNN.

    Only the exact x86-64 code seen in released wheels is read; any other tells nothing.
    """
    library = wheel.whole(entry)
    try:
        elf = ELFFile(io.BytesIO(library))
        _, code = _function(elf, b"_ZL21THCUDNN_cudnn_versionP7_objectS0_")
        if found := re.fullmatch(rb"(?s)\xbf(.{4})\xe9.{4}", code):  # return PyLong(7603)
            number = _integer(found[1])
            return f"{number // 1000}.{number // 100 % 10}.{number % 100}"
        return _returned_triple(elf, *_function(elf, b"_ZN12_GLOBAL__N_117getCompileVersionEv"))
    except (ELFError, struct.error):
        return ""


def _returned_triple(elf: ELFFile, address: int, code: bytes) -> str:
    """A std::tuple, which lies backwards in memory."""
    three_stores = (
        rb"(?s)\x48\x89\xf8\x48\xc7\x07(.{4})\x48\xc7\x47\x08(.{4})\x48\xc7\x47\x10(.{4})\xc3"
    )
    pair_and_store = (
        rb"(?s)\x66\x0f\x6f\x05(.{4})\x48\xc7\x47\x10(.{4})\x48\x89\xf8\x0f\x11\x07\xc3"
    )
    if found := re.fullmatch(three_stores, code):
        patch, minor, major = map(_integer, found.groups())
    elif found := re.fullmatch(pair_and_store, code):
        distance, major = map(_integer, found.groups())
        patch, minor = struct.unpack("<QQ", _bytes_at(elf, address + 8 + distance, 16))
    else:
        return ""
    return f"{major}.{minor}.{patch}"


def _function(elf: ELFFile, name: bytes) -> tuple[int, bytes]:
    """Its address and code. pyelftools' own look-up would parse every symbol, for seconds."""
    symbols, names = elf.get_section_by_name(".symtab"), elf.get_section_by_name(".strtab")
    if symbols and names and (wanted := names.data().find(b"\0%b\0" % name) + 1):
        for offset, address, size in _SYMBOL.iter_unpack(symbols.data()):
            if offset == wanted:
                return address, _bytes_at(elf, address, size)
    return 0, b""


def _bytes_at(elf: ELFFile, address: int, size: int) -> bytes:
    for offset in elf.address_offsets(address, size):
        elf.stream.seek(offset)
        return bytes(elf.stream.read(size))
    return b""


def _integer(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)
