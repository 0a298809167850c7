"""The oldest glibc that a wheel runs on."""

import re
import struct
from zipfile import ZipInfo

from elftools.elf.hash import ELFHashTable

from torchproof._inspect.contents import Contents

_LIBRARIES = r"(torch|torch/lib|torch\.libs)/[^/]+\.so(\.[^/]+)?"
_LEGACY_TAGS = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}

# A library's needed versions lie near its start, and their names often near its end, where
# patchelf moved them. But each record (Elf_Vernaux) holds the name's hash, so the start is
# enough: hash, flags (none), index, name, and the distance to the next record (16 or 0).
_MINORS = {
    struct.pack("<I", ELFHashTable.elf_hash(f"GLIBC_2.{version}")): int(version.split(".")[0])
    for version in ("2.5", "3.2", "3.3", "3.4", *map(str, range(3, 60)))
}
_RECORD = re.compile(rb"(?s)(?=(.{4})\0\0.\0.{4}[\0\x10]\0\0\0)")
# Every library that uses glibc needs its base version: 2.2.5 on x86-64, 2.17 on Arm.
_BASES = [key + b"\0\0" for key, minor in _MINORS.items() if minor in (2, 17)]
_TABLE_REACH = 2048


def read_glibc(wheel: Contents, filename: str) -> str | None:
    """The glibc that a wheel needs: torch's `manylinux1` and `linux` tags say far too little."""
    platform = filename.rpartition("-")[2]
    if "linux" not in platform or "musl" in platform:
        return None
    if declared := re.findall(r"manylinux_2_(\d+)_", platform):
        return f"2.{min(map(int, declared))}"
    answers = list(wheel.ask(_needed_minor, _LIBRARIES))
    if not all(answers) or not any(map(int, answers)):
        return None
    tagged = _LEGACY_TAGS.get(platform.partition("_")[0], 0)
    return f"2.{max(tagged, *map(int, answers))}"


def _needed_minor(wheel: Contents, entry: ZipInfo) -> str:
    """A library's glibc minor: "0" where it needs none, empty where the search ended too early."""
    seen, previous = 0, b""
    for window in wheel.windows(entry):
        seen += len(window) - len(previous[-Contents.OVERLAP :])
        previous = window
        # A table at the very end of a window is whole in the next one.
        end = len(window) if seen == entry.file_size else len(window) - _TABLE_REACH
        if minors := _minors_in(window, end):
            return str(max(minors))
    return "0" if seen == entry.file_size else ""


def _minors_in(window: bytes, end: int) -> list[int]:
    for base in _BASES:
        at = window.find(base, 0, end)
        if at >= 0 and _RECORD.match(window, at):
            table = window[max(at - _TABLE_REACH, 0) : at + _TABLE_REACH]
            return [_MINORS[key] for key in _RECORD.findall(table) if key in _MINORS]
    return []
