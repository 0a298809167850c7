"""The machine that a result was seen on, and a Python environment there."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from torchproof._model.platform import Os, Platform

SITE_PATTERNS = ("lib/python*/site-packages", "Lib/site-packages")  # from an environment's root


class Gpu(Struct, frozen=True):
    name: str
    capability: str | None  # "8.6"
    memory_mib: int | None = None


class Host(Struct, frozen=True):
    """Holds no host name: results are published, and like machines count as one."""

    os: Os
    arch: str
    system: str  # "Debian GNU/Linux 12 (bookworm)"
    libc: str | None = None  # glibc's version
    driver: str | None = None
    gpus: tuple[Gpu, ...] = ()
    gpu_error: str | None = None  # why a driver that is installed listed no GPU
    settings: dict[str, str] = {}  # NCCL_* and CUDA_* variables
    emulator: str | None = None  # "wine": never counts as the OS it imitates

    @property
    def platform(self) -> Platform:
        return Platform(self.os, self.arch)

    @property
    def id(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:12]


class Environment(Struct, frozen=True):
    root: Path
    python: Path
    kind: Literal["venv", "conda", "system"] = "venv"
