"""Finds the environment that the user means."""

import os
import shutil
from pathlib import Path

from torchproof._errors import InputError
from torchproof._model.environment import Environment

_INTERPRETERS = ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe")
_REMEDY = "Give --python an interpreter, or the folder of a venv or conda environment."


def locate(given: str | None) -> Environment:
    """`given` is an interpreter or an environment's folder; None is the active environment."""
    python = _active() if given is None else _interpreter(given)
    folder = python.parent
    root = folder.parent if folder.name.lower() in ("bin", "scripts") else folder
    if (root / "conda-meta").is_dir():
        return Environment(root, python, "conda")
    return Environment(root, python, "venv" if (root / "pyvenv.cfg").is_file() else "system")


def _active() -> Path:
    # A venv may be activated inside a conda environment, and is then the one in use.
    if folder := os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX"):
        return _interpreter(folder)
    if found := shutil.which("python") or shutil.which("python3"):
        return Path(found).absolute()
    raise InputError("no environment is active, and no python is on PATH", remedy=_REMEDY)


def _interpreter(given: str) -> Path:
    if not given:
        raise InputError("--python is empty", remedy=_REMEDY)
    # Links are not followed: a venv's python is a link to one outside it.
    path = Path(os.path.abspath(os.path.expanduser(given)))
    if os.path.isdir(path):
        inside = (path / name for name in (*_INTERPRETERS, "python"))
        path = next((each for each in inside if os.path.lexists(each)), path)
        if path.is_dir():
            raise InputError("this folder holds no Python", where=given, remedy=_REMEDY)
    elif not os.path.lexists(path):
        if found := shutil.which(given):
            return Path(found).absolute()
        raise InputError("no such interpreter or folder", where=given, remedy=_REMEDY)
    if not path.exists():
        remedy = "Its base Python was moved or removed. Make the environment again."
        raise InputError(f"a link to {path.resolve()}, which is gone", where=path, remedy=remedy)
    if not os.access(path, os.X_OK):
        raise InputError("this is not a program that you may run", where=given, remedy=_REMEDY)
    return path
