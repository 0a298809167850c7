"""Projects that the real uv and Poetry lock, and the edit that a person makes after an audit."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomlkit
from uv import find_uv_bin

from support.cli import torchproof
from torchproof._model.config import PYTORCH_INDEX

FILES = {"uv": "uv.lock", "pylock": "pylock.toml", "poetry": "poetry.lock"}


@dataclass
class Locked:
    folder: Path
    tool: str
    pytorch_url: str  # stands in for the PyTorch index
    pypi_url: str = ""

    @property
    def path(self):
        return self.folder / FILES[self.tool]

    def start(self, dependencies, more="", python=">=3.10,<3.12"):
        content = {"name": "demo", "version": "1", "requires-python": python}
        project = tomlkit.dumps({"project": {**content, "dependencies": dependencies}})
        return self.write(project + more.replace("PYTORCH", self.pytorch_url))

    def write(self, text):
        project = tomlkit.parse(text).unwrap()
        if self.tool == "poetry":
            settings = project.setdefault("tool", {}).setdefault("poetry", {})
            settings["package-mode"] = False
            if self.pypi_url:  # Poetry knows the public index alone by the name PyPI
                settings["source"] = [s for s in settings.get("source", []) if s["name"] != "own"]
                settings["source"].insert(0, {"name": "own", "url": self.pypi_url})
        self.folder.mkdir(exist_ok=True)
        text = tomlkit.dumps(project).replace('"PyPI"', '"own"' if self.pypi_url else '"PyPI"')
        (self.folder / "pyproject.toml").write_text(text)
        self._lock()
        return self

    def audit(self, *flags, code=None):
        return torchproof("audit", self.path, *flags, "--json", code=code).json

    def apply(self, findings):
        """Puts each finding's lines in place of the entries for the same packages."""
        project = tomlkit.parse((self.folder / "pyproject.toml").read_text()).unwrap()
        for found in findings:
            lines = found["lines"].replace(PYTORCH_INDEX, self.pytorch_url)
            _merge(project, tomlkit.parse(lines).unwrap())
        return self.write(tomlkit.dumps(project))

    def _lock(self):
        uv, cache = find_uv_bin(), str(self.folder / "cache")
        variables = {"UV_CACHE_DIR": cache, "POETRY_CACHE_DIR": cache, "UV_PYTHON": sys.executable}
        variables |= {"POETRY_VIRTUALENVS_CREATE": "false", "POETRY_KEYRING_ENABLED": "false"}
        variables |= {"UV_DEFAULT_INDEX": self.pypi_url} if self.pypi_url else {}
        commands = {
            "uv": [uv, "lock"],
            "pylock": [uv, "export", "--format", "pylock.toml", "--output-file", "pylock.toml"],
            "poetry": [shutil.which("poetry"), "lock"],
        }
        if not commands[self.tool][0]:
            pytest.skip("needs Poetry on PATH")
        environment = {k: v for k, v in os.environ.items() if k != "UV_NO_CONFIG"} | variables
        done = subprocess.run(
            commands[self.tool], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr + (self.folder / "pyproject.toml").read_text()


def _merge(table, lines, path=""):
    for key, new in lines.items():
        if isinstance(new, dict) and not path.endswith(("sources", "poetry.dependencies")):
            _merge(table.setdefault(key, {}), new, f"{path}.{key}")
        elif (
            isinstance(new, list)
            and not path.endswith(("sources", "poetry.dependencies"))
            and key != "conflicts"
        ):
            replaced = set(map(_subject, new))
            table[key] = [old for old in table.get(key, []) if _subject(old) not in replaced] + new
        else:
            table[key] = new


def _subject(entry):
    """A requirement's package, or an index's name."""
    if isinstance(entry, dict):
        return entry["name"]
    return re.match(r"[\w.-]+", entry)[0]
