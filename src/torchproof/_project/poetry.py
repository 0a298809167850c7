"""Poetry's tables and Pipfiles, which both map a name to a version or to a table."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from torchproof._project.document import Document
from torchproof._project.entries import Line, Want
from torchproof._project.optional import choose_sets, name_package, python_hint
from torchproof._project.ranges import from_poetry
from torchproof._project.requirement import (
    add_address,
    add_index,
    add_requirement,
    both,
    checked_marker,
    git_address,
    is_pytorch_index,
)

_ON_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*['"]([^'"]+)['"]""")
_ALWAYS, _NEVER = 'python_version >= "3"', 'python_version < "3"'  # markers have no constants


class _Entry(Struct):
    version: str = "*"
    extras: list[str] = []
    optional: bool = False
    markers: str = ""
    python: str = ""
    platform: str = ""
    source: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    url: str = ""
    path: str = ""
    subdirectory: str = ""
    develop: bool = False
    # A Pipfile's own words:
    editable: bool = False
    index: str = ""
    ref: str = ""
    file: str = ""
    sys_platform: str = ""
    platform_system: str = ""
    platform_machine: str = ""
    os_name: str = ""


_Entries = dict[str, str | _Entry | list[_Entry]]


class _Source(Struct):
    name: str = ""
    url: str = ""
    priority: str = ""


class _Group(Struct):
    dependencies: _Entries = {}
    optional: bool = False


class _Poetry(Struct, rename="kebab"):
    name: str = ""
    version: str = ""
    dependencies: _Entries = {}
    dev_dependencies: _Entries = {}
    group: dict[str, _Group] = {}
    extras: dict[str, list[str]] = {}
    source: list[_Source] = []


class _Pipfile(Struct, rename="kebab"):
    packages: _Entries = {}
    dev_packages: _Entries = {}
    source: list[_Source] = []
    requires: dict[str, str] = {}


def read_poetry(document: Document, table: Any) -> bool:
    poetry = document.convert(table, _Poetry)
    name_package(document, poetry.name, poetry.version)
    main = dict(poetry.dependencies)
    if isinstance(python := main.pop("python", None), str):
        line = document.find("poetry.dependencies", "python")
        python_hint(document, line, from_poetry(python))
    groups = {name: group.dependencies for name, group in poetry.group.items()}
    if poetry.dev_dependencies:
        groups["dev"] = groups.get("dev", {}) | poetry.dev_dependencies
    defaults = [name for name in groups if not poetry.group.get(name, _Group()).optional]
    required = [name for name in main if not all(e.optional for e in _entries(main[name]))]
    listed = {name: list(entries) for name, entries in groups.items()}
    unasked = [name for name in required if not all(map(_needs_an_extra, _entries(main[name])))]
    chosen = choose_sets(document, unasked, poetry.extras, listed, defaults)
    extras = {canonicalize_name(key.split()[1]) for key in chosen if key.startswith("extra ")}
    asked = [name for key, names in chosen.items() if key.startswith("extra ") for name in names]
    wanted = {canonicalize_name(name) for name in [*required, *asked]}
    entries = {name: given for name, given in main.items() if canonicalize_name(name) in wanted}
    _add_all(document, "poetry.dependencies", entries, poetry.source, extras)
    for name in (key.removeprefix("group ") for key in chosen if key.startswith("group ")):
        _add_all(document, name, groups[name], poetry.source, extras)
    _add_sources(document, [source for source in poetry.source if source.priority != "explicit"])
    return bool(poetry.dependencies or groups)


def read_pipfile(document: Document, table: dict[str, Any]) -> None:
    pipfile = document.convert(table, _Pipfile)
    for key in ("python_version", "python_full_version"):
        python_hint(document, document.find(key), pipfile.requires.get(key, "").strip("*"))
    _add_all(document, "packages", pipfile.packages, pipfile.source)
    development = {"dev-packages": list(pipfile.dev_packages)} if pipfile.dev_packages else {}
    if choose_sets(document, list(pipfile.packages), {}, development):
        _add_all(document, "dev-packages", pipfile.dev_packages, pipfile.source)
    _add_sources(document, pipfile.source[:1])  # pipenv searches the first alone


def _entries(given: str | _Entry | list[_Entry]) -> list[_Entry]:
    if isinstance(given, str):
        return [_Entry(given)]
    return given if isinstance(given, list) else [given]


def _needs_an_extra(entry: _Entry) -> bool:
    on_extras = _ON_EXTRA.findall(entry.markers)
    return entry.optional or any(operator == "==" for operator, _ in on_extras)


def _with_extras(marker: str, extras: Collection[str]) -> str:
    """Decides the conditions on extras that are locked. Later, no extra counts as asked for."""

    def decided(found: re.Match[str]) -> str:
        if canonicalize_name(found[2]) not in extras:
            return found[0]
        return _ALWAYS if found[1] == "==" else _NEVER

    return _ON_EXTRA.sub(decided, marker)


def _add_all(
    document: Document,
    table: str,
    entries: Mapping[str, str | _Entry | list[_Entry]],
    sources: list[_Source],
    extras: Collection[str] = (),
) -> None:
    urls = {source.name: source.url for source in sources}
    for name, given in entries.items():
        for entry in _entries(given):
            line = document.find(table, name, text=f"{name} {entry.version.strip('*')}")
            marker = _with_extras(_marker(document, line, entry), extras)
            _add(document, line, name, entry, marker)
            url = urls.get(entry.source or entry.index)
            if url and (name.lower() == "torch" or not is_pytorch_index(url)):
                add_index(document, line, url, links=False, marker=marker)


def _add(document: Document, line: Line, name: str, entry: _Entry, marker: str) -> None:
    repository = git_address(entry.git, entry.rev or entry.tag or entry.branch or entry.ref)
    if address := repository or entry.url or entry.file or entry.path:
        want = Want(line, canonicalize_name(name), "", tuple(sorted(entry.extras)), marker)
        add_address(
            document,
            want,
            address,
            editable=entry.develop or entry.editable,
            subdirectory=entry.subdirectory,
        )
    else:
        extras = f"[{','.join(entry.extras)}]" if entry.extras else ""
        add_requirement(
            document, line, f"{name}{extras}{from_poetry(entry.version)}", marker=marker
        )


def _add_sources(document: Document, sources: list[_Source]) -> None:
    for source in sources:
        if source.url:
            add_index(document, document.find(source.url), source.url, links=False)


def _marker(document: Document, line: Line, entry: _Entry) -> str:
    keys = ("sys_platform", "platform_system", "platform_machine", "os_name")
    parts = [f"{key} {getattr(entry, key)}" for key in keys if getattr(entry, key)]
    if entry.platform:
        operator = "!=" if entry.platform.startswith("!=") else "=="
        parts.append(f'sys_platform {operator} "{entry.platform.lstrip("!= ")}"')
    try:
        pythons = SpecifierSet(from_poetry(entry.python))
    except InvalidSpecifier:
        cause = f"{entry.python!r} is not a range of Pythons"
        raise document.error(line, cause, 'Write it as in ">=3.10".') from None
    parts += sorted(f'python_version {clause.operator} "{clause.version}"' for clause in pythons)
    return checked_marker(document, line, both(*parts, entry.markers))
