"""Finds the third-party modules that a project's own code imports, by parsing it."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

import msgspec

from torchproof._knowledge.modules import is_standard, project_of
from torchproof._project.code_map import CodeMap, Reach, Role, role_of
from torchproof._project.source_code import SourceCode
from torchproof._system.files import MAX_TEXT_BYTES, relative

_EXTENSION = re.compile(rb"""Extension\(\s*(?:name\s*=\s*)?["'](\w+)""")


class Import(msgspec.Struct, frozen=True):
    """A third-party module, where one file imports it."""

    module: str  # dotted, as written
    file: str  # from the project's folder, with forward slashes
    line: int
    names: dict[str, int]  # taken or read unguarded, in full, such as "numpy.float", with the line
    optional: bool  # under a `try` or an `if`
    lazy: bool  # inside a function
    role: Role
    at_once: tuple[str, ...]  # of `names`, those that are needed as soon as the import has run
    reach: Reach

    @property
    def project(self) -> str | None:
        """The PyPI project that provides it, where the module is a well-known one."""
        return next(filter(None, map(project_of, [self.module, *self.names])), None)


class Imports(msgspec.Struct, frozen=True):
    found: tuple[Import, ...]
    unread: tuple[str, ...]  # files that this Python can't parse


def find_imports(folder: Path, paths: Iterable[Path], required: Collection[str] = ()) -> Imports:
    """What the Python files among `paths` import from outside themselves and Python."""
    files = {PurePosixPath(relative(path, folder)): path for path in paths}
    parsed = {name: _parse(path) for name, path in sorted(files.items()) if path.suffix == ".py"}
    read = {file: code for file, code in parsed.items() if code}
    scripts = (files[file].read_bytes() for file in read if file.name == "setup.py")
    compiled = (name.decode() for script in scripts for name in _EXTENSION.findall(script))
    own = CodeMap(files, compiled, required)
    reaches = own.reaches(read)
    patched = tuple(f"{name}." for code in read.values() for name in code.patched)
    found = [
        Import(
            each.module,
            str(file),
            each.line,
            {name: at for name, at in each.names.items() if not f"{name}.".startswith(patched)},
            each.optional or f"{each.module}.".startswith(patched),
            each.lazy,
            role_of(file),
            tuple(sorted(each.at_once)),
            reaches.get(file, "none"),
        )
        for file, code in read.items()
        for each in code.statements
        if not is_standard(each.module) and not own.provides(each, file)
    ]
    return Imports(tuple(found), tuple(str(file) for file in parsed if file not in read))


def _parse(path: Path) -> SourceCode | None:
    try:
        if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return SourceCode(ast.parse(path.read_bytes()))  # Python's own rule decodes it
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
