import contextlib
import os
import subprocess
import sys

import pytest

from support.cli import COMMAND
from support.wheels import torch_wheel
from torchproof._store.watching import Downloads
from torchproof._system.progress import Bar


def test_the_estimate_stays_between_what_uv_has_said():
    downloads = Downloads(bar := Bar("", None))
    downloads.hear(b"Downloading torch (100.0KiB)\nDownloading num")
    downloads.hear(b"py (1.0KiB)\n Downloaded numpy\n")
    assert (bar.done, bar.total) == (1024, 101 * 1024)
    for unpacked, done in ((2048, 2048), (0, 2048), (10**9, 100 * 1024)):
        downloads.estimate(unpacked)
        assert bar.done == done


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar(project, index):
    index.add(torch_wheel("2.5.1", files={"torch/data": os.urandom(2**21)}))
    project.configure()
    screen, terminal = os.openpty()
    options = {"cwd": project.folder, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(
        [*COMMAND, "run"], stderr=terminal, stdout=subprocess.DEVNULL, **options
    ) as child:
        os.close(terminal)
        drawn = b""
        with (
            open(screen, "rb", buffering=0) as reader,
            contextlib.suppress(OSError),
        ):  # as Linux ends it
            while chunk := reader.read(4096):
                drawn += chunk
    assert child.returncode == 0
    assert b"downloading" in drawn
    assert b"100%" in drawn
