"""Writes a starting config. Needs no network."""

import contextlib
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._config.load import holds_config
from torchproof._errors import InputError
from torchproof._model.cell import Cell
from torchproof._model.platform import host_platform
from torchproof._model.wheels import Target
from torchproof._project.entries import Project
from torchproof._project.layout import Layout, read_layout
from torchproof._project.reading import read_project
from torchproof._project.wishes import wishes_of
from torchproof._store.source.building import finds_its_packages
from torchproof._system.files import relative, write_atomic

_THIS_PYTHON = "{}.{}".format(*sys.version_info)
_HEAD = "# Each combination of these values that has a build of torch is one cell."
_MORE_SYSTEMS = '# os = ["linux", "windows", "macos"]  # default: the one that torchproof runs on'


def write_starting_config(
    path: Path | None, files: Sequence[Path], known: Callable[[], Iterable[Cell]]
) -> Path:
    """For the `files`, or else for what this folder holds. `known` gives builds that exist."""
    if path is None:
        _refuse_to_hide_pyproject()
        path = Path("torchproof.toml")
    if os.path.lexists(path):
        remedy = "Edit it, or name another file with --config."
        raise InputError("it exists already, and is left as it is", where=path, remedy=remedy)
    if not files and (layout := read_layout(Path.cwd())).package:
        return _write_for_project(path, layout, _range_to_test(layout.package, known()))
    if files or len(layout.files) == 1:
        with contextlib.suppress(*([] if files else [InputError])):  # nobody asked for that file
            return _write(path, _keys_from(files or layout.files, path.parent))
    return _write(path, _keys_for_this_host())


def write_config_to_work_in() -> Path:
    """For `sync` in a folder with no config: one cell, which the project's own files choose."""
    path, layout = Path("torchproof.toml"), read_layout(Path.cwd())
    if layout.package:
        return _write_for_project(
            path, layout, ['# torch = ["latest"]  # default: the newest that fits']
        )
    if len(layout.files) == 1:
        return _write(path, _keys_from(layout.files, path.parent))
    names = " and ".join(file.name for file in layout.files)
    lack = f"{names} could each be meant" if names else "no dependency file"
    raise InputError(
        f"this folder has no config, and {lack}",
        remedy="Run `torchproof init --from FILE`, or `torchproof init` for bare torch.",
    )


def _write(
    path: Path, keys: Iterable[str], above: Sequence[str] = (), commands: Sequence[str] = ()
) -> Path:
    prefix = "tool.torchproof." if path.name == "pyproject.toml" else ""
    lines = [*([f"[{prefix[:-1]}]"] if prefix and above else []), *above]
    lines += [_HEAD, f"[{prefix}matrix]", *keys, _MORE_SYSTEMS]
    lines += ["", f"[{prefix}commands]", *commands] if commands else []
    write_atomic(path, "\n".join([*lines, ""]))
    return path


def _write_for_project(path: Path, layout: Layout, axes: Sequence[str]) -> Path:
    folder = path.absolute().parent
    extra = f"[{layout.test_extra}]" if layout.test_extra else ""
    keys = [_key("project", relative(Path.cwd(), folder) + extra), *axes]
    if len(layout.files) == 1:
        keys.append(
            f"{_key('from', [relative(layout.files[0], folder)])}  # the package lists no needs"
        )
    if layout.test_needs:
        keys.append(f"{_key('requirements', layout.test_needs)}  # for its tests")
    above = []
    if folder == Path.cwd() and finds_its_packages(folder):
        above = ["# setuptools would take folders named envs and reports for packages."]
        above += ['envs = "torchproof-envs"', 'reports = "torchproof-reports"', ""]
    commands = [_key("tests", layout.tests)] if layout.tests and folder == Path.cwd() else []
    return _write(path, keys, above, commands)


def _key(name: str, value: object) -> str:
    return tomlkit.dumps({name: value}).rstrip()


def _range_to_test(project: Project, known: Iterable[Cell]) -> list[str]:
    """One Python, with the oldest and the latest torch that the project allows, and one between."""
    releases = defaultdict(set)
    for cell in (cell for cell in known if cell.platform == host_platform()):
        wishes = wishes_of(project, Target(cell.python, cell.platform))
        if wishes.allows_python(cell.python) and cell.torch in SpecifierSet(wishes.torch):
            releases[cell.python].add(cell.torch)
    if not releases:
        return ['# torch = ["latest"]  # default: what the project declares']
    gaps = {python: Version(python).minor - sys.version_info.minor for python in releases}
    python = min(releases, key=lambda each: (abs(gaps[each]), -gaps[each]))
    older = sorted(releases[python], key=Version)[:-1]
    torches = [*dict.fromkeys(older[:1] + older[len(older) // 2 :][:1]), "latest"]
    comment = "or a range, for each minor release in it"
    return [_key("python", [python]), f"{_key('torch', torches)}  # {comment}"]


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
    yield _key("from", [relative(file, folder) for file in files])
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
