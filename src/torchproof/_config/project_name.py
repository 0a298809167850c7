"""Finds what a project calls itself. Its files are only read, and a faulty one is passed over."""

import ast
import configparser
import contextlib
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from torchproof._config.section import Section
from torchproof._errors import InputError
from torchproof._system.files import read_text

_LONGEST = 60


def project_name(folder: Path) -> str:
    for filename, name_in in _READERS.items():
        faults = InputError, configparser.Error, SyntaxError, ValueError, RecursionError
        with contextlib.suppress(*faults):
            name = name_in(read_text(folder / filename)) if (folder / filename).is_file() else None
            if isinstance(name, str) and (name := _tidy(name)):
                return name
    return _tidy(folder.name) or "project"


def _tidy(name: str) -> str:
    name = "".join(filter(str.isprintable, " ".join(name.split())))
    return name if len(name) <= _LONGEST else name[: _LONGEST - 1] + "…"


def _in_pyproject(text: str) -> object:
    root = Section.parse(text, "pyproject.toml")
    poetry = root.table("tool").table("poetry")
    return root.table("project").values.get("name") or poetry.values.get("name")


def _in_setup_cfg(text: str) -> object:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return parser.get("metadata", "name", fallback=None)


def _in_pkg_info(text: str) -> object:
    return found[1] if (found := re.search(r"(?m)^Name: (.+)", text)) else None


def _in_setup_py(text: str) -> object:
    """`setup(name=...)`, where that is text or a constant of the file."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of an old file's escapes
        module = ast.parse(text)
    constants = {}
    for statement in module.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value)):
                constants[name] = value
    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call))
    for call in (call for call in calls if ast.unparse(call.func).rpartition(".")[2] == "setup"):
        match next((each.value for each in call.keywords if each.arg == "name"), None):
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return constants.get(name)
    return None


_READERS: dict[str, Callable[[str], object]] = {
    "pyproject.toml": _in_pyproject,
    "setup.cfg": _in_setup_cfg,
    "setup.py": _in_setup_py,
    "PKG-INFO": _in_pkg_info,
}
