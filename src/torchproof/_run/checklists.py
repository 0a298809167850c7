"""Draws up what the `packages` probe checks in a cell: what was asked for, and what is imported."""

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import get_args

from msgspec.structs import astuple, replace
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchproof import __version__
from torchproof._knowledge.companions import paired_packages
from torchproof._knowledge.names import pypi_names, versions_in
from torchproof._model.config import CI_FOLDER, Config, Request
from torchproof._model.lock import Lock
from torchproof._model.spelling import name_of
from torchproof._model.wheels import Target
from torchproof._probing.checklist import Checklist, Use, Weight
from torchproof._project.code_map import role_of
from torchproof._project.drafting import draft_for
from torchproof._project.imports import Import, find_imports
from torchproof._project.ranges import exact_version, from_conda
from torchproof._project.reading import read_package, read_project
from torchproof._resolve.verify import applicable
from torchproof._system.files import MAX_TEXT_BYTES, cache_dir, decode_text, relative
from torchproof._system.memo import remembered
from torchproof._system.trees import PACKAGE_FILES, own_files, state_of

_FOLDERS_OF_FILES = ("requirements", "reqs", "env", "envs", "environments", "conda")
_DECLARING = re.compile(r"pyproject\.toml|setup\.(py|cfg)|[^/]*require[^/]*(/[^/]*)?\.(txt|in)")


class Checklists:
    """For the cells of one config, whose code is read once."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._of_code = functools.cache(self._read_code)

    def of(self, lock: Lock, request: Request) -> Checklist:
        wanted, locked = declared(lock, request), versions_in(lock)
        names = {"torch", *_required(lock, request), *_named_in_the_lock(lock)}
        pinned = (name for name, specifier in wanted.items() if exact_version(str(specifier)))
        return replace(
            self._of_code(self._folder(request), tuple(sorted(wanted))),
            packages=tuple(sorted(names & locked.keys())),
            fixed=tuple(sorted({"torch", *paired_packages(), *pinned} & locked.keys())),
        )

    def _folder(self, request: Request) -> Path:
        if request.project:
            return request.project.folder
        folder = request.from_files[0].parent if request.from_files else self._config.folder
        is_apart = bool(request.from_files) and folder.name in _FOLDERS_OF_FILES
        return folder.parent if is_apart else folder

    def _read_code(self, folder: Path, required: tuple[str, ...]) -> Checklist:
        ours = (self._config.envs, self._config.reports, cache_dir(), CI_FOLDER.absolute())
        paths = own_files(folder, ours)
        code = state_of(folder, (path for path in paths if path.suffix == ".py"))
        mentioned = _mentioned(folder, paths)
        key = ascii([__version__, code, *map(str, paths), *sorted(mentioned), required])

        def read() -> Checklist:
            found, unread = astuple(find_imports(folder, paths, required))
            own = (file for file in unread if role_of(PurePosixPath(file)) == "code")
            return Checklist(uses=uses_of(found, mentioned), unread=tuple(own))

        return remembered("uses", key, Checklist, read)


def declared(lock: Lock, request: Request) -> dict[str, SpecifierSet]:
    """The versions that the user allows. A pin that had to be loosened binds no more."""
    allowed, locked = defaultdict[str, SpecifierSet](SpecifierSet), versions_in(lock)
    for name, specifier, _ in _wants(lock, request):
        if name in locked and SpecifierSet(specifier).contains(locked[name], prereleases=True):
            allowed[name] &= specifier
    return dict(allowed)


def _required(lock: Lock, request: Request) -> Iterator[str]:
    return (name for name, _, is_required in _wants(lock, request) if is_required)


def _named_in_the_lock(lock: Lock) -> Iterator[str]:
    """Only it knows what a build backend asked for, and what a folder or repository is called."""
    sources = {source.name for source in lock.sources}
    for via in lock.via:
        by_project = PurePosixPath(via.by).name in PACKAGE_FILES
        if by_project or (via.package in sources and via.by not in lock.packages):
            yield pypi_names(via.package)[0] if lock.conda_pins else via.package


def _wants(lock: Lock, request: Request) -> Iterator[tuple[str, str, bool]]:
    """Each package's name on PyPI, its specifier, and whether it is more than a constraint."""
    target = Target(lock.cell.python, lock.cell.platform)
    for requirement in applicable(request.requirements, target):
        yield name_of(requirement.name), str(requirement.specifier), True
    projects = [read_project(request.from_files)] if request.from_files else []
    projects += [read_package(own.folder, own.extras)[0] for own in filter(None, [request.project])]
    for project in projects:
        for want in draft_for(project, target, conda_cell=bool(lock.conda_pins)).wants:
            if want.by_conda:
                yield pypi_names(want.name)[0], from_conda(want.specifier) or "", True
            else:
                yield want.name, want.specifier, want.role == "require"


def _mentioned(folder: Path, paths: Sequence[Path]) -> set[str]:
    """Every name in the project's dependency files, also in extras and comments."""
    files = (p for p in paths if _DECLARING.fullmatch(relative(p, folder)) and p.is_file())
    texts = (decode_text(path.read_bytes()[:MAX_TEXT_BYTES]) for path in files)
    return {canonicalize_name(word) for text in texts for word in re.findall(r"\w[\w.-]*", text)}


def uses_of(imports: Sequence[Import], mentioned: Collection[str] = ()) -> tuple[Use, ...]:
    """Each module and name once, where it weighs the most.

    What is `mentioned` and not in the lock was left out on purpose, as an extra is.
    """
    counted = [each for each in imports if not each.optional and _is_in_use(each)]
    programs, users = set[str](), defaultdict[str, set[str]](set)
    for each in counted:
        if each.reach == "program":
            programs.add(each.file)
            users[each.module.partition(".")[0]] |= set() if each.lazy else {each.file}

    def weighed(each: Import) -> Iterator[Use]:
        top = each.module.partition(".")[0]
        # One program among several may be for a service that the project never meant to declare.
        is_apart = each.reach == "program" and not each.project and users[top] != programs
        may_lack = is_apart or (each.project or canonicalize_name(top)) in mentioned
        later: Weight = "stray" if each.reach == "none" else "used"
        first = later
        if each.reach in ("program", "imported") and not each.lazy:
            first = "if-installed" if may_lack else "needed"
        yield Use(each.module, "", first, f"{each.file}:{each.line}")
        for name, line in each.names.items():
            weight = first if name in each.at_once else later
            yield Use(each.module, name, weight, f"{each.file}:{line}")

    best: dict[tuple[str, str], Use] = {}
    uses = (use for each in counted for use in weighed(each))
    for use in sorted(uses, key=lambda use: get_args(Weight).index(use.weight)):
        best.setdefault((use.module, use.name), use)
    return tuple(best[key] for key in sorted(best))


def _is_in_use(each: Import) -> bool:
    return each.role != "aside" or each.reach != "none"
