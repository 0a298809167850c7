"""One dependency file being read, and what every reader needs to know about it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from torchproof._errors import InputError
from torchproof._knowledge.names import names
from torchproof._project.entries import CondaSpec, Line, Project, Role
from torchproof._system.redact import hide_secrets, learn, with_logins_encoded

Shape = TypeVar("Shape")

_FILE_URL = re.compile(r"file:[^\s#]*/(?=[^\s/])")
_ABSOLUTE_PATH = re.compile(r"(?<![^\s=])(?:[A-Za-z]:|~)?[/\\][^\s#]*[/\\](?=[^\s/\\])")

_PINNED_SHARE = 0.9
_TELLING_COUNT = 4


class Follower(Protocol):
    """Reads the files that another file names."""

    root: Path  # the first file's folder

    def include(self, path: Path, line: Line, role: Role) -> None: ...

    def package(self, folder: Path, line: Line, extras: tuple[str, ...]) -> bool:
        """Reads a folder's static metadata; False where it has none."""
        ...


@dataclass(frozen=True)
class Document:
    path: Path
    label: str  # the path from the first file's folder
    text: str
    project: Project
    follow: Follower
    role: Role = "require"
    # Set where another file asks for this folder as a package, as `-e .[gpu]` does.
    extras: tuple[str, ...] | None = None
    # It is read to be installed: it must say all that it needs, and a group may serve as an extra.
    whole: bool = False

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def line(self, number: int, text: str = "") -> Line:
        learn(_filled_in(text), index=False)
        return Line(self.label, number, public(" ".join(text.split())))

    def find(self, *words: str, text: str = "") -> Line:
        """The line of the last word, each sought after the one before: TOML gives no places."""
        position = 0
        for word in words:
            whole_word = re.compile(rf"(?m)^[^#\n]*?((?<![\w-]){re.escape(word)}(?![\w-]))")
            if found := whole_word.search(self.text, self.text.rfind("\n", 0, position) + 1):
                position = found.start(1)
        return self.line(self.text.count("\n", 0, position) + 1, text)

    def error(self, line: Line, cause: str, remedy: str) -> InputError:
        return InputError(cause, where=f"{self.path}:{line.number}", remedy=remedy)

    def convert(self, value: Any, shape: type[Shape]) -> Shape:
        try:
            return msgspec.convert(value, shape)
        except msgspec.ValidationError as error:
            cause = str(error).replace("`$.", "`")
            raise InputError(cause, where=self.path, remedy="Correct that key.") from None


def public(text: str) -> str:
    """The text with no secret and no path of someone's machine, since locks are committed."""
    return without_paths(hide_secrets(with_logins_encoded(text)))


def without_paths(text: str) -> str:
    return _ABSOLUTE_PATH.sub(".../", _FILE_URL.sub("file:.../", text))


def expanded(url: str) -> str:
    """The address of a file's index, ready for use. Its secrets are known from then on."""
    return learn(_filled_in(url))


def _filled_in(text: str) -> str:
    """The text with each `${TOKEN}` filled in from the environment, as pip does."""
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1], found[0]), text)


def mark_exported(document: Document, first: int, *, certain: bool) -> None:
    """Marks this file's own wants, from index `first` on, if a tool listed them."""
    wants = document.project.wants
    own = [n for n in range(first, len(wants)) if wants[n].line.file == document.label]
    pinned = [wants[n] for n in own if wants[n].exported or _is_pin(wants[n].specifier)]
    if (
        certain
        or any(w.exported for w in pinned)
        or _is_listing([w.name for w in pinned], len(own))
    ):
        for number in own:
            wants[number] = replace(wants[number], exported=True)


def is_conda_export(specs: Sequence[CondaSpec]) -> bool:
    pinned = [spec.name for spec in specs if re.fullmatch(r"(?:==)?\d[^,|]*", spec.version)]
    return _is_listing(pinned, len(specs))


def _is_pin(specifier: str) -> bool:
    return bool(re.fullmatch(r"===?[^,*]+", specifier))


def _is_listing(pinned: Sequence[str], total: int) -> bool:
    """Nearly all is pinned, down to packages that nobody asks for by name."""
    telling = sum(name in names().plumbing for name in pinned)
    return len(pinned) >= _PINNED_SHARE * total and telling >= _TELLING_COUNT
