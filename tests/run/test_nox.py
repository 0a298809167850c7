import re
import subprocess
import sys

import msgspec

from support.cli import REPOSITORY
from support.matrix import cell_id
from support.wheels import torch_wheel


def nox(project, *arguments):
    command = [sys.executable, "-m", "nox", *arguments]
    return subprocess.run(command, cwd=project.folder, capture_output=True, text=True)


def test_two_lines_give_one_session_a_cell(project, index):
    index.add(torch_wheel("2.5.1"), torch_wheel("2.6.0"))
    project.configure(torch=[">=2.5"])
    project.write("noxfile.py", "from torchproof.nox import add_sessions\nadd_sessions()\n")
    assert nox(project, "-s", "lock").returncode == 0
    index.requests.clear()
    listing = nox(project, "-l")
    assert listing.stderr == ""
    listed = re.findall(r"^[*-] (\S+)", listing.stdout, re.MULTILINE)
    assert listed == ["matrix", "lock", "report", cell_id("2.5.1"), cell_id("2.6.0")]
    assert index.requests == []
    assert nox(project, "-s", cell_id("2.6.0")).returncode == 0
    assert [cell["id"] for cell in project.runs[0]["cells"]] == [cell_id("2.6.0")]
    assert nox(project, "-s", "matrix", "--", "--", "python", "-c", "1/0").returncode == 1


def test_the_noxfile_declares_the_packages_dependencies():
    inline = re.findall(r'^#   "(.*)",$', (REPOSITORY / "noxfile.py").read_text(), re.MULTILINE)
    project = msgspec.toml.decode((REPOSITORY / "pyproject.toml").read_bytes())["project"]
    assert inline[1:] == project["dependencies"]
