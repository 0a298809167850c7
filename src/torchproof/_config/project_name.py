"""Finds what a project calls itself. Its files are only read, and a faulty one is passed over."""

import configparser
import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from torchproof._config.section import Section
from torchproof._errors import InputError
from torchproof._model.setup_script import read_setup_script
from torchproof._system.files import read_text

_LONGEST = 60


def project_name(folder: Path) -> str:
    for filename, name_in in _READERS.items():
        with contextlib.suppress(InputError, configparser.Error):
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
    return read_setup_script(text).arguments.get("name")


_READERS: dict[str, Callable[[str], object]] = {
    "pyproject.toml": _in_pyproject,
    "setup.cfg": _in_setup_cfg,
    "setup.py": _in_setup_py,
    "PKG-INFO": _in_pkg_info,
}
