"""Writes a starting config. Needs no network."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import tomlkit

from torchproof._config.load import holds_config
from torchproof._errors import InputError
from torchproof._model.platform import host_platform
from torchproof._model.wheels import Target
from torchproof._project.reading import read_project
from torchproof._project.wishes import wishes_of
from torchproof._system.files import relative, write_atomic

_THIS_PYTHON = "{}.{}".format(*sys.version_info)
_HEAD = "# Each combination of these values that has a build of torch is one cell."
_MORE_SYSTEMS = '# os = ["linux", "windows", "macos"]  # default: the one that torchproof runs on'


def write_starting_config(path: Path | None, files: Sequence[Path]) -> Path:
    if path is None:
        _refuse_to_hide_pyproject()
        path = Path("torchproof.toml")
    if os.path.lexists(path):
        remedy = "Edit it, or name another file with --config."
        raise InputError("it exists already, and is left as it is", where=path, remedy=remedy)
    table = "[tool.torchproof.matrix]" if path.name == "pyproject.toml" else "[matrix]"
    keys = _keys_from(files, path.parent) if files else _keys_for_this_host()
    write_atomic(path, "\n".join([_HEAD, table, *keys, _MORE_SYSTEMS, ""]))
    return path


def _refuse_to_hide_pyproject() -> None:
    pyproject = Path("pyproject.toml")
    if holds_config(pyproject):
        cause = "it holds a config already, which a new torchproof.toml would hide"
        raise InputError(cause, where=pyproject, remedy="Edit [tool.torchproof] there.")


def _keys_for_this_host() -> Iterator[str]:
    yield f'python = ["{_THIS_PYTHON}"]'
    yield 'torch = ["latest"]  # or versions and ranges: ["2.1.2", ">=2.8"]'
    yield 'requirements = ["numpy"]'
    yield '# source = ["pypi"]  # or "pytorch", which has a build for each CUDA, or "conda-forge"'


def _keys_from(files: Sequence[Path], folder: Path) -> Iterator[str]:
    """The config's keys. What the files settle is not copied, so that the config follows them."""
    wishes = wishes_of(read_project(files), Target(_THIS_PYTHON, host_platform()))
    yield tomlkit.dumps({"from": [relative(file, folder) for file in files]}).rstrip()
    yield "# A key that you set below wins over those files."
    for key, example, said, choice in (
        ("python", _THIS_PYTHON, wishes.pythons, "one for which their pins have wheels"),
        ("torch", "latest", wishes.torches, "the newest that fits the other packages"),
    ):
        lines = [entry.line.note("") for entry in said if entry.value]
        comment = f"from {lines[0]}" if lines else f"left open: torchproof takes {choice}"
        yield f'# {key} = ["{example}"]  # {comment}'
    needs_index = wishes.pytorch_index and f"{wishes.pytorch_index} asks for the PyTorch index"
    yield f'# source = ["pypi"]  # {needs_index or "the default"}'
