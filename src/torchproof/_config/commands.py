"""Reads `[commands]`. No shell runs them, so what only a shell would understand is refused."""

import os
import re
import shlex
from pathlib import Path

from torchproof._config.section import Section
from torchproof._errors import InputError
from torchproof._model.config import Command
from torchproof._model.result import COMMAND

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\\W""", re.DOTALL)
_EXPANSION = r"\$[\w{(]\w*|`"
# A pattern in an option or an address matches no file, so a shell too would hand it on.
_PATHS = r"(?<!\S)(?!-|\S*://)\S*[*?]\S*|(?<!\S)~\S*"
_IN_A_SHELL = 'name a shell yourself, as in ["sh", "-c", "..."]'
_SEVERAL = f"Give each command a name of its own, or {_IN_A_SHELL}."
_AS_IT_IS = "If the program is to get it as it is, put it in single quotes."
# What a shell would act on outside quotes, and what to write in its place.
_SHELL_SYNTAX = {
    r"&&|\|\||;|\n": _SEVERAL,
    r"\d?[<>]+(?:&\d)?|[|&()]": f"All output is kept in a log. Leave it out, or {_IN_A_SHELL}.",
    _EXPANSION: f"Write the value out, or {_IN_A_SHELL}. {_AS_IT_IS}",
    _PATHS: f"Write the paths out, or {_IN_A_SHELL}. {_AS_IT_IS}",
    r"(?<!\S)#": f"Put a comment after the closing quote. {_AS_IT_IS}",
    r"\\": "Write paths with /, on Windows too.",
}


def read_commands(table: Section, folder: Path) -> tuple[Command, ...]:
    commands = []
    for name, value in table.values.items():
        try:
            commands.append(Command(_name(name), _words(value, folder)))
        except InputError as error:
            raise table.error(name, error.cause, error.remedy) from None
    return tuple(commands)


def _name(name: str) -> str:
    if name == COMMAND:
        cause = f'"{COMMAND}" is the name of what is given after --'
        raise InputError(cause, remedy='Choose another, such as "tests".')
    if not _NAME.fullmatch(name):
        remedy = "Use up to 40 letters, digits, dashes and underscores."
        raise InputError("this can't be a command's name", remedy=remedy)
    return name


def _words(value: object, folder: Path) -> tuple[str, ...]:
    if isinstance(value, str):
        words = _split(value.replace("\\\n", "").strip())
    elif isinstance(value, list) and all(isinstance(word, str) for word in value):
        words = value
        if operator := next((word for word in words if word in ("&&", "||", "|")), None):
            raise _needs_a_shell(operator, _SEVERAL)
    else:
        remedy = 'Write it as "pytest -q", or as ["pytest", "-q"] with every word in quotes.'
        raise InputError("must be text, or a list of texts", remedy=remedy)
    if not words or not words[0].strip():
        raise InputError("the command is empty", remedy='Write one, such as "pytest -q".')
    if any("\0" in word for word in words):
        raise InputError("no program can be given a NUL character", remedy="Remove it.")
    if _ASSIGNMENT.match(words[0]):
        remedy = "Set it where you run torchproof, or start the command with `env`."
        raise _needs_a_shell(words[0].partition("=")[0] + "=", remedy)
    if " " in words[0] and not os.path.isabs(words[0]) and not os.path.exists(folder / words[0]):
        remedy = 'A list is one command, a word an item: ["pytest", "-q"].'
        raise InputError("its first word holds a space, and names no program", remedy=remedy)
    return tuple(words)


def _split(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        cause = "a quote is never closed" if "quotation" in str(error) else "it ends in a backslash"
        raise InputError(cause, remedy="Correct that, or write the command as a list.") from None

    def still_live(quoted: re.Match[str]) -> str:
        inside = re.sub(r"\\.", "", quoted[0]) if quoted[0].startswith('"') else ""
        return found[0] if (found := re.search(_EXPANSION, inside)) else "_"

    bare = _QUOTED.sub(still_live, text)
    if odd := re.search(r"[^\S \t\r\n]", bare):  # as pasted from a page; it parts no words
        cause = f"it holds an unusual space, U+{ord(odd[0]):04X}"
        raise InputError(cause, remedy=f"Type a plain one there. {_AS_IT_IS}")
    for pattern, remedy in _SHELL_SYNTAX.items():
        if found := re.search(pattern, bare):
            raise _needs_a_shell(found[0], remedy)
    return words


def _needs_a_shell(syntax: str, remedy: str) -> InputError:
    what = "a second line" if syntax == "\n" else f"`{syntax}`"
    return InputError(f"{what} is for a shell, and commands run with none", remedy=remedy)
