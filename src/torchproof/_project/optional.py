"""What the readers of a package's metadata share: its Python, and its extras and groups."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from torchproof._project.document import Document
from torchproof._project.entries import Line, PythonHint

Sets = Mapping[str, Sequence[str]]


def python_hint(document: Document, line: Line, specifier: str) -> None:
    if not specifier.strip():
        return
    written = re.sub(r"([<>]=?\s*[\d.]*\d)\.\*", r"\1", specifier.strip())
    try:
        parsed = SpecifierSet(f"=={written}" if written[0].isdigit() else written)
    except InvalidSpecifier:
        remedy = 'Write it as in ">=3.10".'
        raise document.error(line, f"{specifier!r} is not a range of Pythons", remedy) from None
    document.project.pythons.append(
        PythonHint(document.line(line.number, f"python{parsed}"), str(parsed))
    )


def name_package(document: Document, name: str, version: str) -> None:
    """Notes what the first package calls itself. A version such as `attr: x` is left unknown."""
    project, name = document.project, canonicalize_name(name)
    project.name = project.name or name
    if name in ("", project.name) and document.path.parent == document.follow.root:
        with contextlib.suppress(InvalidVersion):
            project.version = project.version or str(Version(version))


def choose_sets(
    document: Document,
    main: Sequence[str],
    extras: Sets,
    groups: Sets,
    default_groups: Iterable[str] = (),
    own_name: str = "",
) -> dict[str, Sequence[str]]:
    """The extras and groups to lock, keyed as "extra gpu". The others get a note.

    They are the ones that the project's own tool installs unasked. Where those name no torch
    and another does, the first such is added.
    """
    offered = {f"extra {name}": entries for name, entries in sorted(extras.items())}
    asked = _extras(document, extras, document.extras or ())
    if document.whole:
        offered |= {f"group {name}": entries for name, entries in sorted(groups.items())}
        document.project.sets |= {key: list(entries) for key, entries in offered.items()}
        lacking = set(document.extras or ()) - set(map(canonicalize_name, extras))
        asked += [f"group {name}" for name in groups if canonicalize_name(name) in lacking]
    if document.extras is None:
        offered |= {f"group {name}": entries for name, entries in sorted(groups.items())}
        asked += [f"group {name}" for name in default_groups if name in groups]
        with_torch = [key for key, entries in offered.items() if _names_torch(entries)]
        if with_torch and not _names_torch(main) and not set(asked) & set(with_torch):
            asked.append(min(with_torch, key=lambda key: len(offered[key])))
            _note(document, asked[-1], "locked too, since it names torch")
    asked += _own_extras(document, extras, own_name, main)
    for key in asked:  # it grows, since an extra may ask for others of the same package
        asked += [
            k for k in _own_extras(document, extras, own_name, offered[key]) if k not in asked
        ]
    locked = {entry for key in asked for entry in offered[key]}  # one group may include another
    for key in offered:
        if key not in asked and document.extras is None and not locked.issuperset(offered[key]):
            kind, name = key.split(" ", 1)
            how = f'; for it, set project = ".[{name}]" in a config' * (kind == "extra")
            _note(document, key, f"not locked, since it is optional{how}")
    return {key: offered[key] for key in asked}


def _extras(document: Document, extras: Sets, asked: Iterable[str]) -> list[str]:
    """The extras that were asked for. As with pip, one that doesn't exist is only remarked on."""
    known = {canonicalize_name(name): f"extra {name}" for name in extras}
    wanted = [canonicalize_name(name) for name in asked]
    for name in wanted:
        if extras and name not in known and not document.whole:
            _note(document, f"extra {name}", "asked for, but there is none of that name")
    return [known[name] for name in wanted if name in known]


def _own_extras(
    document: Document, extras: Sets, own_name: str, entries: Sequence[str]
) -> list[str]:
    found = (re.match(r"([\w.-]+)\s*\[([^\]]+)\]", entry) for entry in entries)
    lists = [m[2] for m in found if m and canonicalize_name(m[1]) == canonicalize_name(own_name)]
    return _extras(document, extras, re.findall(r"[\w.-]+", ",".join(lists)))


def _names_torch(entries: Iterable[str]) -> bool:
    return any(re.match(r"(?i)torch(?![\w.-])", entry) for entry in entries)


def _note(document: Document, key: str, change: str) -> None:
    kind, name = key.split(" ", 1)
    tables = ("optional-dependencies", "extras_require", "extras")
    after = tables if kind == "extra" else ("dependency-groups",)
    document.project.notes.append(document.find(*after, name, text=key).note(change))
