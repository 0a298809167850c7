import json
import shutil
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace
from packaging import pylock
from ruamel.yaml import YAML
from uv import find_uv_bin

from support.cli import PYTHON
from support.local_channel import HOST_SUBDIR, small_channel
from support.wheels import torch_wheel, wheel
from torchproof._errors import InputError, ToolError
from torchproof._lock.export import export_lock, export_text
from torchproof._model.cell import Cell
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin, Lock, Pin
from torchproof._model.platform import host_platform

HOST = host_platform()
CELL = Cell(PYTHON, "2.1.2", "cpu", HOST.os, HOST.arch, "pytorch")
SIX, TORCH = wheel("six", "1.0"), torch_wheel("2.1.2+cpu")


@pytest.fixture
def lock(index):
    index.add(SIX, wheel("six", "1.0", tag="py2-none-any"), wheel("six", "2.0"))
    index.add(TORCH, folder="whl/cpu")
    url = index.root + index.entries[-1].path
    return Lock(
        CELL, (Pin("six", "1.0", (SIX.sha256,)), Pin("torch", "2.1.2+cpu", (TORCH.sha256,), url))
    )


@pytest.fixture
def conda_lock(tmp_path):
    channel = small_channel(tmp_path, HOST_SUBDIR)
    listing = json.loads((channel.folder / HOST_SUBDIR / "repodata.json").read_text())["packages"]
    chosen = ("mkl-2024.0", "numpy-1.26", "python-", "pytorch-2.1.2")
    pins = [
        CondaPin("conda-forge", HOST_SUBDIR, filename, record["sha256"])
        for filename, record in listing.items()
        if filename.startswith(chosen)
    ]
    return Lock(replace(CELL, source="conda-forge"), conda_pins=tuple(pins)), channel.mirrors


def test_a_pylock_is_valid_and_holds_only_the_locked_files(lock, tmp_path):
    path = export_lock(lock, tmp_path, Mirrors())
    assert pylock.is_valid_pylock_path(path)
    parsed = pylock.Pylock.from_dict(msgspec.toml.decode(path.read_bytes()))
    assert [[file.name for file in package.wheels] for package in parsed.packages] == [
        [SIX.filename],
        [TORCH.filename],
    ]


def test_uv_installs_a_pylock_and_refuses_it_elsewhere(lock, tmp_path):
    def install(locked):
        path = export_lock(locked, tmp_path, Mirrors())
        options = ["--no-cache", "--python", sys.executable, "--target", tmp_path / "site"]
        return subprocess.run([find_uv_bin(), "pip", "install", *options, "-r", path]).returncode

    assert install(replace(lock, cell=replace(CELL, python="3.6"))) != 0
    assert install(lock) == 0
    assert "2.1.2+cpu" in (tmp_path / "site/torch/version.py").read_text()


def test_no_password_is_exported(lock, index):
    index.credentials = "me:hunter2"
    _, text = export_text(lock, Mirrors(pypi=index.url.replace("//", "//me:hunter2@")))
    assert f"{index.url}/{SIX.filename}" in text
    assert "hunter2" not in text


def test_an_index_with_no_hashes_costs_only_the_likely_files(lock, index):
    index.gives_hashes = False
    assert SIX.sha256 in export_text(lock, Mirrors())[1]
    assert [path for path in index.requests if path.endswith(".whl")] == [f"/simple/{SIX.filename}"]


def test_a_file_with_another_hash_is_never_exported(lock):
    with pytest.raises(ToolError, match=r"no six 1\.0 with the locked hash"):
        export_text(replace(lock, pins=(Pin("six", "1.0", ("0" * 64,)),)), Mirrors())


def test_only_its_own_file_is_replaced(lock, tmp_path):
    path = export_lock(lock, tmp_path, Mirrors())
    partial = replace(lock, omitted=("apex: no\n[[packages]]\x1b",))
    assert (
        "# Partial: apex: no [[packages]]\n"
        in export_lock(partial, tmp_path, Mirrors()).read_text()
    )
    path.write_text("mine")
    with pytest.raises(InputError, match="didn't write"):
        export_lock(lock, tmp_path, Mirrors())
    assert path.read_text() == "mine"


def test_a_conda_lock_lists_conda_and_pip_packages(conda_lock, lock):
    locked, mirrors = conda_lock
    filename, text = export_text(replace(locked, pins=lock.pins[:1]), mirrors)
    packages = {package["name"]: package for package in YAML(typ="safe").load(text)["package"]}
    assert filename == f"{locked.cell.id}.conda-lock.yml"
    assert packages["numpy"]["dependencies"] == {"python": "3.11.*"}
    assert len(packages["numpy"]["hash"]["md5"]) == 32
    assert (packages["six"]["manager"], packages["six"]["hash"]) == ("pip", {"sha256": SIX.sha256})


def test_a_conda_package_with_another_hash_is_never_exported(conda_lock):
    locked, mirrors = conda_lock
    changed = tuple(replace(pin, sha256="0" * 64) for pin in locked.conda_pins)
    with pytest.raises(ToolError, match="with the locked hash"):
        export_text(replace(locked, conda_pins=changed), mirrors)


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba")
def test_micromamba_installs_a_conda_lock(conda_lock, tmp_path):
    locked, mirrors = conda_lock
    path = export_lock(locked, tmp_path, mirrors)
    places = ["--root-prefix", tmp_path / "root", "--prefix", tmp_path / "env"]
    subprocess.run(
        ["micromamba", "create", "--yes", "--no-rc", *places, "--file", path], check=True
    )
    assert (tmp_path / "env/share/numpy").read_text() == "1.26.4"
