"""Writes requirements as the lines of a pyproject.toml, for uv or for Poetry."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from torchproof._audit.mending import Entry
from torchproof._project.foreign.lock import ForeignLock
from torchproof._project.requirement import both
from torchproof._system.redact import hide_secrets, without_credentials

Tables = dict[str, list[str]]  # lines, by their table's header


def pyproject_lines(lock: ForeignLock, option: str, entries: Sequence[Entry], python: str) -> str:
    """`option` is the extra or group that the entries belong to, if any."""
    tables: Tables = defaultdict(list)
    kind, _, name = option.partition(" ")
    if lock.tool == "poetry":
        _for_poetry(tables, lock, kind, name, entries, python)
    else:
        _standard(tables, kind, name, entries, python)
        chosen = {kind: name} if option else _new_extra(tables, lock, entries)
        _uv_sources(tables, lock, chosen, entries)
    text = "\n\n".join(f"{header.strip()}\n" + "\n".join(lines) for header, lines in tables.items())
    return hide_secrets(text)


def _standard(tables: Tables, kind: str, name: str, entries: Iterable[Entry], python: str) -> None:
    if python:
        tables["[project]"].append(f"requires-python = {_toml(python)}")
    header = {"": "[project]", "extra": "[project.optional-dependencies]"}.get(kind)
    requirements = [
        entry.name
        + (f"[{','.join(entry.extras)}]" if entry.extras else "")
        + entry.specifier
        + (f"; {entry.marker}" if entry.marker else "")
        for entry in _whatever_the_index(entries)
    ]
    tables[header or "[dependency-groups]"].append(_array(name or "dependencies", requirements))


def _whatever_the_index(entries: Iterable[Entry]) -> list[Entry]:
    """One entry where only their indexes tell several apart."""
    return list(dict.fromkeys(replace(e, marker=e.anywhere, index="") for e in entries))


def _new_extra(tables: Tables, lock: ForeignLock, entries: Sequence[Entry]) -> dict[str, str]:
    """Where an extra has its own index for torch, uv takes another only for a rival extra."""
    index = next((entry.index for entry in entries if entry.name == "torch" and entry.index), "")
    own = {"extra": _plain(index).rpartition("/")[2]}
    rivals = [each for each in map(_option_of, _sources_of(lock, "torch")) if each not in ({}, own)]
    if not (index and rivals):
        return {}
    _standard(tables, "extra", own["extra"], [entry for entry in entries if entry.index], "")
    tables["[project.optional-dependencies]"].insert(0, f"# uv sync --extra {own['extra']}")
    conflicts = list(_table(_table(lock.project, "tool"), "uv").get("conflicts", ()))
    for rival in rivals:
        conflicts += [] if [rival, own] in conflicts else [[rival, own]]
    tables["[tool.uv]"].append(_array("conflicts", conflicts))
    return own


def _uv_sources(
    tables: Tables, lock: ForeignLock, option: Mapping[str, str], entries: Sequence[Entry]
) -> None:
    declared = _declared(lock.project, "uv", "index")
    for name, own in _by_name(entry for entry in entries if entry.index).items():
        kept = [each for each in _sources_of(lock, name) if _option_of(each) not in ({}, option)]
        sources = [{"index": _name(e.index, declared), "marker": e.marker, **option} for e in own]
        tables["[tool.uv.sources]"].append(_array(name, [*kept, *sources]))
    _declare(tables, "[[tool.uv.index]]", "explicit = true", entries, declared)


def _sources_of(lock: ForeignLock, package: str) -> list[dict[str, str]]:
    sources = _table(_table(_table(lock.project, "tool"), "uv"), "sources")
    given = {str(canonicalize_name(name)): each for name, each in sources.items()}.get(package)
    listed = given if isinstance(given, list) else [given]
    return [source for source in listed if isinstance(source, dict)]


def _option_of(source: Mapping[str, str]) -> dict[str, str]:
    return {kind: canonicalize_name(source[kind]) for kind in ("extra", "group") if kind in source}


def _for_poetry(
    tables: Tables, lock: ForeignLock, kind: str, name: str, entries: Sequence[Entry], python: str
) -> None:
    """Beside [project]'s dependencies, Poetry's own table only says where they come from."""
    project, declared = _table(lock.project, "project"), _declared(lock.project, "poetry", "source")
    own_table = _table(_table(_table(lock.project, "tool"), "poetry"), "dependencies")
    is_standard = "dependencies" in project or not (own_table or lock.is_before_poetry_2)
    header = "[tool.poetry.dependencies]"
    if python and not is_standard:
        tables[header].append(f"python = {_toml(python)}")
    if is_standard and kind == "group":
        tables["[project]"] += [f"requires-python = {_toml(python)}"] if python else []
    header = f"[tool.poetry.group.{name}.dependencies]" if kind == "group" else header
    only_sources = is_standard and kind != "group"
    if only_sources:
        _standard(tables, kind, name, entries, python)
    for package, own in _by_name(entries).items():
        has_sources = any(entry.index for entry in own)
        constraints = [
            {
                "version": "" if only_sources else entry.specifier or "*",
                "extras": list(entry.extras),
                "source": _name(entry.index, declared) if entry.index else "PyPI" * has_sources,
                "markers": both(entry.marker, f"extra == '{name}'" * (kind == "extra")),
                "optional": kind == "extra" and not only_sources,
            }
            for entry in own
        ]
        if has_sources or not only_sources:
            one = f"{package} = {_toml(constraints[0])}"
            tables[header].append(_array(package, constraints) if own[1:] else one)
    if kind == "extra" and not only_sources:
        tables["[tool.poetry.extras]"].append(_array(name, list(_by_name(entries))))
    _declare(tables, "[[tool.poetry.source]]", 'priority = "explicit"', entries, declared)


def _declare(
    tables: Tables,
    header: str,
    explicit: str,
    entries: Iterable[Entry],
    declared: Mapping[str, str],
) -> None:
    urls = dict.fromkeys(_plain(entry.index) for entry in entries if entry.index)
    for number, url in enumerate(url for url in urls if url not in declared):
        lines = [f"name = {_toml(_name(url, declared))}", f"url = {_toml(url)}", explicit]
        tables[header + " " * number] = lines


def _declared(project: Mapping[str, object], tool: str, key: str) -> dict[str, str]:
    """The names of the project's indexes, by address."""
    indexes = _table(_table(project, "tool"), tool).get(key)
    return {
        _plain(str(index["url"])): str(index["name"])
        for index in (indexes if isinstance(indexes, list) else ())
        if isinstance(index, dict) and index.keys() >= {"name", "url"}
    }


def _name(index: str, declared: Mapping[str, str]) -> str:
    url = _plain(index)
    return declared.get(url) or f"pytorch-{url.rpartition('/')[2].replace('.', '')}"


def _plain(url: str) -> str:
    return without_credentials(url).rstrip("/")


def _table(table: Mapping[str, object], key: str) -> dict[str, Any]:
    inner = table.get(key)
    return inner if isinstance(inner, dict) else {}


def _by_name(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    named = defaultdict(list)
    for entry in entries:
        named[entry.name].append(entry)
    return named


def _array(key: str, values: Sequence[object]) -> str:
    if len(values) == 1:
        return f"{key} = [{_toml(values[0])}]"
    return "\n".join([f"{key} = [", *(f"  {_toml(value)}," for value in values), "]"])


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if not isinstance(value, dict):
        return json.dumps(value)
    return "{ " + ", ".join(f"{key} = {_toml(v)}" for key, v in value.items() if v) + " }"
