"""Runs the command as a user does, in a process of its own."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "torchproof"]
PYTHON = "{}.{}".format(*sys.version_info)
REPOSITORY = Path(__file__).parents[2]


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def output(self):
        return self.stdout + self.stderr


def torchproof(*arguments, cwd=None, stdin=b"", code=None):
    """With `code`, asserts the exit code. A traceback of torchproof's own always fails."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], cwd=cwd, input=stdin, capture_output=True, timeout=900
    )
    ran = Ran(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert "bug in torchproof" not in ran.stderr, ran.stderr
    assert code is None or ran.code == code, ran.output
    return ran


def shared(*parts):
    """A path among other people's files, which lie beside the checkout and not in it."""
    path = REPOSITORY.parent.joinpath("shared", *parts)
    if not path.exists():
        pytest.skip("needs ../shared, which holds files that are not ours to publish")
    return path
