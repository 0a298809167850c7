"""A TOML table that knows its place in the file, so that errors can name it."""

import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from torchproof._errors import InputError, suggest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Value = TypeVar("Value")


@dataclass(frozen=True)
class Decimal:
    """A float as it was typed, since TOML reads 3.10 as 3.1."""

    text: str


@dataclass(frozen=True)
class Section:
    values: dict[str, Any]
    filename: str
    lines: list[str]
    path: str = ""  # "tool.torchproof.matrix"
    number: int | None = None  # its place in an array of tables

    @classmethod
    def parse(cls, text: str, filename: str) -> "Section":
        try:
            return cls(tomllib.loads(text, parse_float=Decimal), filename, text.split("\n"))
        except (ValueError, RecursionError) as error:
            cause = "nested too deeply" if isinstance(error, RecursionError) else error
            remedy = "Fix the syntax there. Text goes in straight quotes, with / in paths."
            raise InputError(f"not valid TOML: {cause}", where=filename, remedy=remedy) from None

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def error(self, key: str, cause: str, remedy: str) -> InputError:
        table = self.path if self.number is None else f"{self.path}[{self.number + 1}]"
        line = self._line_of(key)
        place = f"{self.filename}:{line}" if line else self.filename
        return InputError(
            cause, where=f"{place}: {table}.{key}".replace(": .", ": "), remedy=remedy
        )

    def allow(self, keys: Collection[str], elsewhere: dict[str, str] | None = None) -> None:
        """Refuses other keys. `elsewhere` says where those belong that another table knows."""
        for key in self.values:
            if key not in keys:
                home = (elsewhere or {}).get(key)
                raise self.error(
                    key, "unknown key", f"Move it {home}." if home else suggest(key, keys)
                )

    def table(self, key: str) -> "Section":
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            raise self.error(key, "must be one table", f"Write it as [{self._below(key)}].")
        return Section(values, self.filename, self.lines, self._below(key))

    def tables(self, key: str) -> list["Section"]:
        items = self.values.get(key, [])
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self.error(key, "must be a list of tables", f"Write [[{self._below(key)}]].")
        path = self._below(key)
        return [Section(item, self.filename, self.lines, path, n) for n, item in enumerate(items)]

    def many(self, key: str, parse: Callable[[str], Value]) -> tuple[Value, ...] | None:
        """A list of strings; one string counts as a list of one. None where the key is left out."""
        if key not in self:
            return None
        items = self.values[key] if isinstance(self.values[key], list) else [self.values[key]]
        return tuple(dict.fromkeys(self._parse(key, item, parse) for item in items))

    def one(self, key: str, parse: Callable[[str], Value]) -> Value | None:
        return self._parse(key, self.values[key], parse) if key in self else None

    def flag(self, key: str, default: bool) -> bool:
        value = self.values.get(key, default)
        if not isinstance(value, bool):
            raise self.error(key, "must be true or false", "Write it with no quotes.")
        return value

    def number_at(self, key: str, *, least: float) -> float | None:
        if key not in self:
            return None
        value = self.values[key]
        value = float(value.text) if isinstance(value, Decimal) else value
        if type(value) not in (int, float) or not least <= value < 10**9:
            raise self.error(
                key, f"must be a number, {least:g} or more", "Write it with no quotes."
            )
        return float(value)

    def _parse(self, key: str, item: object, parse: Callable[[str], Value]) -> Value:
        if isinstance(item, Decimal) or type(item) is int:
            typed = item.text if isinstance(item, Decimal) else item
            why = ", and TOML reads 3.10 as 3.1" if isinstance(item, Decimal) else ""
            raise self.error(key, f"{typed} is a number{why}", f'Put it in quotes: "{typed}".')
        if isinstance(item, list | dict | bool):
            raise self.error(key, "must be text here", f'Write it as {key} = "...".')
        try:
            return parse(str(item).strip())
        except InputError as error:
            raise self.error(key, error.cause, error.remedy) from None

    def _below(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def _line_of(self, key: str) -> int | None:
        # Best effort: tomllib keeps no positions.
        current, seen = "", -1
        for number, line in enumerate(self.lines, start=1):
            if header := re.match(r"\s*\[\[?\s*([\w.-]+)\s*\]", line):
                current = header[1]
                seen += current == self.path
                if current == self._below(key):
                    return number
            inside = current == self.path and self.number in (None, seen)
            if inside and re.match(rf"\s*[\"']?{re.escape(key)}[\"']?\s*=", line):
                return number
        return None
