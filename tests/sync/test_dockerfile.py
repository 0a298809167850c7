"""No Docker engine runs here, so a Dockerfile's steps are replayed in a folder."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from support.cli import PYTHON
from support.packages import archive, commit, package, write_files
from support.wheels import torch_wheel, wheel
from torchproof._model.platform import LINUX, host_platform

pytestmark = pytest.mark.skipif(host_platform() != LINUX, reason="the replay needs Linux")


def replay(dockerfile, context, root):
    """Does each step, with `root` for `/` and this Python for the image's. Gives the last PATH.

    apt is left out. A later stage starts empty, and has only what it copies.
    """
    stages, path = {}, None
    for line in dockerfile.replace("\\\n", " ").replace("/opt/", f"{root}/opt/").splitlines():
        step, _, rest = line.replace(" /app", f" {root}/app").partition(" ")
        if step == "FROM":
            if root.exists():
                stages["build"] = root.rename(root.with_name("build"))
            path = f"{os.path.dirname(os.path.realpath(sys.executable))}:{os.environ['PATH']}"
            (folder := root / "app").mkdir(parents=True)
        elif step == "ENV" and rest.startswith("PATH="):
            path = shlex.split(rest)[0].removeprefix("PATH=").replace("$PATH", path)
        elif step == "COPY":
            *flags, source, target = json.loads(rest) if rest[0] == "[" else rest.split()
            source = stages["build"] / os.path.relpath(source, root) if flags else context / source
            (folder / target).mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, folder / target, symlinks=True, dirs_exist_ok=True)
            else:
                shutil.copy(source, folder / target)
        elif step == "RUN" and "apt-get" not in rest:
            rest = rest.replace("python -m venv", f"{sys.executable} -m venv")
            subprocess.run(
                ["sh", "-c", rest], cwd=folder, env=os.environ | {"PATH": path}, check=True
            )
    return path


def test_its_steps_give_the_lock_the_sources_and_the_project(project, index, tmp_path):
    before = "import torch; FILES = {'built_for.py': 'TORCH = %r' % torch.__version__}"
    source = package(tmp_path / "ops", "ops", tools=["torch"], before=before)
    index.add(torch_wheel("2.5.1"), archive(write_files(source, {"a.cpp": ""}), "ops", needs=""))
    commit(package(tmp_path / "library", "library"))
    package(project.folder / "third party", "vendored")
    package(project.folder, "mine", "ops", f"library @ git+{(tmp_path / 'library').as_uri()}")
    project.configure(project=".", requirements=["vendored @ ./third%20party"])
    ran = project("dockerfile")
    assert "warning: library comes from file:" in ran.stderr
    build, final = ran.stdout.split("\n\nFROM")
    assert "--require-hashes" in build
    assert ("build-essential" in build, "build-essential" in final) == (True, False)
    path = replay(ran.stdout, project.folder, tmp_path / "image")
    code = "import mine, library, vendored, built_for; print(built_for.TORCH)"
    assert subprocess.check_output(["python", "-c", code], env={"PATH": path}) == b"2.5.1\n"


@pytest.mark.parametrize(("glibc", "base"), [("2_28", "bookworm"), ("2_39", "trixie")])
def test_wheels_alone_take_one_stage_on_a_base_with_their_glibc(project, index, glibc, base):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1", tag=f"py3-none-manylinux_{glibc}_x86_64"))
    project.configure(requirements=["lib"])
    said = project("dockerfile", "--json").json
    steps = [
        line for line in said["dockerfile"].splitlines() if line.startswith(("FROM", "RUN apt"))
    ]
    assert (steps, said["warnings"]) == ([f"FROM python:{PYTHON}-slim-{base}"], [])


def test_a_folder_outside_the_context_and_a_cell_for_another_os_are_named(project, index, tmp_path):
    index.add(torch_wheel("2.5.1"))
    package(tmp_path / "beside", "beside")
    project.configure(requirements=["beside @ ../beside"])
    assert "outside the build context" in project("dockerfile").stderr
    project.configure(os=["windows"])
    assert "no cell is for linux" in project("dockerfile", code=2).stderr
