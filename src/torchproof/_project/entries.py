"""What a project's own dependency files say, before any platform is chosen."""

import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from torchproof._model.lock import Note
from torchproof._model.platform import Os
from torchproof._system.redact import hide_secrets
from torchproof._system.shell import quoted

Role = Literal["require", "constrain", "override"]

_LONGEST_QUOTE = 120


class Line(Struct, frozen=True):
    """A place in a file, and what stands there, free of secrets and of private paths."""

    file: str
    number: int
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    @property
    def place(self) -> tuple[str, int]:
        return self.file, self.number

    def note(self, change: str, package: str = "") -> Note:
        text = hide_secrets(self.text)  # a later line may have shown a part of it to be secret
        text = text[:_LONGEST_QUOTE] + "..." * (len(text) > _LONGEST_QUOTE)
        note = ": ".join(filter(None, (str(self), text, change)))
        note = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", note)  # terminals obey control codes
        return Note(note, package, self.place)


class Want(Struct, frozen=True):
    """A package that pip could install."""

    line: Line
    name: str  # canonical
    specifier: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""
    url: str = ""  # of a wheel
    role: Role = "require"
    exported: bool = False  # a tool listed it, so nobody chose this version or even this package
    built: str = ""  # the day that conda built it, where a `pip freeze` line gives no version
    python: str = ""  # that the wheel named on this line was built for
    by_conda: bool = False  # for a conda cell's own solver; `specifier` is then conda's
    # A conda name that PyPI may use for another project, and whether it is known to be Python.
    borrowed: Literal["", "python", "unknown"] = ""
    moved: bool = False  # its version is torchproof's choice
    loosened: str = ""  # the specifier that it had before a conflict
    clash: str = ""  # and what that conflict was
    fallback: str = ""  # the patch that goes with torch, should this pin of a companion not resolve
    firm: bool = False  # a project that is installed declares it, so it never moves

    @property
    def requirement(self) -> str:
        """As a resolver for one target takes it: the marker has been decided by then."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        return f"{self.name}{extras}{f' @ {self.url}' if self.url else self.specifier}"


class CondaSpec(Struct, frozen=True):
    line: Line
    name: str
    version: str = ""  # in conda's own grammar
    build: str = ""
    marker: str = ""  # a selector, as a PEP 508 marker
    exported: bool = False


class Unlockable(Struct, frozen=True):
    """Something the project needs that has no hash: a repository, a folder, a remote file.

    `source_pins.py` pins the first two, and what is left makes a lock partial.
    """

    line: Line
    target: str  # as pip takes it, with any secrets
    reason: str
    name: str = ""
    marker: str = ""
    extras: tuple[str, ...] = ()
    editable: bool = False
    subdirectory: str = ""  # of a repository, where the file gives that apart from the address
    folder: Path | None = None
    is_read: bool = False  # the folder's needs are among the wants


class PythonHint(Struct, frozen=True):
    line: Line
    specifier: str
    marker: str = ""
    firm: bool = False


class IndexHint(Struct, frozen=True):
    line: Line
    url: str
    kind: Literal["index", "links", "pytorch"]
    variant: str = ""  # of a PyTorch index's folder
    marker: str = ""


class Project(Struct):
    """What a project's files say. Readers add to these lists as they go."""

    wants: list[Want] = []
    conda: list[CondaSpec] = []
    unlockable: list[Unlockable] = []
    pythons: list[PythonHint] = []
    indexes: list[IndexHint] = []
    channels: list[Line] = []
    notes: list[Note] = []
    own: list[Unlockable] = []  # as in `-e .`
    name: str = ""  # these three are of the first package that is read, where it says them
    version: str = ""
    sets: dict[str, list[str]] = {}  # its extras and groups, keyed as "extra gpu"


class Draft(Struct):
    """What one cell will be locked from, and what was changed on the way."""

    wants: list[Want] = []
    extra_indexes: list[str] = []
    find_links: list[str] = []
    notes: list[Note] = []
    omitted: list[Note] = []
    uncompiled: list[tuple[Want, str]] = []  # what was omitted for want of a compiler, and why
    os: Os = "linux"

    def drop(self, line: Line, reason: str) -> None:
        self.notes.append(line.note(f"dropped: {reason}"))

    def omit(self, entry: Want | Unlockable, reason: str, install: str = "") -> None:
        command = f"pip install {quoted(install, self.os)}"
        remedy = f"; install it afterwards: {command}" if install else ""
        self.omitted.append(entry.line.note(reason + remedy, entry.name))
