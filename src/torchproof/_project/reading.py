"""Reads dependency files of any format, following includes, and digests what they mean."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_version

from torchproof._errors import InputError
from torchproof._model.config import Config, Mirrors, Request
from torchproof._project.conda_files import is_conda_list, read_conda_list, read_environment
from torchproof._project.document import Document, expanded, without_paths
from torchproof._project.entries import Line, Project, Role
from torchproof._project.foreign.formats import lock_in
from torchproof._project.foreign.pins import add_pins
from torchproof._project.pip_files import read_requirements
from torchproof._project.poetry import read_pipfile, read_poetry
from torchproof._project.pyproject import read_pyproject
from torchproof._project.setup_cfg import read_setup_cfg
from torchproof._project.setup_py import read_setup_py, shares_with_setup_cfg
from torchproof._system.files import read_text, relative
from torchproof._system.redact import for_hashing, hide_marked
from torchproof._system.trees import is_package

MAX_INCLUDE_DEPTH = 20
MAX_FILES = 200
MAX_LINES = 20_000
MAX_LINE_LENGTH = 20_000

_FORMATS = (
    "torchproof reads requirements files, pyproject.toml, setup.cfg, setup.py, Pipfile, "
    "environment.yml, uv.lock, poetry.lock, pylock.toml, and the output of `conda list` or "
    "`pip freeze`."
)
_REFUSED = (
    (
        r"(?m)^\[\[packages?\]\]|\"_meta\"\s*:|^package:\s*$",
        "this is another tool's lock, of a kind that torchproof doesn't read",
        "Give the file that it was made from, or export it as a requirements file.",
    ),
    (
        r"\A\s*<[!?a-zA-Z]",
        "this is a web page",
        "Download the raw file, not the page that shows it.",
    ),
    (r"\x00", "this is not a text file", _FORMATS),
)
_SETUP_PY = re.compile(r"(?m)^\s*(?:from|import) +(?:setuptools|distutils)\b")
_SETUP_CFG = re.compile(r"(?m)^\[(?:options|metadata)[\].]")
_TOML = re.compile(r"(?m)^\s*(?:\[\[?\s*[\w\"'][^\n]*\]\s*(?:#.*)?$|(?:project|tool)\.[\w.-]+ *=)")
_YAML = re.compile(r"(?m)^[\s{]*[\"']?(?:dependencies|channels|name)[\"']?\s*:(?:\s|\[|$)")


def read_project(paths: Sequence[Path]) -> Project:
    reader = _Reader(Path(os.path.abspath(paths[0])).parent)
    for path in paths:
        if not reader.read(path):
            cause = "it lists no dependencies that can be read without running the project's code"
            raise InputError(
                cause,
                where=path,
                remedy=f'Give the file that does, or set project = "." in a config. {_FORMATS}',
            )
    project = reader.project
    if not (
        project.wants
        or project.conda
        or project.unlockable
        or project.pythons
        or any(is_package(e.folder) for e in project.own if e.folder)
    ):
        raise InputError("it names no packages", where=paths[0], remedy=_FORMATS)
    return project


def read_package(folder: Path, extras: tuple[str, ...]) -> tuple[Project, bool]:
    """What a package's own files say, and whether that is all that it needs."""
    reader, known = _Reader(folder), False
    for path in (folder / name for name in ("pyproject.toml", "setup.cfg", "setup.py")):
        if path.name == "setup.cfg" and not known and shares_with_setup_cfg(folder):
            break
        if os.path.isfile(path):
            known = known or reader.read(path, extras=extras, whole=True)
    return reader.project, known


def blank_document(path: Path, project: Project) -> Document:
    """For requirements that stand in a file which no reader reads: a config, or a script."""
    reader = _Reader(path.parent)
    reader.project = project
    return Document(path, path.name, read_text(path) if path.is_file() else "", project, reader)


def describe_inputs(request: Request) -> str:
    """What the files mean, the same however they are written. Needs no network."""
    return canonical_text(read_project(request.from_files))


def mirrors_for(config: Config) -> Mirrors:
    """The config's mirrors, with the repositories and the PyTorch index that the files name."""
    files = dict.fromkeys(request.from_files for request in config.requests if request.from_files)
    own = dict.fromkeys(request.project for request in config.requests if request.project)
    projects = [*map(read_project, files), *(read_package(p.folder, p.extras)[0] for p in own)]
    hints = (hint for project in projects for hint in project.indexes)
    named = (expanded(h.url) for h in hints if h.kind == "pytorch" and ".pytorch.org" not in h.url)
    addresses = {entry.target for project in projects for entry in project.unlockable}
    addresses |= {Requirement(text).url or "" for r in config.requests for text in r.requirements}
    return replace(
        config.mirrors,
        pytorch=config.mirrors.pytorch or next(named, None),
        repositories=tuple(sorted(text for text in addresses if text.startswith("git"))),
    )


class _Reader:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.project = Project()
        self._open: list[Path] = []
        self._seen: dict[tuple[str, Role, tuple[str, ...] | None], bool] = {}

    def read(
        self,
        path: Path,
        role: Role = "require",
        extras: tuple[str, ...] | None = None,
        *,
        whole: bool = False,
    ) -> bool:
        """Whether the file says what the dependencies are."""
        key = os.path.realpath(path), role, extras
        if key not in self._seen:
            if len(self._seen) >= MAX_FILES:
                cause = f"more than the limit of {MAX_FILES} files are included"
                raise InputError(cause, where=path, remedy="Merge some of them.")
            self._seen[key] = True
            self._open.append(path)
            lock = lock_in(path)
            text = lock.text if lock else _checked_text(path)
            document = Document(
                path, self._label(path), text, self.project, self, role, extras, whole
            )
            self._seen[key] = add_pins(document, lock) if lock else _read_document(document)
            self._open.pop()
        return self._seen[key]

    def include(self, path: Path, line: Line, role: Role) -> None:
        where = f"{self._open[-1]}:{line.number}"
        if not os.path.isfile(path):
            cause = f"there is no file {self._label(path)} to include"
            raise InputError(cause, where=where, remedy="Paths start at the including file.")
        if any(path.samefile(reading) for reading in self._open):
            chain = " -> ".join(map(self._label, [*self._open, path]))
            cause = f"these files include each other in a cycle: {chain}"
            raise InputError(cause, where=where, remedy="Remove one of the includes.")
        if len(self._open) > MAX_INCLUDE_DEPTH:
            cause = f"includes are nested deeper than the limit of {MAX_INCLUDE_DEPTH}"
            raise InputError(cause, where=where, remedy="Include them from the first file.")
        self.read(path, role)

    def package(self, folder: Path, line: Line, extras: tuple[str, ...]) -> bool:
        files = [folder / name for name in ("pyproject.toml", "setup.cfg")]
        shallow = len(self._open) <= MAX_INCLUDE_DEPTH
        return shallow and any(os.path.isfile(f) and self.read(f, extras=extras) for f in files)

    def _label(self, path: Path) -> str:
        label = relative(path, self.root)
        return path.name if label.startswith("../../") or os.path.isabs(label) else label


def _checked_text(path: Path) -> str:
    # Text pasted from a web page brings unseen characters and Markdown's fences with it.
    text = re.sub(r"(?m)[\u200b\ufeff\x1a]|^```\w*$", "", read_text(path)).replace("\xa0", " ")
    lines = text.split("\n")
    if len(lines) > MAX_LINES or max(map(len, lines)) > MAX_LINE_LENGTH:
        cause = f"past the limit of {MAX_LINES} lines, or of {MAX_LINE_LENGTH} characters a line"
        raise InputError(cause, where=path, remedy="Check that this is the file you meant.")
    return text


def _read_document(document: Document) -> bool:
    text = document.text
    table, error = _parse_toml(text)
    if table.keys() & {"project", "tool", "dependency-groups", "build-system"}:
        tools = table.get("tool")
        poetry = tools.get("poetry", {}) if isinstance(tools, dict) else {}
        return read_pyproject(document, table) | read_poetry(document, poetry)
    if _SETUP_PY.search(text) or (document.whole and document.path.suffix == ".py"):
        return read_setup_py(document)
    if document.whole and document.path.suffix == ".toml" and not error:
        return False
    for pattern, cause, remedy in _REFUSED:
        if re.search(pattern, text):
            raise InputError(cause, where=document.path, remedy=remedy)
    if _SETUP_CFG.search(text) or (document.extras is not None and document.path.suffix == ".cfg"):
        return read_setup_cfg(document)
    if table.keys() & {"packages", "dev-packages"}:
        read_pipfile(document, table)
    elif _TOML.search(text):
        if error:
            raise InputError(f"not valid TOML: {error}", where=document.path, remedy="Correct it.")
        return False
    elif _YAML.search(text):
        read_environment(document)
    elif is_conda_list(text):
        read_conda_list(document)
    else:
        read_requirements(document)
    return True


def _parse_toml(text: str) -> tuple[dict[str, Any], str]:
    try:
        return msgspec.toml.decode(text), ""
    except (msgspec.DecodeError, RecursionError) as error:
        return {}, str(error)


def canonical_text(project: Project) -> str:
    rows: list[tuple[object, ...]] = [
        *(
            (w.role, w.name, w.extras, _range(w.specifier), w.marker, w.url, w.exported, w.built)
            for w in project.wants
        ),
        *(("wheel-python", want.python) for want in project.wants if want.python),
        *(("conda", s.name, s.version, s.build, s.marker, s.exported) for s in project.conda),
        *(("unlockable", e.name, _target(e.target), e.marker) for e in project.unlockable),
        *(("python", _range(hint.specifier)) for hint in project.pythons),
        *((hint.kind, hint.url, hint.variant, hint.marker) for hint in project.indexes),
    ]
    return for_hashing("\n".join(sorted({" ".join(map(str, row)) for row in rows})))


def _target(text: str) -> str:
    return without_paths(hide_marked(for_hashing(text, "***@")))


def _range(specifier: str) -> str:
    """A range in canonical form: `>=1.0` is `>=1`, but the zeros of `~=1.0` and `==1.0.*` count."""
    clauses = {
        str(clause)
        if clause.operator in ("~=", "===") or clause.version.endswith("*")
        else clause.operator + canonicalize_version(clause.version)
        for clause in SpecifierSet(specifier)
    }
    return ",".join(sorted(clauses))
