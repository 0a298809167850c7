"""The whole product on a real torch build, from this repository's own lock."""

import shutil

import pytest

from support.cli import REPOSITORY
from support.matrix import Project

CELL = "py3.10-torch1.13.1-cu117-linux-x86_64-pypi"


@pytest.mark.real
@pytest.mark.usefixtures("real_torch")
def test_a_committed_lock_builds_and_passes(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project = Project(tmp_path)
    project.configure(python=["3.10"], torch=["1.13.1"], requirements=["numpy"], probes=None)
    (tmp_path / "envs").mkdir()
    shutil.copy(REPOSITORY / "envs" / f"{CELL}.txt", tmp_path / "envs")
    (cell,) = project("run", "--json").json["cells"]
    passed = {probe["name"] for probe in cell["probes"] if probe["outcome"] == "pass"}
    assert (cell["id"], cell["verdict"], cell["evidence"]) == (CELL, "pass", "cpu")
    assert cell["lock_digest"] in (REPOSITORY / "envs" / f"{CELL}.txt").read_text()
    assert passed == {
        *("import", "numpy", "cublas-load", "nccl-load", "train-step"),
        *("gloo-allreduce", "dataloader", "serialization", "cuda-libraries", "packages"),
    }
