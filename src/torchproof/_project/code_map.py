"""Knows a project's Python files: which modules are its own, and which files surely run."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Literal

from torchproof._knowledge.modules import project_of
from torchproof._model.spelling import name_of
from torchproof._project.source_code import SourceCode, Statement

Role = Literal["code", "test", "aside"]
# A program; what a program or a package's `__init__` imports; any other module of a package.
Reach = Literal["program", "imported", "library", "none"]

MODULE_SUFFIXES = (".py", ".pyx", ".so", ".pyd")

_TEST = re.compile(r"(^|/)((unit_?)?tests?/|(test_[^/]*|[^/]*_test|tests?|conftest)\.py$)")
# What the project's environment need not run: it is built apart, is someone else's, or is unused.
_ASIDE = re.compile(
    r"(^|/)((docs?|examples?|tutorials?|notebooks?|benchmarks?|build|dist|site-packages|node_modules"
    r"|_?vendor(ed)?|(third|3rd)[-_]?party|extern(als?)?|contrib|legacy|deprecated|archived?|old"
    r"|\.[^./][^/]*)/|(setup|noxfile|versioneer|hatch_build)\.py$)",
    re.IGNORECASE,
)
_PROGRAM = re.compile(r"train|train_net|main|__main__|app|cli")  # wherever it lies
_SHOWCASE = re.compile(r"(?i)(^|[/_-])(demos?|examples?)([/_.-]|$)")
_DECLARATIONS = ("pyproject.toml", "setup.py", "requirements.txt", "environment.yml")


def role_of(file: PurePosixPath) -> Role:
    return "aside" if _ASIDE.search(str(file)) else "test" if _TEST.search(str(file)) else "code"


class CodeMap:
    """Scripts edit `sys.path`, so any folder that is no package may be a root."""

    def __init__(
        self, files: Iterable[PurePosixPath], compiled: Iterable[str], required: Collection[str]
    ) -> None:
        files, self._required = list(files), required
        self._modules = {
            file.with_name(file.name.partition(".")[0] or "_")
            for file in files
            if file.suffix in MODULE_SUFFIXES
        }
        self._packages = {path.parent for path in self._modules if path.name == "__init__"}
        self._packages.discard(PurePosixPath())  # its scripts are run from within all the same
        self._names = {part for path in self._modules for part in path.parts}
        self._names |= {name for name in compiled if not project_of(name)}
        self._pairs = {pair for path in self._modules for pair in pairwise(path.parts)}
        self._outermost = {
            package.name: package
            for package in sorted(self._packages, key=lambda path: (-len(path.parts), path))
            if package.parent not in self._packages and not _TEST.search(f"{package}/")
        }
        declaring = {file.parent for file in files if file.name in _DECLARATIONS}
        self._other_projects = declaring - {PurePosixPath(), PurePosixPath("src")}

    def provides(self, statement: Statement, file: PurePosixPath) -> bool:
        top = statement.module.partition(".")[0]
        if statement.level:
            return True
        is_known = project_of(statement.module) or name_of(top) in self._required
        if top not in self._names or not is_known:
            return top in self._names
        # A well-known or required name needs more: `loggers/wandb.py` imports the real wandb.
        beside = [root / top for root in self._roots(file) if root / top != file.with_suffix("")]
        if top in self._outermost or any(path in self._modules for path in beside):
            return True
        taken = [statement.module] if "." in statement.module else statement.names
        return bool(taken) and all(tuple(name.split(".")[:2]) in self._pairs for name in taken)

    def reaches(self, read: Mapping[PurePosixPath, SourceCode]) -> dict[PurePosixPath, Reach]:
        """How surely each file runs. One that is left out may be dead."""
        ours = [
            file
            for file in read
            if role_of(file) == "code"
            and not _SHOWCASE.search(str(file))
            and self._other_projects.isdisjoint(file.parents)
        ]
        top = min((len(file.parts) for file in ours), default=0)
        reaches: dict[PurePosixPath, Reach] = {}
        for file in ours:
            in_package = file.parent in self._packages
            if in_package and file.stem == "__init__" and file.parent.parent not in self._packages:
                reaches[file] = "imported"
            elif _PROGRAM.fullmatch(file.stem) or (len(file.parts) == top and not in_package):
                reaches[file] = "program"
            elif in_package and not read[file].is_script:
                reaches[file] = "library"
        unread = [file for file, reach in reaches.items() if reach != "library"]
        while unread:
            file = unread.pop()
            for found in self._imported_by(file, read[file]):
                if found in read and reaches.get(found) != "imported":
                    reaches[found] = "imported"
                    unread.append(found)
        return reaches

    def _roots(self, file: PurePosixPath) -> list[PurePosixPath]:
        return [folder for folder in file.parents if folder not in self._packages]

    def _imported_by(self, file: PurePosixPath, code: SourceCode) -> Iterator[PurePosixPath]:
        """The files that importing this one may load, whatever happens."""
        for statement in code.statements:
            if statement.optional or statement.lazy or not self.provides(statement, file):
                continue
            if root := self._root_for(statement, file):
                for name in (statement.module, *statement.names):
                    parts = [part for part in name.split(".") if part]
                    for path in (root.joinpath(*parts[: n + 1]) for n in range(len(parts))):
                        yield from (path.with_suffix(".py"), path / "__init__.py")

    def _root_for(self, statement: Statement, file: PurePosixPath) -> PurePosixPath | None:
        if statement.level:
            return next(iter(list(file.parents)[statement.level - 1 :]), None)
        parts = statement.module.split(".")
        package = self._outermost.get(parts[0])
        for root in (*self._roots(file), *([package.parent] if package else [])):
            if {root.joinpath(*parts), root.joinpath(*parts, "__init__")} & self._modules:
                return root
        return PurePosixPath() if parts[0] in self._names else None
