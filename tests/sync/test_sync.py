import json
import os
import re
import subprocess
import sys

import pytest

from support.cli import PYTHON
from support.matrix import cell_id
from support.packages import commit, git, package, real_setuptools, write_files
from support.store import conda_package, lock_of
from support.wheels import torch_wheel, wheel
from torchproof._model.config import Mirrors
from torchproof._model.platform import LINUX, host_platform
from torchproof._store.inventory import prune
from torchproof._store.store import Store
from torchproof._sync.filling import Filling

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it activates with sh")
REAL_PYTHON = f'#!/bin/sh\nexec "{os.path.realpath(sys.executable)}" "$@"\n'
# As much of torch as the quick check's `import` probe asks for.
IMPORTABLE = """
from torch import version
__version__ = version.__version__
class distributed:
    is_available = staticmethod(lambda: False)
"""


def activated(project, command, target=".venv"):
    script = f". {target}/bin/activate && {command}"
    return subprocess.check_output(["sh", "-c", script], cwd=project.folder, text=True).strip()


def changes(project, *flags):
    found = project("sync", "--json", *flags).json["changes"]
    return {change["name"]: (change["old"], change["new"]) for change in found}


@pytest.fixture
def mine(project, index):
    index.add(torch_wheel("2.5.1", files={"torch/__init__.py": IMPORTABLE}))
    index.add(wheel("helper", "1.0"), wheel("helper", "2.0"), wheel("other", "1.0"))
    return project


def test_the_environment_outlives_the_cache_and_the_project_is_editable(mine, tmp_path):
    commit(package(tmp_path / "library", "library"))
    package(mine.folder, "mine", "helper", f"library @ git+{(tmp_path / 'library').as_uri()}")
    said = mine("sync", "--json").json
    assert (said["id"], said["target"]) == (cell_id("2.5.1"), str(mine.folder / ".venv"))
    assert said["python"] == str(mine.folder / ".venv/bin/python")
    mine("cache", "prune")
    assert mine("cache", "info", "--json").json["size"] < 200_000
    mine.write("lib/mine.py", "AT = 7")
    assert activated(mine, "python -c 'import library, helper, mine; print(mine.AT)'") == "7"
    assert "library @ git+file:" in activated(mine, "pip freeze")
    assert changes(mine) == {}


def test_a_second_sync_changes_only_what_differs(mine):
    mine.configure(requirements=["helper<2", "other"])
    mine("sync")
    (site,) = mine.folder.glob(".venv/lib/*/site-packages")
    stamp = (site / "torch/version.py").stat().st_ctime_ns
    mine.configure(requirements=["helper>=2"])
    assert changes(mine) == {"helper": ("1.0", "2.0"), "other": ("1.0", None)}
    assert not (site / "other").exists()
    activated(mine, "pip install --quiet helper==1.0 other")
    ran = mine("sync").stdout
    assert "helper 1.0 -> 2.0" in ran
    assert "left as they are: other" in ran
    (site / "helper/__init__.py").unlink()
    assert list(changes(mine)) == ["helper"]
    assert (site / "torch/version.py").stat().st_ctime_ns == stamp


def test_a_folder_that_it_did_not_make_is_left_alone(mine):
    mine.write("requirements.txt", "torch")
    kept = mine.write(".venv/pyvenv.cfg", "home = x")
    assert "didn't make this" in mine("sync", code=2).stderr
    for target in ("requirements.txt", "."):
        mine("sync", "--target", target, code=2)
    assert (list(kept.parent.iterdir()), (mine.folder / "torchproof.toml").exists()) == (
        [kept],
        False,
    )
    mine("sync", "--target", "another place")


def test_a_failed_rebuild_leaves_the_old_environment(mine, index):
    mine.configure(requirements=["other"])
    mine("sync")
    (mine.folder / ".venv").rename(mine.folder / "moved")
    mine("cache", "prune")
    index.fail("other-1.0", 404)
    mine("sync", "--target", "moved", code=3)
    assert list(mine.folder.glob("moved/lib/*/site-packages/other"))
    assert [path.name for path in mine.folder.glob("moved*")] == ["moved"]


def test_the_quick_check_can_fail(project, index):
    index.add(torch_wheel("2.5.1", files={"torch/__init__.py": "raise OSError('libx.so')"}))
    project.configure()
    assert "libx.so" in project("sync", code=1).stdout


def test_with_no_config_it_takes_the_one_obvious_file(mine):
    assert "no dependency file" in mine("sync", code=2).stderr
    mine.write("environment.yml", "dependencies: [pytorch]")
    mine.write("requirements.txt", "torch\nother")
    assert "could each be meant" in mine("sync", code=2).stderr
    (mine.folder / "environment.yml").unlink()
    mine("sync")
    activated(mine, "python -c 'import other'")
    mine("lock", "--check")


@pytest.mark.skipif(host_platform() != LINUX, reason="these builds' architectures are Linux's")
def test_it_chooses_for_a_described_machine_and_then_stays(project, index):
    index.add(torch_wheel("2.5.1", cuda="12.4"), torch_wheel("2.11.0", cuda="13.0"))
    project.configure(torch=["2.5.1", "2.11.0"])
    old, new = cell_id("2.5.1", "cu124"), cell_id("2.11.0", "cu130")
    assert project("sync", "--json").json["id"] == new
    ran = project("sync", "--json", "--gpu", "GTX 1080")
    assert ran.json["id"] == old
    assert f"not {new}: no kernels for compute capability 6.1" in ran.stderr
    assert project("sync", "--json").json["id"] == old
    assert project("sync", "--json", "--gpu", "H100", "--driver", "580").json["id"] == new
    assert "needs driver" in project("sync", "--gpu", "H100", "--driver", "470", code=1).stderr
    assert "no kernels" in project("sync", "--gpu", "GTX 1080", "--only", new).stderr


def test_our_folders_are_not_taken_for_packages_of_the_project(mine, index):
    index.add(*real_setuptools())
    pyproject = '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "mine"\nversion = "1"'
    write_files(mine.folder, {"pyproject.toml": pyproject, "mine/__init__.py": ""})
    mine.configure(project=".")
    mine("run")
    mine("sync", "--target", "own")
    found = activated(mine, "cd / && python -c 'import mine; print(mine.__file__)'", "own")
    assert found == str(mine.folder / "mine/__init__.py")


def test_a_fetched_python_lives_in_the_environment(tmp_path):
    conda_package(tmp_path / "channel", "python", {"bin/python": REAL_PYTHON}, version="3.99.1")
    store = Store(Mirrors(conda_forge=str(tmp_path / "channel")))
    Filling(tmp_path / "env", lock_of(python="3.99"), store).fill()
    prune()
    assert (tmp_path / "env/python/bin/python").stat().st_nlink == 1


def test_a_conda_prefix_is_updated_in_place(tmp_path):
    channel, root = tmp_path / "channel", tmp_path / "env"
    store = Store(Mirrors(conda_forge=str(channel)))
    base = conda_package(
        channel, "base", {"bin/python": REAL_PYTHON, "lib/python3/site-packages/pip": ""}
    )
    for version in ("1", "2"):
        pins = [base, conda_package(channel, "data", {"share/data": version}, version=version)]
        (filling := Filling(root, lock_of(conda_pins=pins), store)).fill()
    assert (list(map(str, filling.changes)), filling.is_new) == (["data 1 -> 2"], False)
    prune()
    assert (root / "share/data").read_text() == "2"
    assert (root / "conda-meta/history").exists()
    assert json.loads((root / "torchproof-sync.json").read_text())["python"] == PYTHON


def test_an_editable_checkout_with_work_in_it_is_never_replaced(mine, tmp_path):
    commit(library := package(tmp_path / "library", "library"))
    mine.write("requirements.txt", f"torch\n-e git+{library.as_uri()}#egg=library")
    mine("sync")
    checkout = mine.folder / ".venv/src/library/library"
    commit(write_files(library, {"lib/library.py": "AT = 2"}))
    mine("lock", "--upgrade-package", "library")
    write_files(checkout, {"mine.txt": "work"})
    assert "edits or commits of yours" in mine("sync", code=2).stderr
    commit(checkout)
    mine("sync", code=2)
    (mine.folder / ".venv/torchproof-sync.json").write_text("damaged")
    mine("sync", code=2)
    git(checkout, "checkout", "--quiet", "HEAD~")
    mine("sync")
    assert activated(mine, "python -c 'import library; print(library.AT)'") == "2"


def test_a_project_that_pip_replaced_is_made_editable_again(mine, index):
    index.add(wheel("mine", "1.0"))
    package(mine.folder, "mine")
    mine("sync")
    activated(mine, "pip install --quiet --force-reinstall mine==1.0")
    assert list(changes(mine)) == ["mine"]


def test_a_first_release_lock_gets_its_project_too(mine):
    package(mine.folder, "mine", "torch")
    mine.write("deps.txt", "-e .")
    mine("init", "--from", "deps.txt")
    mine("lock")
    (path,) = mine.folder.glob("envs/*.txt")
    path.write_text(re.sub(r"(?m)^# project: .*\n", "", written := path.read_text()))
    assert path.read_text() != written
    assert "mine" in changes(mine)


def test_a_target_that_cant_be_made_is_named(mine):
    mine.configure()
    (mine.folder / "loop").symlink_to("loop")
    mine("sync", "--target", "loop", code=2)
    assert "another --target" in mine("sync", "--target", "torchproof.toml/x", code=3).stderr


def test_what_a_killed_rebuild_left_is_removed(mine):
    mine.configure()
    mine.write(".venv.old-0a1b2c/torchproof-sync.json", "{}")
    kept = mine.write(".venv.old-backup/torchproof-sync.json", "{}")
    mine("sync")
    assert list(mine.folder.glob(".venv.*")) == [kept.parent]
