"""Looks over a project's folder for a first config: its package, dependency files and tests."""

import re
from pathlib import Path
from typing import NamedTuple

from torchproof._model.setup_script import read_setup_script
from torchproof._model.spelling import name_of
from torchproof._project.entries import Project
from torchproof._project.imports import find_imports
from torchproof._project.reading import read_package
from torchproof._resolve.source.build_needs import build_needs, listed
from torchproof._system.files import read_text
from torchproof._system.trees import own_files

_DEPENDENCY_FILES = ("requirements.txt", "environment.yml", "environment.yaml", "Pipfile")
_TEST_SETS = ("test", "tests", "testing", "dev")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py")
_PYTEST_SETTINGS = ("pyproject.toml", "setup.cfg", "pytest.ini")


class Layout(NamedTuple):
    package: Project | None  # what it declares, if it is meant to be installed
    files: list[Path]  # dependency files; none beside a package that lists its own needs
    test_extra: str = ""
    test_needs: tuple[str, ...] = ()
    tests: str = ""  # the command


def read_layout(folder: Path) -> Layout:
    files = [folder / name for name in _DEPENDENCY_FILES if (folder / name).is_file()]
    pyproject = _text(folder / "pyproject.toml")
    describes = bool(re.search(r"(?m)^\s*\[(?:project|tool\.poetry)[\].]", pyproject))
    if not (folder / "setup.py").is_file() and not _is_installed(folder, pyproject, describes):
        return Layout(None, [folder / "pyproject.toml"] if describes else files)
    package, known = read_package(folder, ())
    files = files if known and not (package.wants or package.unlockable) else []
    sets = {name_of(key.partition(" ")[2]): entries for key, entries in package.sets.items()}
    literal = read_setup_script(_text(folder / "setup.py")).arguments.get("extras_require")
    if isinstance(literal, dict):  # also where the script computes its other needs
        sets = {name_of(str(name)): listed(texts) for name, texts in literal.items()} | sets
    extra = next((name for name in _TEST_SETS if name in sets), "")
    paths = own_files(folder, ())
    if not any(_TEST_FILE.fullmatch(path.name) for path in paths):
        return Layout(package, files, extra)
    declared = {
        "torch",
        package.name,
        *(w.name for w in package.wants),
        *map(name_of, sets.get(extra, ())),
    }
    imports = (i for i in find_imports(folder, paths).found if i.role == "test" and not i.optional)
    needs = {"pytest", *filter(None, (each.project for each in imports))}
    if any("--cov" in _text(folder / name) for name in _PYTEST_SETTINGS):
        needs.add("pytest-cov")
    # Tests often import one another from the top folder. But a compiled package isn't whole there.
    command = "pytest -q" if build_needs(folder, paths, "3.9").compiles else "python -m pytest -q"
    return Layout(
        package,
        files,
        extra,
        tuple(sorted(n for n in needs if name_of(n) not in declared)),
        command,
    )


def _is_installed(folder: Path, pyproject: str, describes: bool) -> bool:
    """Whether the project's own tool would install it. uv doesn't, with no build system."""
    if re.search(r"(?m)^\s*package(?:-mode)?\s*=\s*false", pyproject):
        return False
    by_uv = "[tool.uv" in pyproject or (folder / "uv.lock").exists()
    has_backend = "[build-system]" in pyproject
    return (describes or (has_backend and (folder / "setup.cfg").is_file())) and (
        has_backend or not by_uv
    )


def _text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""
