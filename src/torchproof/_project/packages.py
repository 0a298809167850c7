"""Reads a folder as a package: what it is called, and what it needs to run and to build."""

import hashlib
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import tomlkit

from torchproof._model.config import Mirrors
from torchproof._model.spelling import name_of
from torchproof._model.wheels import Target
from torchproof._project.entries import Project
from torchproof._project.optional import python_hint
from torchproof._project.reading import blank_document, canonical_text, read_package
from torchproof._project.requirement import add_requirement
from torchproof._resolve.source.build_needs import BuildNeeds, build_needs
from torchproof._resolve.source.metadata import (
    Metadata,
    UnreadableSourceError,
    asked_metadata,
    recorded_metadata,
)
from torchproof._resolve.verify import applicable
from torchproof._store.source.folders import copy_for_a_build, named_paths, state_for_a_build
from torchproof._store.source.origins import scratch
from torchproof._system import trees
from torchproof._system.files import read_text
from torchproof._system.memo import remembered

# What a build computes its requirements from, whether or not its files name it.
_DECLARING = ("setup.py", "setup.cfg", "*require*.txt", "*require*.in", "requirements/*")
_LISTS = re.compile(
    r"(?i)(?!.*(?:version|readme|change|history|licen|cmake|manifest|pyproject))"
    r".*\.(?:txt|in|pip|ya?ml|json|toml)"
)

log = logging.getLogger(__name__)


class Package(NamedTuple):
    project: Project  # has its name; its version may be unknown
    build: BuildNeeds
    unknown_extras: list[str]


class PackageReader(NamedTuple):
    """For one target. `outputs` are torchproof's own folders, which a project may hold."""

    target: Target
    torch: str
    mirrors: Mirrors
    outputs: Sequence[Path]

    def read(
        self, folder: Path, extras: tuple[str, ...], *, versioned: bool, commit: str = ""
    ) -> Package:
        """Asks its backend only for what its files don't say. Raises UnreadableSourceError.

        The checkout of a `commit` is asked as it is: a copy looks dirty, which alters a version.
        """
        project, known = read_package(folder, extras)
        files = trees.own_files(folder, self.outputs)
        build = build_needs(folder, files, self.target.python)
        lacking = _lacking(project, extras)
        if (
            known
            and not (project.name and project.version)
            and (recorded := recorded_metadata(folder))
        ):
            # An unpacked archive, whose needs may have been edited since.
            project.name, project.version = recorded.name, recorded.version
        if lacking or not (known and project.name and (project.version or not versioned)):
            try:
                metadata = self._ask(folder, build, commit)
            except UnreadableSourceError:
                if not (known and project.name):
                    raise
            else:
                project.name, project.version = metadata.name, metadata.version
                if not known or lacking.intersection(metadata.extras):
                    self._add(project, folder, metadata, extras)
                lacking -= set(metadata.extras)
        return Package(project, build, sorted(lacking))

    def _ask(self, folder: Path, build: BuildNeeds, commit: str) -> Metadata:
        def ask() -> Metadata:
            log.info("asking the build backend of %s what it needs", folder.name)
            with scratch() as into:
                tree = folder if commit else copy_for_a_build(folder, self.outputs, into)
                return asked_metadata(tree, build, self.target.python, self.torch, self.mirrors)

        state = f"{state_for_a_build(folder, self.outputs)} {commit}"
        key = f"{state} {self.target.python} {self.torch * build.in_cell}"
        return remembered("asked", key, Metadata, ask)

    def _add(
        self, project: Project, folder: Path, metadata: Metadata, extras: Sequence[str]
    ) -> None:
        path = next(p for name in trees.PACKAGE_FILES[::-1] if (p := folder / name).is_file())
        document = blank_document(path, project)
        python_hint(document, document.find("python_requires"), metadata.requires_python)
        asked, seen = ["", *extras], set()
        for extra in asked:  # it grows, since an extra may ask for others of the same package
            for need in applicable(metadata.requires, self.target, extra):
                need.marker = None
                if name_of(need.name) == metadata.name:
                    asked += sorted(need.extras - set(asked))
                elif (text := str(need)) not in seen:
                    seen.add(text)
                    add_requirement(document, document.find("install_requires", text=text), text)


def declared_state(folder: Path, extras: tuple[str, ...]) -> str:
    """Changes when a folder's needs may have. It runs nothing, and needs no network."""
    if not trees.is_package(folder):
        return "gone"
    project, known = read_package(folder, extras)
    build = build_needs(folder, (), "3.9")
    parts = [canonical_text(project), project.name, repr(build.in_cell and sorted(build.tools))]
    if not known or _lacking(project, extras):
        named = {Path(word).name for word in named_paths(folder) if _LISTS.fullmatch(word)}
        patterns = [*_DECLARING, *named, *(f"[!.]*/{name}" for name in named)]
        paths = sorted({path for pattern in patterns for path in folder.glob(pattern)})
        texts = (path.read_text("utf-8", "replace") for path in paths if path.is_file())
        parts += [_build_tables(folder), *texts]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _lacking(project: Project, extras: Sequence[str]) -> set[str]:
    return set(extras) - {name_of(key.partition(" ")[2]) for key in project.sets}


def _build_tables(folder: Path) -> str:
    """The parts of pyproject.toml that a build reads: other tools' settings don't count."""
    path = folder / "pyproject.toml"
    tables = tomlkit.parse(read_text(path)).unwrap() if path.is_file() else {}
    system, tools = str(tables.get("build-system", "setuptools")), tables.get("tool")
    own = {k: v for k, v in tools.items() if k in system} if isinstance(tools, dict) else {}
    return f"{system} {own}"
