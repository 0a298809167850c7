"""A scratch folder with its own caches, in which the contenders are timed."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torchproof._model.config import Mirrors
from torchproof._probing.selection import select_probes
from torchproof._probing.standalone.built_in import EXCHANGE
from torchproof._store.pythons import find_interpreter
from torchproof._system import disk, process

Cells = Sequence[tuple[str, str]]  # Python and torch

# By hand there would be no exchange between cells, so neither side runs it.
PROBES = [probe for probe in select_probes(None, Path()) if probe.name != EXCHANGE]


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    ratio: str


def faster(work: str, ours: float, theirs: float, rival: str, *, stopped: bool = False) -> Row:
    over = "over " if stopped else ""
    their_time = f"{rival}: {over}{theirs:.1f} s"
    return Row(work, f"{ours:.1f} s", their_time, f"{over}{theirs / ours:.2f}x as fast")


class Rig:
    def __init__(self, folder: Path, cells: Cells, *, probes: bool = True) -> None:
        self.folder = folder
        self._probes = PROBES if probes else PROBES[:1]
        self._cells = {
            f"py{python}-{torch}": [str(find_interpreter(python, Mirrors())), torch]
            for python, torch in cells
        }
        folder.mkdir()
        names = json.dumps([probe.name for probe in self._probes])
        tables = (f'[[cell]]\npython = "{python}"\ntorch = "{torch}"' for python, torch in cells)
        config = "\n".join([f'[matrix]\nrequirements = ["numpy"]\nprobes = {names}', *tables])
        (folder / "torchproof.toml").write_text(config)

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        disk.remove_tree(self.folder)

    def torchproof(self, *arguments: str, offline: bool = False) -> float:
        # An index that isn't there: if the network were needed, the command would fail.
        nowhere = {"UV_DEFAULT_INDEX": (self.folder / "nowhere").as_uri()} if offline else {}
        return self.timed([sys.executable, "-m", "torchproof", *arguments], nowhere).seconds

    def nox(self, installer: str, *flags: str) -> float:
        noxfile = shutil.copy(Path(__file__).with_name("by_hand.py"), self.folder / "noxfile.py")
        sessions = [f"{installer}-{name}" for name in self._cells]
        scripts = [probe.argv[1] for probe in self._probes]
        variables = {"BENCH_CELLS": json.dumps(self._cells), "BENCH_PROBES": json.dumps(scripts)}
        command = [sys.executable, "-m", "nox", "-f", noxfile, *flags, "-s", *sessions]
        return self.timed(command, variables | {"BENCH_FOLDER": str(self.folder)}).seconds

    def timed(
        self,
        command: Sequence[str | Path],
        variables: dict[str, str] | None = None,
        timeout: float | None = None,
    ) -> process.Finished:
        env = {name: value for name, value in os.environ.items() if "BYTECODE" not in name}
        env |= {f"{tool}_CACHE_DIR": str(self.folder / tool) for tool in ("PIP", "UV", "PIP_TOOLS")}
        env |= {"TORCHPROOF_CACHE": str(self.folder / "cache"), "PIP_CONSTRAINT": os.devnull}
        if hasattr(os, "sync"):
            os.sync()  # so that no contender pays for another's writes
        done = process.run(
            command,
            env=env | (variables or {}),
            cwd=self.folder,
            timeout=timeout,
            merge_stderr=True,
        )
        if not done.ok and not done.timed_out:
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout[-4000:]}")
        print(f"{done.seconds:7.1f} s  {' '.join(map(str, command[2:]))}", file=sys.stderr)
        return done
