"""Small projects to lock and run against the local index."""

import json
import textwrap

from support.cli import PYTHON, torchproof
from torchproof._model.platform import host_platform

HERE = str(host_platform())
PASSES = "import torch\n"


def cell_id(torch, variant="cpu", platform=HERE, python=PYTHON, source="pypi"):
    return f"py{python}-torch{torch}-{variant}-{platform}-{source}"


class Project:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.write("check.py", PASSES)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def configure(self, top="", below="", *, file="torchproof.toml", **matrix):
        matrix = {"python": [PYTHON], "torch": ["latest"], "probes": ["check.py"], **matrix}
        keys = "\n".join(f"{k} = {json.dumps(v)}" for k, v in matrix.items() if v is not None)
        return self.write(file, f"{top}\n[matrix]\n{keys}\n{below}\n")

    def __call__(self, *arguments, code=0):
        return torchproof(*arguments, cwd=self.folder, code=code)

    def planned(self):
        return [cell["id"] for cell in self("plan", "--json").json["cells"]]

    def locked(self, *flags, code=0):
        """The packages of the only cell."""
        (cell,) = self("lock", "--json", *flags, code=code).json["cells"]
        return cell["packages"]

    @property
    def locks(self):
        return {path.stem: path.read_text() for path in (self.folder / "envs").glob("*.txt")}

    @property
    def runs(self):
        paths = (self.folder / "reports" / "runs").glob("*.json")
        return sorted((json.loads(p.read_bytes()) for p in paths), key=lambda run: run["started"])

    @property
    def everything_written(self):
        folders = (self.folder / name for name in ("envs", "reports"))
        files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
        return "\n".join(path.read_text(errors="replace") for path in files)
