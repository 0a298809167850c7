"""Finds the third-party modules that a project's own code imports, by parsing it."""

import ast
import re
import warnings
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec

from torchproof._knowledge.modules import is_standard, project_of
from torchproof._project.source_code import SourceCode, Statement
from torchproof._system.files import MAX_TEXT_BYTES, relative

Role = Literal["code", "test", "aside"]

_TEST = re.compile(r"(^|/)((unit_?)?tests?/|(test_[^/]*|[^/]*_test|tests?|conftest)\.py$)")
# What the project's environment need not run: it is built apart, is someone else's, or is unused.
_ASIDE = re.compile(
    r"(^|/)((docs?|examples?|tutorials?|notebooks?|benchmarks?|build|dist|site-packages|node_modules"
    r"|_?vendor(ed)?|(third|3rd)[-_]?party|extern(als?)?|contrib|legacy|deprecated|archived?|old"
    r"|\.[^./][^/]*)/|(setup|noxfile|versioneer|hatch_build)\.py$)",
    re.IGNORECASE,
)
_MODULES = (".py", ".pyx", ".so", ".pyd")


class Import(msgspec.Struct, frozen=True):
    """A third-party module, where one file imports it."""

    module: str  # dotted, as written
    file: str  # from the project's folder, with forward slashes
    line: int
    names: dict[str, int]  # taken or read unguarded, in full, such as "numpy.float", with the line
    optional: bool  # under a `try` or an `if`
    lazy: bool  # inside a function
    role: Role

    @property
    def project(self) -> str | None:
        """The PyPI project that provides it, where the module is a well-known one."""
        return next(filter(None, map(project_of, [self.module, *self.names])), None)


class Imports(msgspec.Struct, frozen=True):
    found: tuple[Import, ...]
    unread: tuple[str, ...]  # files that this Python can't parse


def find_imports(folder: Path, paths: Iterable[Path]) -> Imports:
    """What the Python files among `paths` import from outside themselves and Python."""
    files = {PurePosixPath(relative(p, folder)): p for p in paths if p.suffix in _MODULES}
    read = {name: _parse(path) for name, path in sorted(files.items()) if path.suffix == ".py"}
    patched = tuple(f"{name}." for code in read.values() if code for name in code.patched)
    layout = _Layout(files)
    found = [
        Import(
            statement.module,
            str(file),
            statement.line,
            {
                name: at
                for name, at in statement.names.items()
                if not f"{name}.".startswith(patched)
            },
            statement.optional or f"{statement.module}.".startswith(patched),
            statement.lazy,
            _role(file),
        )
        for file, code in read.items()
        for statement in (code.statements if code else ())
        if not is_standard(statement.module) and not layout.provides(statement, file)
    ]
    return Imports(tuple(found), tuple(str(file) for file, code in read.items() if not code))


def _parse(path: Path) -> SourceCode | None:
    try:
        if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return SourceCode(ast.parse(path.read_bytes()))  # Python's own rule decodes it
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _role(file: PurePosixPath) -> Role:
    return "aside" if _ASIDE.search(str(file)) else "test" if _TEST.search(str(file)) else "code"


class _Layout:
    """Tells the project's own modules. Scripts edit `sys.path`, so any folder may be a root."""

    def __init__(self, files: Iterable[PurePosixPath]) -> None:
        self._modules = {file.with_name(file.name.partition(".")[0] or "_") for file in files}
        self._packages = {path.parent for path in self._modules if path.name == "__init__"}
        self._names = {part for path in self._modules for part in path.parts}
        self._pairs = {pair for path in self._modules for pair in pairwise(path.parts)}
        self._outermost = {
            package.name
            for package in self._packages
            if package.parent not in self._packages and not _TEST.search(f"{package}/")
        }

    def provides(self, statement: Statement, file: PurePosixPath) -> bool:
        top = statement.module.partition(".")[0]
        if top not in self._names or not project_of(statement.module):
            return top in self._names
        # A well-known name needs more: `loggers/wandb.py` imports the real wandb.
        roots = [folder for folder in file.parents if folder not in self._packages]
        beside = [root / top for root in roots if root / top != file.with_suffix("")]
        if top in self._outermost or any(path in self._modules for path in beside):
            return True
        taken = [statement.module] if "." in statement.module else statement.names
        return bool(taken) and all(tuple(name.split(".")[:2]) in self._pairs for name in taken)
