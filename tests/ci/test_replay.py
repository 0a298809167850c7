"""The generated workflow's own steps, run against the local index and a bare git remote."""

import json
import re
import shutil
import sys

import pytest

from support.actions import Replay, git
from support.matrix import HERE, cell_id
from support.wheels import torch_wheel, wheel
from torchproof._ci.schedule import HOSTED
from torchproof._model.platform import host_platform

pytestmark = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("git"), reason="needs git and a POSIX shell"
)
VARIABLES = {"TORCHPROOF_SOURCE": "./a $(b)", "TORCHPROOF_PAGES": "true"}


class Repository:
    def __init__(self, project, folder):
        self.project, self.folder, self.remote = project, folder, folder / "remote.git"

    def publish(self, *flags):
        work = self.project.folder
        git(work, "init", "--quiet", "--initial-branch=main")
        self.project("init", "--ci", "github", *flags, code=0)
        git(work, "add", ".")
        git(work, "commit", "--quiet", "--message=Start")
        git(work, "clone", "--quiet", "--bare", ".", str(self.remote))

    def replay(self, **variables):
        workflow = self.project.folder / ".github" / "workflows" / "torchproof.yml"
        runners = [[HOSTED[host_platform()]]]
        return Replay(workflow, self.remote, self.folder, runners, VARIABLES | variables)

    def kept(self, folder):
        names = git(self.remote, "ls-tree", "-r", "--name-only", "torchproof-history", folder)
        return {n: git(self.remote, "show", f"torchproof-history:{n}") for n in names.splitlines()}


@pytest.fixture
def repository(project, tmp_path):
    return Repository(project, tmp_path)


def section(replay, heading):
    return replay.summary.partition(f"### {heading}")[2].partition("\n#")[0]


def test_a_new_release_and_a_breaking_dependency_are_both_reported(repository, project, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1.0"))
    commands = "[commands]\ntests = 'python -m this'"
    project.configure('fail-on = "regression"', commands, torch=[">=2.5"], requirements=["lib"])
    project.write("check.py", "import lib\nassert lib.__version__ == '1.0', 'lib broke it'\n")
    repository.publish()
    first = repository.replay().run()
    assert set(first.results.values()) == {"success"}, first.log
    assert "pip install --force-reinstall -- ./a $(b)\n" in first.log
    assert cell_id("2.5.1") in section(first, "New cells")
    assert ": torch 2.5\n" in first.summary
    assert list(first.pages.rglob("*.log")) == []
    assert re.search(r"Logs: +torchproof-ci/results/[^/]+/logs\n", first.log)

    index.add(torch_wheel("2.6.0"), wheel("lib", "2.0"))
    second = repository.replay().run()
    assert [job for job, result in second.results.items() if result != "success"] == ["merge"]
    assert cell_id("2.5.1") in section(second, "Regressions"), second.log
    assert "packages: lib 1.0 to 2.0" in section(second, "Regressions")
    assert "torch 2.6.0 is a new release" in section(second, "New torch releases")
    assert cell_id("2.6.0") in (second.pages / "index.html").read_text(encoding="utf-8")
    assert len(repository.kept("reports/runs")) == 2
    assert git(repository.remote, "rev-list", "--count", "main") == "1\n"

    # The first run's push, come late, is refused. Its merge, repeated, undoes nothing.
    locks = repository.kept("envs")
    assert first.run("keep").results["keep"] == "failure"
    assert first.run("merge", "keep").results["keep"] == "success", first.log
    assert (repository.kept("envs"), len(repository.kept("reports/runs"))) == (locks, 2)
    assert first.results["merge"] == "success"


def test_a_source_out_of_reach_and_a_lost_shard_are_named_and_stop_nothing_else(
    repository, project, index
):
    index.add(torch_wheel("2.5.1"))
    index.add(torch_wheel("2.5.1+cu121", cuda="12.1"), folder="whl/cu121")
    project.configure('fail-on = "never"', file="a.toml")
    mirror = f'[indexes]\npytorch = "{index.pytorch_url}"'
    project.configure(below=mirror, file="b c.toml", source=["pytorch"])
    project("lock", "--config", "b c.toml")
    repository.publish("--config", "a.toml", "--config", "b c.toml")
    index.fail("^/whl", 503)
    gpus = json.dumps([{"os": HERE, "labels": ["self-hosted", "gpu"]}])
    replay = repository.replay(TORCHPROOF_GPU_RUNNERS=gpus, TORCHPROOF_PAGES="").run()
    cuda = cell_id("2.5.1", "cu121", source="pytorch")
    assert replay.context["needs.merge.outputs.status"] == "3", replay.log
    assert (replay.results["keep"], replay.pages) == ("success", None)
    assert "b c.toml" in section(replay, "Sources out of reach")
    assert f"never reported; no result for 1 of 1 cells: {cuda}" in replay.summary
    assert cuda in section(replay, "Not fully tested")
    assert f"**{cell_id('2.5.1')}**: new cell, which passes" in replay.summary
    assert "Failing" not in replay.summary
    site = replay.artifacts["torchproof-site-1"]
    assert [path.read_text() for path in site.rglob(f"{cuda}.txt")] == [project.locks[cuda]]


def test_with_no_source_the_workflow_installs_nothing(repository, project):
    project.configure()
    repository.publish()
    replay = repository.replay(TORCHPROOF_SOURCE="")
    replay.workflow["env"]["TORCHPROOF_SOURCE"] = "${{ vars.TORCHPROOF_SOURCE }}"
    assert list(replay.run().results.values()) == ["failure", *["skipped"] * 4]
    assert "TORCHPROOF_SOURCE: set this repository variable" in replay.log
