import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support import slurm_cluster
from support.cli import COMMAND
from support.wheels import torch_wheel
from torchproof._model.config import Slurm
from torchproof._run.slurm import SlurmExecutor

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

# Notes each job, and stays in it for as long as a file tells it to.
TORCH = """
import os, pathlib, time
__version__ = {version!r}
folder = pathlib.Path({folder!r})
with open(folder / ("job-" + __version__), "a") as jobs:
    print(os.environ["SLURM_JOB_ID"], file=jobs)
while (folder / ("hold-" + __version__)).exists():
    time.sleep(0.1)
raise ImportError("a stand-in")
"""


@pytest.fixture(scope="module")
def slurm_conf():
    if reason := slurm_cluster.why_not():
        (pytest.fail if os.environ.get("TORCHPROOF_NEEDS_SLURM") else pytest.skip)(reason)
    with slurm_cluster.cluster() as config:
        yield config


@pytest.fixture
def on_slurm(project, index, slurm_conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_conf))
    for version in ("2.5.1", "2.6.0"):
        source = TORCH.format(version=version, folder=str(project.folder))
        index.add(torch_wheel(version, files={"torch/__init__.py": source}))
    slurm = '[slurm]\npartition = "main"\nminutes = 10'
    project.configure('fail-on = "never"', slurm, torch=[">=2.5"], probes=["import"])
    return project


def start_and_hold(project):
    """Gives the run, and the job of the cell that is held midway."""
    project.write("hold-2.6.0", "")
    command = [*COMMAND, "run", "--json", "--executor", "slurm"]
    running = subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE)
    while not jobs_of(project, "2.6.0"):
        assert running.poll() is None
        time.sleep(0.1)
    return running, jobs_of(project, "2.6.0")[0]


def jobs_of(project, version):
    path = project.folder / f"job-{version}"
    return path.read_text().split() if path.exists() else []


def outcomes(run):
    return [cell["probes"][0]["outcome"] for cell in run["cells"]]


def test_a_cancelled_job_is_an_error_and_the_rerun_does_only_that_cell(on_slurm):
    running, job = start_and_hold(on_slurm)
    subprocess.run(["scancel", job], check=True)
    first = json.loads(running.communicate(timeout=300)[0])
    assert (running.returncode, outcomes(first)) == (3, ["fail", "error"])
    assert first["cells"][1]["verdict"] == "untested"
    assert "CANCELLED" in first["cells"][1]["note"]
    (on_slurm.folder / "hold-2.6.0").unlink()
    assert outcomes(on_slurm("run", "--json", "--executor", "slurm").json) == ["fail", "fail"]
    assert [len(set(jobs_of(on_slurm, v))) for v in ("2.5.1", "2.6.0")] == [1, 2]


def test_ctrl_c_cancels_the_jobs(on_slurm):
    running, job = start_and_hold(on_slurm)
    running.send_signal(signal.SIGINT)
    running.communicate(timeout=120)
    state = subprocess.check_output(["squeue", "-t", "all", "-j", job, "-ho", "%T"], text=True)
    assert (running.returncode, state.strip()) in [(130, "CANCELLED"), (130, "COMPLETING")]


def test_a_users_probe_and_command_run_in_the_job(on_slurm):
    on_slurm.configure(below='[commands]\ntests = "python check.py"')
    on_slurm.write("check.py", "import os\nprint('job', os.environ['SLURM_JOB_ID'])")
    (cell,) = on_slurm("run", "--json", "--executor", "slurm").json["cells"]
    assert [(p["name"], p["outcome"]) for p in cell["probes"]] == [
        ("check.py", "pass"),
        ("tests", "pass"),
    ]
    assert Path(cell["probes"][1]["log_file"]).read_text().startswith("job ")


def in_front(project, monkeypatch, name, script):
    """Puts a script on PATH in place of a command of Slurm's, which it knows as $real."""
    path = project.write(f"bin/{name}", f"#!/bin/sh\nreal={shutil.which(name)}\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)


def test_a_job_in_a_hidden_partition_is_not_taken_for_lost(on_slurm, monkeypatch):
    # Root sees every partition.
    in_front(on_slurm, monkeypatch, "squeue", 'exec setpriv --reuid=65534 $real "$@"')
    on_slurm.configure(below='[slurm]\npartition = "hidden"')
    on_slurm.write("check.py", "pass")
    assert outcomes(on_slurm("run", "--json", "--executor", "slurm").json) == ["pass"]


def test_memory_qos_and_gpu_type_reach_the_job(on_slurm, monkeypatch):
    # A cluster with no accounting forgets the QOS, so the script is read for that.
    in_front(on_slurm, monkeypatch, "sbatch", 'cp "$1" submitted; exec $real "$@"')
    on_slurm.configure(below='[slurm]\nmemory = "1.5GiB"\nqos = "normal"\ngpu-type = "a100"')
    on_slurm.write("check.py", "import os\nassert os.environ['SLURM_MEM_PER_NODE'] == '1536'")
    assert outcomes(on_slurm("run", "--json", "--executor", "slurm").json) == ["pass"]
    lines = (on_slurm.folder / "submitted").read_text().splitlines()
    assert {"#SBATCH --qos=normal", "#SBATCH --gres=gpu:a100:1"} <= set(lines)


@pytest.mark.parametrize("keys", ['memory = "4000"', 'memory = "lots"', 'gpu-type = "a"\ngpus = 0'])
def test_a_request_that_cannot_be_meant_is_refused(project, keys):
    project.configure(below=f"[slurm]\n{keys}")
    assert "unknown key" not in project("plan", code=2).stderr


def test_results_are_kept_apart_by_gpu_type_and_earlier_ones_still_count(on_slurm):
    def place(**keys):
        return SlurmExecutor(Slurm("gpu", 2, **keys)).place

    assert place() == place(memory=10**9, qos="long") == "-slurm-76dd70c1"
    assert len({place(), place(gpu_type="a100"), place(gpu_type="h100")}) == 3


def test_a_job_that_slurm_refuses_is_no_verdict(on_slurm):
    on_slurm.configure(below='[slurm]\npartition = "nowhere"')
    ran = on_slurm("run", "--json", "--executor", "slurm", code=3)
    assert outcomes(ran.json) == ["error"]
    assert "partition" in ran.stderr


def test_the_node_hides_a_secret_that_only_the_config_holds(on_slurm, index):
    index.credentials = "me:Qx7'Zk9w"
    url = index.url.replace("//", f"//{index.credentials}@")
    on_slurm.configure(below=f'[indexes]\npypi = "{url}"', torch=["2.5.1"])
    on_slurm.write("check.py", "import sys; sys.exit(\"Qx7'\" + 'Zk9w')")
    on_slurm("run", "--executor", "slurm", code=1)
    assert on_slurm.runs[0]["cells"][0]["probes"][0]["log"] == "***\n"
    cached = (path for path in Path(os.environ["TORCHPROOF_CACHE"]).rglob("*") if path.is_file())
    assert [path for path in cached if b"Qx7'Zk9w" in path.read_bytes()] == []
