"""The text of another tool's lock, and what the readers of all its formats share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from torchproof._errors import InputError
from torchproof._model.wheels import DistFile, filename_in
from torchproof._project.foreign.lock import RELOCK, Package
from torchproof._project.requirement import git_address
from torchproof._system.files import read_text
from torchproof._system.redact import learn

Shape = TypeVar("Shape")

ENTRY = re.compile(r"""(?m)^[ \t]*\[\[\s*["']?packages?["']?\s*\]\]""")


class _Named(Protocol):
    name: str
    version: str


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    table: dict[str, Any]

    @cached_property
    def project(self) -> dict[str, Any]:
        """The pyproject.toml beside the lock. No lock says which groups install unasked."""
        path = self.path.with_name("pyproject.toml")
        return parse_toml(path, read_text(path)) if path.is_file() else {}

    def read(self, shape: type[Shape]) -> Shape:
        return _converted(self.path, self.table, shape, RELOCK)

    def read_project(self, shape: type[Shape]) -> Shape:
        path = self.path.with_name("pyproject.toml")
        return _converted(path, self.project, shape, "Correct that key.")

    def error(self, cause: str, line: int = 0) -> InputError:
        return InputError(cause, where=f"{self.path}:{line}" if line else self.path, remedy=RELOCK)

    def check_format(self, given: object, known: Sequence[str]) -> None:
        if str(given).partition(".")[0] not in known:
            cause = f"this lock has format {given}, which torchproof doesn't know"
            raise InputError(cause, where=self.path, remedy="Upgrade torchproof.")

    def pythons(self, specifier: str) -> str:
        try:
            return str(SpecifierSet(specifier))
        except InvalidSpecifier:
            raise self.error(f"{specifier!r} is not a range of Pythons") from None

    def packages(self, entries: Sequence[_Named]) -> Iterator[Package]:
        """Each with its name, version and line. Entries that are inline tables get line 1."""
        lines = [n for n, line in enumerate(self.text.split("\n"), start=1) if ENTRY.match(line)]
        lines = lines if len(lines) == len(entries) else [1] * len(entries)
        for entry, line in zip(entries, lines, strict=True):
            try:
                version = entry.version and str(Version(entry.version))
                yield Package(canonicalize_name(entry.name, validate=True), version, line)
            except (InvalidName, InvalidVersion):
                cause = f"{entry.name[:60]!r} {entry.version[:60]!r} is not a name and a version"
                raise self.error(cause, line) from None

    def file(self, url: str, path: str = "", sha256: str = "") -> DistFile:
        url = learn(url, index=False) or (self.path.parent / path).absolute().as_uri()
        return DistFile(filename_in(url), url, sha256.removeprefix("sha256:"))


def parse_toml(path: Path, text: str) -> dict[str, Any]:
    try:
        return msgspec.toml.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        remedy = "Look there for a merge conflict, or for a copy that was cut off."
        raise InputError(f"not valid TOML: {error}", where=path, remedy=remedy) from None


def commit_address(repository: str, commit: str, subdirectory: str) -> str:
    return with_subdirectory(git_address(repository, commit), subdirectory)


def with_subdirectory(address: str, subdirectory: str) -> str:
    return f"{address}#subdirectory={subdirectory}" if subdirectory else address


def _converted(path: Path, table: dict[str, Any], shape: type[Shape], remedy: str) -> Shape:
    try:
        return msgspec.convert(table, shape)
    except msgspec.ValidationError as error:
        raise InputError(str(error).replace("`$.", "`"), where=path, remedy=remedy) from None
