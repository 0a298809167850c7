"""Turns `[matrix]`, `[[cell]]` and `[[exclude]]` into requests and exclusions."""

import itertools
import math
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from torchproof._config.section import Section
from torchproof._errors import InputError
from torchproof._model import spelling
from torchproof._model.config import Exclusion, OwnProject, Request
from torchproof._model.platform import host_platform
from torchproof._model.variant import names_probed_variant
from torchproof._system.trees import PACKAGE_FILES, is_package

MAX_REQUESTS = 50_000

AXES: dict[str, Callable[[str], Any]] = {
    "os": spelling.parse_platform,
    "python": spelling.parse_python,
    "torch": spelling.parse_torch,
    "cuda": spelling.parse_cuda,
    "source": spelling.parse_source,
}
MATRIX_KEYS = (*AXES, "requirements", "from", "project", "probes")


def read_requests(root: Section, folder: Path, elsewhere: dict[str, str]) -> tuple[Request, ...]:
    matrix, cells = root.table("matrix"), root.tables("cell")
    for table in (matrix, *cells):
        table.allow(MATRIX_KEYS, elsewhere)
    if not cells and not any(key in matrix for key in ("torch", "from", "project")):
        remedy = (
            'Add torch = ["latest"] under [matrix], or name your own `project`, or files `from` it.'
        )
        raise matrix.error("torch", "the config asks for no cells", remedy)
    # Beside [[cell]] tables, a [matrix] that names no torch only holds their defaults.
    tables = [matrix, *cells] if "torch" in matrix or not cells else cells
    requests: list[Request] = []
    for table in tables:
        requests += _expand(table, matrix, folder, MAX_REQUESTS - len(requests))
    return tuple(dict.fromkeys(requests))


def read_exclusions(root: Section, elsewhere: dict[str, str]) -> tuple[Exclusion, ...]:
    exclusions = []
    for table in root.tables("exclude"):
        table.allow(AXES, elsewhere)
        exclusion = Exclusion(
            table.many("python", _range) or (),
            table.many("torch", _range) or (),
            tuple(v for v in table.many("cuda", spelling.parse_cuda) or () if v != "all"),
            table.many("os", spelling.parse_platform) or (),
            table.many("source", spelling.parse_source) or (),
        )
        if exclusion == Exclusion():
            raise root.error("exclude", "one entry would drop every cell", "Give it a key.")
        exclusions.append(exclusion)
    return tuple(exclusions)


def _expand(table: Section, matrix: Section, folder: Path, room: int) -> list[Request]:
    def values(key: str, parse: Callable[[str], Any]) -> tuple[Any, ...] | None:
        return (table if key in table else matrix).many(key, parse)

    def existing_file(text: str) -> Path:
        if not (folder / text).is_file():
            remedy = "Paths are relative to the config."
            raise InputError(f'there is no file "{text}"', remedy=remedy)
        return folder / text

    axes = []
    for key, parse in AXES.items():
        chosen = values(key, parse)
        if chosen == ():
            remedy = "List at least one value, or leave the key out."
            raise (table if key in table else matrix).error(key, "the plan has no cells", remedy)
        axes.append(chosen or (None,))
    if math.prod(map(len, axes)) > room:
        cause = f"the config asks for more than the limit of {MAX_REQUESTS} combinations"
        raise table.error("torch", cause, "Split it into several configs.")
    requirements = values("requirements", _requirement) or ()
    from_files = values("from", existing_file) or ()
    probes = values("probes", str)
    project = (table if "project" in table else matrix).one("project", partial(_project, folder))
    requests = [
        Request(
            platform or host_platform(),
            python=python,
            torch=torch,
            cuda=cuda,
            source=source,
            requirements=requirements,
            from_files=from_files,
            probes=probes,
            project=project,
        )
        for platform, python, torch, cuda, source in itertools.product(*axes)
    ]
    return [_with_local_tag_as_variant(request, table) for request in requests]


def _with_local_tag_as_variant(request: Request, table: Section) -> Request:
    torch, _, tag = (request.torch or "").partition("+")
    if not tag:
        return request
    if not names_probed_variant(tag):
        raise table.error("torch", f'"+{tag}" is no CPU or CUDA build', "Remove it, or use +cu118.")
    return replace(request, torch=torch, cuda=tag, source=request.source or "pytorch")


def _requirement(text: str) -> str:
    requirement = spelling.parse_requirement(text)
    parsed = Requirement(requirement)
    if canonicalize_name(parsed.name) == "torch" and (parsed.specifier or parsed.url):
        remedy = 'Put its version under the `torch` key, as torch = ["2.1.2"].'
        raise InputError("torch is not listed among the requirements", remedy=remedy)
    return requirement


def _project(base: Path, text: str) -> OwnProject:
    found = re.fullmatch(r"([^\[\]]+?)\s*(?:\[([\w\s,.-]*)\])?", text)
    if not found:
        remedy = 'Write it as ".", or with its extras as ".[test]".'
        raise InputError(f'"{text}" is no folder with extras', remedy=remedy)
    folder = Path(os.path.normpath(base / found[1].replace("\\", "/")))
    if not os.path.isdir(folder):
        remedy = 'Give its path from the config; "." is the config\'s own folder.'
        raise InputError(f'there is no folder "{found[1]}"', remedy=remedy)
    if not is_package(folder):
        cause = f'"{found[1]}" has no {" or ".join(PACKAGE_FILES)}, so it can\'t be installed'
        raise InputError(cause, remedy='Name its dependency file instead: from = ["FILE"].')
    extras = map(canonicalize_name, re.findall(r"[\w.-]+", found[2] or ""))
    return OwnProject(folder, tuple(sorted(set(extras))))


def _range(text: str) -> str:
    if re.fullmatch(r"\d+(\.\d+){0,2}(\.\*)?", text):
        return f"=={text.removesuffix('.*')}.*"
    return spelling.parse_range(text, 'Write a version ("3.8") or a range ("<2").')
