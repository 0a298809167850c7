"""pyproject.toml: PEP 621, dependency groups and uv's tables."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from torchproof._knowledge.companions import companions
from torchproof._project.document import Document
from torchproof._project.entries import Line, Role, Want
from torchproof._project.optional import choose_sets, name_package, python_hint
from torchproof._project.requirement import (
    add_address,
    add_index,
    add_requirement,
    both,
    checked_marker,
    git_address,
    is_pytorch_index,
)


class _Metadata(Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _Source(Struct):
    index: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    url: str = ""
    path: str = ""
    subdirectory: str = ""
    editable: bool = False
    workspace: bool = False
    marker: str = ""
    extra: str = ""
    group: str = ""


class _Index(Struct):
    url: str
    name: str = ""
    explicit: bool = False
    format: str = "simple"


class _Uv(Struct, rename="kebab"):
    sources: dict[str, _Source | list[_Source]] = {}
    index: list[_Index] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    default_groups: str | tuple[str, ...] = ("dev",)
    dev_dependencies: list[str] = []
    override_dependencies: list[str | dict[str, Any]] = []
    constraint_dependencies: list[str] = []
    exclude_newer: Any = None


class _Files(Struct):
    file: str | list[str] = []


class _Dynamic(Struct):
    dependencies: _Files | None = None


class _Setuptools(Struct):
    dynamic: _Dynamic | None = None


class _Tools(Struct):
    uv: _Uv | None = None
    setuptools: _Setuptools | None = None


class _Pyproject(Struct, rename="kebab"):
    project: _Metadata | None = None
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: _Tools | None = None


def read_pyproject(document: Document, table: dict[str, Any]) -> bool:
    # False where the file leaves its dependencies to another.
    content = document.convert(table, _Pyproject)
    metadata, tools = content.project or _Metadata(), content.tool or _Tools()
    uv, first = tools.uv or _Uv(), len(document.project.wants)
    python_hint(document, document.find("requires-python"), metadata.requires_python)
    name_package(document, metadata.name, metadata.version)
    groups = {name: _group(document, content, name) for name in content.dependency_groups}
    if uv.dev_dependencies:
        groups["dev"] = [*groups.get("dev", []), *uv.dev_dependencies]
    defaults = list(groups) if uv.default_groups == "all" else uv.default_groups
    if content.project is None and not groups.keys() & set(defaults):
        defaults = list(groups)
    extras = metadata.optional_dependencies
    chosen = choose_sets(document, metadata.dependencies, extras, groups, defaults, metadata.name)
    for key, requirements in {"dependencies": metadata.dependencies, **chosen}.items():
        _add_all(document, key.split()[-1], requirements, metadata.name)
    _apply_sources(document, uv, first, chosen)
    _read_uv_settings(document, uv)
    if document.whole and "dependencies" not in metadata.dynamic:
        # An extra that is dynamic, or a table of groups alone, leaves the rest to a setup.py.
        left_open = "optional-dependencies" in metadata.dynamic and document.extras
        return content.project is not None and not left_open
    if "dependencies" in metadata.dynamic:
        return _read_dynamic(document, tools)
    return content.project is not None or bool(groups)


def _group(document: Document, content: _Pyproject, name: str) -> list[str]:
    groups = {str(canonicalize_name(key)): g for key, g in content.dependency_groups.items()}
    queue, requirements = [str(canonicalize_name(name))], []
    for key in queue:
        if key not in groups:
            cause = f"there is no dependency group {key!r} to include"
            raise document.error(document.find("include-group", key), cause, "Correct the name.")
        for entry in groups[key]:
            if isinstance(entry, str):
                requirements.append(entry)
            elif (included := canonicalize_name(entry.get("include-group", ""))) not in queue:
                queue.append(included)
    return requirements


def _add_all(
    document: Document, key: str, requirements: Iterable[str], own: str, role: Role | None = None
) -> None:
    for text in requirements:
        if not own or canonicalize_name(re.split(r"[^\w.-]", text)[0]) != canonicalize_name(own):
            add_requirement(document, document.find(key, text, text=text), text, role=role)


def _apply_sources(document: Document, uv: _Uv, first: int, chosen: Iterable[str]) -> None:
    project, active = document.project, {"extra ", "group ", *chosen}
    for name, given in uv.sources.items():
        own = [want for want in project.wants[first:] if want.name == canonicalize_name(name)]
        line = document.find("sources", name, text=name)
        for source in given if isinstance(given, list) else [given]:
            marker = checked_marker(document, line, source.marker)
            if not active >= {f"extra {source.extra}", f"group {source.group}"}:
                unused = f"extra {source.extra}" if source.extra else f"group {source.group}"
                project.notes.append(line.note(f"its source is not used: {unused} is not locked"))
            elif source.index:
                _use_index(document, uv, line, source.index, marker)
            else:
                _use_address(document, own, source, marker)


def _use_index(document: Document, uv: _Uv, line: Line, name: str, marker: str) -> None:
    index = next((index for index in uv.index if index.name == name), None)
    if index is None:
        remedy = "Declare it under [[tool.uv.index]]."
        raise document.error(line, f"there is no index named {name!r}", remedy)
    if line.text.lower() == "torch" or not is_pytorch_index(index.url):
        add_index(document, line, index.url, links=index.format == "flat", marker=marker)
    elif canonicalize_name(line.text) not in companions().on_pytorch_index:
        change = "taken from PyPI, since the PyTorch index is used for torch's own packages only"
        document.project.notes.append(line.note(change))


def _use_address(document: Document, own: list[Want], source: _Source, marker: str) -> None:
    repository = git_address(source.git, source.rev or source.tag or source.branch)
    for want in own:
        # Where the marker is false the package still comes from the index.
        if not marker and want in document.project.wants:
            document.project.wants.remove(want)
        address = repository or source.url or source.path or f"./{want.name}"
        add_address(
            document,
            replace(want, marker=both(want.marker, marker)),
            address,
            editable=source.editable or source.workspace,
            subdirectory=source.subdirectory,
        )


def _read_uv_settings(document: Document, uv: _Uv) -> None:
    implicit = [index.url for index in uv.index if not index.explicit]
    for url in filter(None, [*implicit, uv.index_url, *uv.extra_index_url, *uv.find_links]):
        add_index(document, document.find(url), url, links=url in uv.find_links)
    if document.extras is not None and document.path.parent != document.follow.root:
        return  # uv obeys these only in the project that it is run in
    overrides = [text for text in uv.override_dependencies if isinstance(text, str)]
    _add_all(document, "override-dependencies", overrides, "", "override")
    _add_all(document, "constraint-dependencies", uv.constraint_dependencies, "", "constrain")
    if uv.exclude_newer:
        line = document.find("exclude-newer", text="exclude-newer")
        document.project.notes.append(line.note("ignored: --as-of sets the date of a lock"))


def _read_dynamic(document: Document, tools: _Tools) -> bool:
    dynamic = tools.setuptools and tools.setuptools.dynamic
    files = dynamic.dependencies.file if dynamic and dynamic.dependencies else []
    for name in [files] if isinstance(files, str) else files:
        line = document.find("dynamic", name, text=name)
        document.follow.include(document.path.parent / name, line, document.role)
    return bool(files)
