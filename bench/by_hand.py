"""The noxfile that a user would write: lock, install and probe each cell, with pip or with uv."""

import json
import os
from pathlib import Path

import nox

# Cells by name: their interpreter and torch.
CELLS: dict[str, list[str]] = json.loads(os.environ["BENCH_CELLS"])
PROBES: list[str] = json.loads(os.environ["BENCH_PROBES"])
FOLDER = Path(os.environ["BENCH_FOLDER"])


def add(name: str, interpreter: str, torch: str) -> None:
    wanted, lock = FOLDER / f"{name}.in", FOLDER / f"{name}.txt"
    old_torch = tuple(map(int, torch.split(".")[:2])) < (2, 3)
    wanted.write_text(f"torch=={torch}\nnumpy{'<2' if old_torch else ''}\n")

    @nox.session(name=f"pip-{name}", python=interpreter, venv_backend="venv")
    def with_pip(session: nox.Session) -> None:
        session.install("pip-tools")
        if not lock.exists():  # with hashes it would download every platform's wheels
            session.run("pip-compile", "--quiet", "-o", lock, wanted)
        session.install("-r", str(lock))
        probe(session)

    @nox.session(name=f"uv-{name}", python=interpreter, venv_backend="uv")
    def with_uv(session: nox.Session) -> None:
        if not lock.exists():
            arguments = ("pip", "compile", "--quiet", "--generate-hashes", "-o", lock, wanted)
            session.run("uv", *arguments, external=True)
        session.install("-r", str(lock))
        probe(session)


def probe(session: nox.Session) -> None:
    for script in PROBES:
        session.run("python", script, silent=True)


for cell_name, (python, version) in CELLS.items():
    add(cell_name, python, version)
