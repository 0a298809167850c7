"""A lock: every file of one cell, by hash."""

import hashlib
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct

from torchproof._model.cell import Cell


class Note(str):
    """Something that a lock's reader should know. It is the text that is printed and stored.

    Code asks its fields and never reads the text. A note that is read back has only the text.
    """

    package: str  # that it is about
    place: tuple[str, int]  # the file and line that it is about
    concern: str  # of a warning: the text without its label

    def __new__(
        cls, text: str, package: str = "", place: tuple[str, int] = ("", 0), concern: str = ""
    ) -> "Note":
        note = super().__new__(cls, text)
        note.package, note.place, note.concern = package, place, concern
        return note

    def reworded(self, change: Callable[[str], str]) -> "Note":
        return Note(change(self), self.package, self.place, change(self.concern))


def warning(concern: str) -> Note:
    return Note(f"warning: {concern}", concern=concern)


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


class Via(Struct, frozen=True, order=True):
    """One reason that a package is in a lock."""

    package: str
    by: str  # another package, one of the user's files, a limit, or the cell


class Lock(Struct, frozen=True):
    cell: Cell
    pins: tuple[Pin, ...] = ()
    conda_pins: tuple[CondaPin, ...] = ()
    owner: str = ""  # the config that wrote it, relative to the lock's folder
    inputs: str = ""  # digest of everything that was asked for
    locker: str = "uv"
    as_of: str = ""
    size: int = 0  # bytes to download; 0 where the index doesn't tell
    notes: tuple[Note, ...] = ()
    omitted: tuple[Note, ...] = ()  # what the project needs and the lock lacks, with reasons
    omissions_count: bool = False  # in the digest; the first release's locks left them out of it
    via: tuple[Via, ...] = ()  # empty in a lock from an earlier release
    holds: tuple[Note, ...] = ()  # where each package to upgrade stopped, and why; never stored

    @property
    def digest(self) -> str:
        """Names the files alone, so that a changed comment or mirror keeps results valid."""
        lines = [f"{pin.name} {pin.version} {' '.join(sorted(pin.hashes))}" for pin in self.pins]
        lines += [f"{pin.filename} {pin.sha256}" for pin in self.conda_pins]
        lines += [f"partial {len(self.omitted)}"] if self.omissions_count else []
        return hashlib.sha256("\n".join(sorted(lines)).encode()).hexdigest()

    @property
    def packages(self) -> dict[str, str]:
        pins: list[Pin | CondaPin] = [*self.conda_pins, *self.pins]
        return dict(sorted({pin.name: pin.version for pin in pins}.items()))

    def needed_by(self, package: str) -> list[str]:
        """The packages that this one asked for."""
        return [via.package for via in self.via if via.by == package]


class Move(Struct, frozen=True):
    """A package's versions in two locks. None is a package that was not there."""

    name: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.old or '(absent)'} -> {self.new or '(absent)'}"


def package_moves(
    old: Mapping[str, str], new: Mapping[str, str], rebuilt: Collection[str] = ()
) -> tuple[Move, ...]:
    """What moved between versions by name. A `rebuilt` package counts even at the same version."""
    moves = (Move(name, old.get(name), new.get(name)) for name in sorted({*old, *new}))
    return tuple(move for move in moves if move.old != move.new or move.name in rebuilt)
