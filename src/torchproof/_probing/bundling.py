"""Writes the probe kit: the probes and the standalone code that runs them, as one Python file."""

import ast
import stat
from collections.abc import Sequence
from pathlib import Path

from torchproof import __version__
from torchproof._probing.selection import probes_folder, select_probes
from torchproof._probing.standalone.built_in import BUILT_IN
from torchproof._system.files import refuse_foreign, write_atomic

KIT_HEADER = '#!/usr/bin/env python3\n"""The torchproof probe kit.'

_PACKAGE = Path(__file__).parents[1]
_WHOLE = (
    *("__init__.py", "_model/variant.py"),
    *("_system/programs.py", "_system/redact.py", "_system/surroundings.py"),
)
# This module needs msgspec, but the kit takes only definitions that don't.
_EXCERPTS = {"_model/result.py": ("FAILURES", "RUN_FORMAT", "verdict_of", "evidence_of")}
_EMPTY_PACKAGES = ("_model", "_probing", "_system")
_TEMPLATE = '''\
{header}

Probes the torch of an existing interpreter, and writes a run. It needs only Python 3.6 or newer,
installs nothing and uses no network. Run it with --help. Written by torchproof {version}.
"""

import sys
import tempfile
from pathlib import Path


def main():
    with tempfile.TemporaryDirectory(prefix="torchproof-kit-") as folder:
        package = Path(folder, "torchproof")
        for name, lines in FILES.items():
            (package / name).parent.mkdir(parents=True, exist_ok=True)
            (package / name).write_bytes("\\n".join(lines).encode())
        sys.path.insert(0, folder)
        from torchproof._probing.standalone import kit
        from torchproof._system.surroundings import run_command

        return run_command(lambda: kit.main(package / "_probes", SCRIPTS))


SCRIPTS = {scripts!r}

FILES = {{
{files}}}

if __name__ == "__main__":
    sys.exit(main())
'''


def write_kit(path: Path) -> None:
    refuse_foreign(path, KIT_HEADER, "It is not a probe kit. Name another file with --output.")
    write_atomic(path, kit_source())
    path.chmod(path.stat().st_mode | stat.S_IXUSR)


def kit_source() -> str:
    scripts = {
        probe.name: (Path(probe.argv[1]).name, probe.version)
        for probe in select_probes(list(BUILT_IN), Path())
    }
    # A line for a line, so that whoever has to approve the file can read it.
    files = "".join(
        f"    {name!r}: [\n"
        + "".join(f"        {line!a},\n" for line in source.split("\n"))
        + "    ],\n"
        for name, source in _files().items()
    )
    return _TEMPLATE.format(header=KIT_HEADER, version=__version__, scripts=scripts, files=files)


def _files() -> dict[str, str]:
    standalone = sorted(Path(__file__).with_name("standalone").glob("*.py"))
    whole = [*(_PACKAGE / name for name in _WHOLE), *standalone]
    modules = {path.relative_to(_PACKAGE).as_posix(): path.read_text("utf-8") for path in whole}
    for name, definitions in _EXCERPTS.items():
        modules[name] = _excerpt((_PACKAGE / name).read_text("utf-8"), definitions)
    files = {name: _quote_annotations(source) for name, source in modules.items()}
    files |= {f"{name}/__init__.py": "" for name in _EMPTY_PACKAGES}
    folder = probes_folder()
    for path in sorted(folder.rglob("*.py")):
        files[f"_probes/{path.relative_to(folder).as_posix()}"] = path.read_text("utf-8")
    return files


def _excerpt(source: str, names: Sequence[str]) -> str:
    definitions = {}
    for node in ast.parse(source).body:
        match node:
            case (
                ast.FunctionDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ):
                definitions[name] = ast.get_source_segment(source, node)
    return "\n\n".join(f"{definitions[name]}\n" for name in names)


def _quote_annotations(source: str) -> str:
    # Python 3.6 evaluates annotations, and knows neither `list[int]` nor `int | None`.
    fields = ("annotation", "returns")
    found = [getattr(node, name, None) for node in ast.walk(ast.parse(source)) for name in fields]
    annotations = [node for node in found if node and not isinstance(node, ast.Constant)]
    lines = source.encode().split(b"\n")  # ast counts columns in bytes
    for node in sorted(annotations, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        before = lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :]
        lines[node.lineno - 1 : node.end_lineno] = [
            before + repr(ast.unparse(node)).encode() + after
        ]
    return b"\n".join(lines).decode()
