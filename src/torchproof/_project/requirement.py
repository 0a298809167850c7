"""One requirement as pip takes it: a name, an address or a folder."""

import os
import re
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from msgspec.structs import replace
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from torchproof._knowledge.companions import paired_packages
from torchproof._model.variant import VARIANT
from torchproof._project.document import Document, expanded
from torchproof._project.entries import IndexHint, Line, Role, Unlockable, Want

_ADDRESS = re.compile(
    r"(?:(?P<name>[A-Za-z0-9][\w.-]*)\s*(?:\[(?P<extras>[^\]]*)\])?\s*@\s*)?"
    r"(?P<address>(?:[a-z][a-z0-9+]+://|file:|git\+|git@|[.~/\\]|[A-Za-z]:[/\\]|\$\{"
    r"|[\w.-]+[/\\]|\S+\.(?:whl|zip|tar\.gz)(?=$|[\s;\[])).*?)"
    r"(?:\[(?P<late_extras>[\w\s,.-]*)\])?\s*(?:;\s*(?P<marker>.*['\"].*))?"
)
_REPOSITORY = re.compile(r"(?:git|hg|svn|bzr)[+:@]")
_CONDA_BUILD = re.compile(r"_\d{10,13}/(?:work|_h_env)|/(?:conda-bld|build_artifacts|croot)/")
# The index and its mirrors. Other projects copy its layout, but under a folder of their own name.
_PYTORCH_INDEX = re.compile(
    r"(?P<root>download(?:-r2)?\.pytorch\.org(?:/whl)?|/pytorch[-/]wheels"
    r"|(?://[^/]+|torch[\w-]*)/whl(?=/c[pu]|/torch_stable))"
    rf"(?:/nightly|/test|/lts/[\d.]+)?(?:/(?P<variant>{VARIANT}))?"
    r"(?:/torch(?:vision|audio)?|/torch_\w+\.html|/stable\.html)?/?$"
)
_REPAIRS = (
    (r"^([\w.\[\],-]+)\s*=\s*(?=\d)", r"\1=="),
    (r"=>", ">="),
    (r"=<", "<="),
    (r"([<>]=?\s*[\d.]*\d)(?:\.\*|\+[\w.]+)", r"\1"),  # pip took these until 24.1
    (r"(~=\s*[\d.]*\d)\+([\w.]+)", r"\1"),
    (r"(?<=[\d*])\s*(?=[<>]|!=)", ","),
    (r"\s*,\s*$", ""),
)


def add_requirement(
    document: Document,
    line: Line,
    text: str,
    *,
    role: Role | None = None,
    marker: str = "",
    editable: bool = False,
) -> None:
    text, role = text.strip(), role or document.role
    if found := _ADDRESS.fullmatch(text):
        extras = _extras(re.split(r"[\s,]+", found["extras"] or found["late_extras"] or ""))
        marker = both(marker, checked_marker(document, line, found["marker"] or ""))
        want = Want(line, canonicalize_name(found["name"] or ""), "", extras, marker, role=role)
        add_address(document, want, found["address"], editable=editable)
        return
    parsed = _parse(document, line, text)
    marker = both(marker, str(parsed.marker or ""))
    name, extras = canonicalize_name(parsed.name), _extras(list(parsed.extras))
    document.project.wants.append(
        Want(line, name, str(parsed.specifier), extras, marker, role=role)
    )


def add_address(
    document: Document, want: Want, address: str, *, editable: bool = False, subdirectory: str = ""
) -> None:
    # `want` may have no name yet.
    plain = unquote(address).replace("\\", "/").partition("#")[0].partition("?")[0].rstrip("/")
    if egg := re.search(r"[#&]egg=([\w.-]+)", address):
        want = replace(want, name=want.name or canonicalize_name(egg[1]))
    want, is_wheel = _with_wheel_facts(want, plain.rpartition("/")[2])
    remote = re.match(r"(?:https?|ftp)://", address)
    if _REPOSITORY.match(address):
        reason = "only git repositories can be pinned"
        _leave_out(document, want, address, reason, editable=editable, subdirectory=subdirectory)
    elif is_wheel and want.name in ("torch", *paired_packages()):
        document.project.wants.append(want)
        _add_index_of_wheel(document, want, address)
    elif remote and is_wheel:
        document.project.wants.append(replace(want, url=address, specifier=""))
    elif remote:
        _leave_out(document, want, address, "reading a source archive would run its code")
    elif want.name and _CONDA_BUILD.search(plain):
        _add_conda_build(document, want, plain)
    else:
        _add_local(document, want, address, plain, editable)


def add_index(document: Document, line: Line, url: str, *, links: bool, marker: str = "") -> None:
    expanded(url)  # learns its token, before any note can quote it
    if found := _PYTORCH_INDEX.search(url):
        root = url[: found.end("root")]
        hint = IndexHint(line, root, "pytorch", found["variant"] or "", marker)
    else:
        hint = IndexHint(line, url.rstrip("/"), "links" if links else "index", marker=marker)
    document.project.indexes.append(hint)


def git_address(repository: str, revision: str) -> str:
    # As pip writes it; empty where there is no repository.
    return repository and f"git+{repository.removeprefix('git+')}@{revision}".rstrip("@")


def is_pytorch_index(url: str) -> bool:
    return bool(_PYTORCH_INDEX.search(url))


def checked_marker(document: Document, line: Line, marker: str) -> str:
    try:
        return str(Marker(marker)) if marker.strip() else ""
    except InvalidMarker:
        remedy = 'Write it as in `sys_platform == "linux"`.'
        raise document.error(line, f"{marker!r} is not a marker", remedy) from None


def both(*markers: str) -> str:
    given = [marker for marker in markers if marker]
    return " and ".join(f"({marker})" if len(given) > 1 else marker for marker in given)


def _parse(document: Document, line: Line, text: str) -> Requirement:
    try:
        return Requirement(text)
    except InvalidRequirement as error:
        cause = str(error).partition("\n")[0]
    repaired, semicolon, marker = text.partition(";")
    for pattern, replacement in _REPAIRS:
        repaired = re.sub(pattern, replacement, repaired)
    try:
        parsed = Requirement(f"{repaired}{semicolon}{marker}".rstrip("; "))
    except InvalidRequirement:
        raise document.error(
            line,
            f"{line.text[:80]!r} is not a requirement: {cause}",
            "Write one requirement a line, as in `numpy>=1.24`, and start comments with #.",
        ) from None
    document.project.notes.append(line.note(f"read as {parsed}, since pip refuses that spelling"))
    return parsed


def _extras(names: list[str]) -> tuple[str, ...]:
    return tuple(sorted({canonicalize_name(name) for name in names if name}))


def _with_wheel_facts(want: Want, filename: str) -> tuple[Want, bool]:
    try:
        name, version, _, tags = parse_wheel_filename(filename)
    except InvalidWheelFilename:
        return want, False
    pythons = (re.fullmatch(r"cp(3\d+)m?", tag.abi) for tag in tags)
    built_for = next((f"3.{found[1][1:]}" for found in pythons if found), "")
    return replace(want, name=name, specifier=f"=={version}", python=built_for), True


def _add_index_of_wheel(document: Document, want: Want, address: str) -> None:
    if is_pytorch_index(folder := address.rpartition("/")[0]):
        add_index(document, want.line, folder, links=False, marker=want.marker)
    change = f"read as {want.requirement}, so that each OS gets its own wheel"
    document.project.notes.append(want.line.note(change))


def _add_conda_build(document: Document, want: Want, folder: str) -> None:
    """Adds a package that conda built. Its build folder is named after the moment of the build."""
    stamp = re.search(r"_(1\d{9})\d{0,3}/", f"{folder}/")
    if stamp and not want.specifier:
        day = datetime.fromtimestamp(int(stamp[1]), timezone.utc).date()
        want = replace(want, built=day.isoformat())
    line = replace(want.line, text=f"{want.name} @ file:...")
    document.project.wants.append(replace(want, line=line, exported=True))
    if not want.built:
        change = f"read as {want.requirement}, since the path is conda's build folder"
        document.project.notes.append(line.note(change))


def _add_local(document: Document, want: Want, address: str, plain: str, editable: bool) -> None:
    relative = re.sub(r"^(?:file:(?://)?)?(?:/?\$\{PROJECT_ROOT\}|\{root:uri\})?", "", plain)
    relative = f".{relative}" if "ROOT}" in plain or "{root" in plain else relative
    folder = document.path.parent / relative
    known = not want.marker and document.follow.package(folder, want.line, want.extras)
    how = {"editable": editable, "folder": Path(os.path.abspath(folder)), "is_read": known}
    if set(relative.split("/")) <= {".", ".."}:
        document.project.own.append(_unlockable(want, address, "", **how))
    else:
        _leave_out(document, want, address, "a local file has no hash to lock", **how)


def _leave_out(document: Document, want: Want, address: str, reason: str, **how: Any) -> None:
    if want.role == "require":
        document.project.unlockable.append(_unlockable(want, address, reason, **how))
    else:
        document.project.notes.append(
            want.line.note("dropped: only a requirement may name a source")
        )


def _unlockable(want: Want, address: str, reason: str, **how: Any) -> Unlockable:
    return Unlockable(want.line, address, reason, want.name, want.marker, want.extras, **how)
