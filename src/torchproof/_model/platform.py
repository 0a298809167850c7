"""Operating systems and processors that torch is built for."""

import platform
import sys
from typing import Literal

from msgspec import Struct

Os = Literal["linux", "windows", "macos"]


class Platform(Struct, frozen=True, order=True):
    os: Os
    arch: str

    def __str__(self) -> str:
        return f"{self.os}-{self.arch}"


LINUX = Platform("linux", "x86_64")
LINUX_ARM = Platform("linux", "aarch64")
WINDOWS = Platform("windows", "x86_64")
MACOS = Platform("macos", "arm64")
MACOS_INTEL = Platform("macos", "x86_64")

CONDA_SUBDIRS = {
    LINUX: "linux-64",
    LINUX_ARM: "linux-aarch64",
    WINDOWS: "win-64",
    MACOS: "osx-arm64",
    MACOS_INTEL: "osx-64",
}

# What a config's `os` and the `--os` flag accept.
PLATFORM_NAMES = {"linux": LINUX, "windows": WINDOWS, "macos": MACOS} | {
    str(known): known for known in CONDA_SUBDIRS
}

_SYSTEMS: dict[str, Os] = {"win32": "windows", "darwin": "macos"}


def host_platform() -> Platform:
    os = _SYSTEMS.get(sys.platform, "linux")
    machine = platform.machine().lower()
    if machine in ("arm64", "aarch64"):
        return Platform(os, "aarch64" if os == "linux" else "arm64")
    return Platform(os, "x86_64" if machine == "amd64" else machine)
