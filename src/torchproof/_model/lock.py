"""A lock: every file of one cell, by hash."""

import hashlib
from collections.abc import Mapping

from msgspec import Struct

from torchproof._model.cell import Cell


class Pin(Struct, frozen=True, order=True):
    """A package that pip installs."""

    name: str  # canonical
    version: str  # with its local tag, if any
    hashes: tuple[str, ...]  # sha256 in hex, the best file for the cell first
    url: str = ""  # only for a wheel that no default index holds


class CondaPin(Struct, frozen=True, order=True):
    channel: str  # a name such as "conda-forge", never an address
    subdir: str
    filename: str
    sha256: str

    @property
    def name(self) -> str:
        return self.filename.rsplit("-", 2)[0]

    @property
    def version(self) -> str:
        return self.filename.rsplit("-", 2)[1]


class Lock(Struct, frozen=True):
    cell: Cell
    pins: tuple[Pin, ...] = ()
    conda_pins: tuple[CondaPin, ...] = ()
    owner: str = ""  # the config that wrote it, relative to the lock's folder
    inputs: str = ""  # digest of everything that was asked for
    locker: str = "uv"
    as_of: str = ""
    size: int = 0  # bytes to download; 0 where the index doesn't tell
    notes: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()  # what the project needs and the lock lacks, with reasons

    @property
    def digest(self) -> str:
        """Names the files alone, so that a changed comment or mirror keeps results valid."""
        lines = [f"{pin.name} {pin.version} {' '.join(sorted(pin.hashes))}" for pin in self.pins]
        lines += [f"{pin.filename} {pin.sha256}" for pin in self.conda_pins]
        return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()

    @property
    def packages(self) -> dict[str, str]:
        pins: list[Pin | CondaPin] = [*self.conda_pins, *self.pins]
        return dict(sorted({pin.name: pin.version for pin in pins}.items()))


def package_moves(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [
        f"{name} {old.get(name, '(absent)')} -> {new.get(name, '(absent)')}"
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]
