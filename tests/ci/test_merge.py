"""The merge's judgement, on made-up runs."""

import shutil
import zipfile
from datetime import datetime, timezone
from pathlib import Path

import pytest
from msgspec.structs import replace

from support.actions import git
from support.matrix import Project
from torchproof._ci.merge import merge_shards
from torchproof._ci.schedule import LOCKS, RESULTS, Job, Runner, Schedule, write_schedule
from torchproof._model.cell import Cell
from torchproof._model.host import Gpu, Host
from torchproof._model.result import CellResult, ProbeResult, evidence_of, verdict_of
from torchproof._records.runs import new_run, write_run

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")
CELL = Cell("3.11", "2.5.1", "cu121", "linux", "x86_64", "pypi")
CPU = Host("linux", "x86_64", "Debian")
GPU = replace(CPU, gpus=(Gpu("A100", "8.0"),))


def run(outcome, host=CPU):
    probes = (ProbeResult("import", outcome, 1, "<b>why</b>", gpus_used=len(host.gpus)),)
    result = CellResult(CELL.id, "d", verdict_of(probes), evidence_of(probes), probes, (), CELL)
    return replace(new_run(host), cells=(result,))


@pytest.fixture
def merge(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.chdir(tmp_path)
    git(tmp_path, "init", "--quiet")

    def merge(settings, before, *handed_in):
        """The first run is a hosted runner's, and the second a GPU runner's."""
        project.configure(settings)
        if before:
            long_ago = datetime(2020, 1, 1, tzinfo=timezone.utc)
            write_run(Path("reports"), replace(run(before), started=long_ago))
        jobs = [
            Job(f"job{n}", "torchproof.toml", Runner(CELL.platform, ("x",), n > 0), (CELL.id,))
            for n in range(len(handed_in))
        ]
        write_schedule(Schedule(datetime.now(timezone.utc), None, ["torchproof.toml"], jobs, []))
        with zipfile.ZipFile(LOCKS, "w") as archive:
            archive.writestr("check.py", "replaced")
            archive.writestr("envs/../a.plan.json", "{}")
        for job, result in zip(jobs, handed_in, strict=True):
            path = write_run(RESULTS / job.name, result or run("pass"))
            if not result:
                path.write_bytes(path.read_bytes()[:50])
        return merge_shards()

    return merge


@pytest.mark.parametrize(
    ("fail_on", "before", "now", "status"),
    [
        ("failure", "fail", "fail", 1),
        ("failure", "fail", "pass", 0),
        ("regression", "fail", "fail", 0),
        ("regression", None, "crash", 0),
        ("regression", "pass", "timeout", 1),
        ("never", "pass", "fail", 0),
        ("never", "pass", "error", 3),
        ("failure", "pass", "skipped", 3),
    ],
)
def test_the_status_follows_fail_on(merge, fail_on, before, now, status):
    merged = merge(f'fail-on = "{fail_on}"', before, run(now))
    assert merged.status == status
    assert CELL.id in merged.summary
    assert "<b>" not in merged.summary


@pytest.mark.parametrize(
    ("second", "status", "said"),
    [(run("pass", GPU), 0, "(on A100)"), (run("pass"), 3, "found no GPU"), (None, 3, "never rep")],
)
def test_required_evidence_may_come_from_any_runner(merge, second, status, said):
    merged = merge('require = "gpu"', None, run("pass"), second)
    assert (merged.status, said in merged.summary) == (status, True)
    assert ('"gpu" evidence' in merged.summary) == bool(status)


def test_an_archive_can_write_only_locks_and_runs(merge):
    merge("", None, run("pass"))
    assert Path("check.py").read_text() != "replaced"
    assert not Path("a.plan.json").exists()
