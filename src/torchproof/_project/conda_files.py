"""environment.yml, and the three forms of `conda list` output."""

import re
from collections.abc import Iterator

from msgspec.structs import replace
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from torchproof._errors import InputError
from torchproof._project.document import Document, is_conda_export, mark_exported
from torchproof._project.entries import CondaSpec
from torchproof._project.pip_files import logical_lines, read_pip_line, read_pip_lines

_LINUX, _MACOS, _WINDOWS = (f'sys_platform == "{name}"' for name in ("linux", "darwin", "win32"))
_SELECTORS = {
    "linux": _LINUX,
    "osx": _MACOS,
    "win": _WINDOWS,
    "win64": _WINDOWS,
    "unix": 'sys_platform != "win32"',
    "linux64": f'{_LINUX} and platform_machine == "x86_64"',
    "aarch64": 'platform_machine == "aarch64"',
    "arm64": 'platform_machine == "arm64"',
    "not linux": 'sys_platform != "linux"',
    "not osx": 'sys_platform != "darwin"',
    "not win": 'sys_platform != "win32"',
    "not unix": _WINDOWS,
}
_ARCHIVE = re.compile(r"\S*/([^/]+)-([^/-]+)-([^/-]+)\.(?:conda|tar\.bz2)(?:#\S*)?")
_TABLE_ROW = re.compile(r"([\w.-]+) (\d\S*) (\S+)(?: \S+)?")
_EXPORT_ROW = re.compile(r"(?:[\w./-]+::)?[\w.-]+=[^=\s]+(?:=\S+)?")
_EXAMPLE = "Write it as in `- numpy=1.24`, and put pip's lines under `- pip:`."


def is_conda_list(text: str) -> bool:
    rows = [row for _, row in logical_lines(text)]
    forms = (_ARCHIVE, _TABLE_ROW, _EXPORT_ROW)
    matching = sum(any(form.fullmatch(row) for form in forms) for row in rows)
    with_build = any(re.fullmatch(r"[\w.-]+=[\w.]+=\w+", row) for row in rows)
    return "@EXPLICIT" in rows or with_build or matching > len(rows) / 2


def read_conda_list(document: Document) -> None:
    specs, pip_lines = [], []
    for number, row in logical_lines(document.text):
        if found := _ARCHIVE.fullmatch(row) or _TABLE_ROW.fullmatch(row):
            row = "=".join(found.groups())
        if found := re.fullmatch(r"([^=]+)=([^=]+)=(?:pypi_0|<pip>|dev_0)", row):
            pip_lines.append((number, f"{found[1]}=={found[2]}"))
        elif row.startswith("-") or "://" in row:
            pip_lines.append((number, row))
        elif row != "@EXPLICIT":
            specs.append(_spec(document, number, row))
    exported = _add_specs(document, specs, certain=bool(specs) and all(s.build for s in specs))
    read_pip_lines(document, pip_lines, exported=exported)


def read_environment(document: Document) -> None:
    top = _mapping(document, *_compose(document))
    for channel in _items(document, top.get("channels"), "channels"):
        name = str(channel.value).rstrip("/").rpartition("/")[2]  # an address may hold a token
        document.project.channels.append(document.line(_number(channel), name))
    specs, pip_nodes = [], []
    for node in _items(document, top.get("dependencies"), "dependencies"):
        entries = _mapping(document, node)
        if isinstance(node, ScalarNode):
            specs += _selected(document, node, _comment_marker(document, node))
        for key, value in entries.items():
            if re.match(r"pip\b", key):
                pip_nodes += _items(document, value, "pip")
            elif (selector := key.removeprefix("sel(").removesuffix(")")) in _SELECTORS:
                specs += _selected(document, value, _SELECTORS[selector])
            else:
                raise document.error(document.line(_number(node)), f"unknown key {key!r}", _EXAMPLE)
        if isinstance(node, SequenceNode):
            raise document.error(document.line(_number(node)), "a list within a list", _EXAMPLE)
    pip_nodes += _items(document, top.get("pip"), "pip")
    exported = _add_specs(document, specs, certain=sum(bool(s.build) for s in specs) > 10)
    first = len(document.project.wants)
    for node in pip_nodes:
        marker = _comment_marker(document, node)
        for _, text in logical_lines(_text(document, node)):
            read_pip_line(document, _number(node), text, marker=marker)
    mark_exported(document, first, certain=exported)


def _compose(document: Document) -> list[Node]:
    """The YAML as nodes, which keep their lines, `3.10` as text and aliases unexpanded."""
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), document.text)
    try:
        documents: Iterator[Node] = YAML(typ="safe", pure=True).compose_all(text)
        return list(documents)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"not valid YAML: {getattr(error, 'problem', 'it is nested too deeply or not text')}",
            where=f"{document.path}:{mark.line + 1}" if mark else document.path,
            remedy="Check the indentation and the quotes there.",
        ) from None


def _mapping(document: Document, *nodes: Node) -> dict[str, Node]:
    """Refuses a list that is given twice, since conda would lose one of the two."""
    found: dict[str, tuple[Node, Node]] = {}
    pairs = (pair for node in nodes if isinstance(node, MappingNode) for pair in node.value)
    for key, value in (pair for pair in pairs if isinstance(pair[0], ScalarNode)):
        if key.value in found and re.match(r"dependencies$|channels$|pip\b|sel\(", key.value):
            lines = f"lines {_number(found[key.value][0])} and {_number(key)}"
            cause = f"`{key.value}` is given twice, on {lines}"
            raise document.error(document.line(_number(key)), cause, "Join the two lists.")
        found[key.value] = key, value
    return {name: value for name, (_, value) in found.items()}


def _items(document: Document, node: Node | None, key: str) -> list[Node]:
    if node is None or not node.value:
        return []
    if not isinstance(node, SequenceNode):
        remedy = "Start each entry with a dash and a space."
        raise document.error(document.line(_number(node)), f"{key} must be a list", remedy)
    return list(node.value)


def _number(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _text(document: Document, node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise document.error(document.line(_number(node)), "expected one package here", _EXAMPLE)
    return str(node.value).strip()


def _comment_marker(document: Document, node: Node) -> str:
    # conda-lock and conda-build read `# [linux]` as a condition.
    rest = document.lines[node.end_mark.line][node.end_mark.column :]
    found = re.fullmatch(r"\s*#\s*\[([\w ]+)\]\s*", rest)
    choices = found[1].strip().split(" or ") if found else []
    if all(choice in _SELECTORS for choice in choices):
        return " or ".join(_SELECTORS[choice] for choice in choices)
    return ""


def _selected(document: Document, node: Node, marker: str) -> list[CondaSpec]:
    text = _text(document, node)
    return [replace(_spec(document, _number(node), text), marker=marker)] if text else []


def _spec(document: Document, number: int, text: str) -> CondaSpec:
    from rattler import MatchSpec  # slow to import, and only conda's files need it
    from rattler.exceptions import InvalidMatchSpecError

    text = text.rpartition("::")[2]
    line = document.line(number, text)
    try:
        parsed = MatchSpec(re.sub(r"\[[\w,-]+\]", "", text))  # pip's extras mean nothing to conda
    except InvalidMatchSpecError as error:
        cause = f"{line.text[:80]!r} is not a conda package: {error}"
        raise document.error(line, cause, _EXAMPLE) from None
    version = "" if parsed.version in (None, "*") else str(parsed.version)
    if parsed.build:
        line = replace(line, text=line.text.removesuffix(parsed.build).rstrip("= "))
    return CondaSpec(line, str(parsed.name.normalized), version, parsed.build or "")


def _add_specs(document: Document, specs: list[CondaSpec], *, certain: bool) -> bool:
    exported = certain or is_conda_export(specs)
    document.project.conda += [replace(spec, exported=exported) for spec in specs]
    return exported
