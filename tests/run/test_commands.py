"""`[commands]`, from the config to the log and the table."""

import json
from pathlib import Path

from support.cli import torchproof
from support.matrix import cell_id
from support.wheels import torch_wheel

SUITE = """
    import os, unittest, torch

    class Tests(unittest.TestCase):
        pass

    def test(self):
        print("in", os.getcwd(), "with", os.environ["MY_TOKEN"], "." * 2000)
        assert torch.__version__ >= "2.5", "too old for " + os.environ["MY_TOKEN"]

    for number in range(182):
        setattr(Tests, f"test_{number}", test)
"""


def table(project):
    return (project.folder / "reports/README.md").read_text("utf-8")


def test_a_suite_across_releases(project, index, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "s3cr3t-v4lu3-0f-m1n3")
    index.add(*map(torch_wheel, ("2.4.0", "2.5.1", "2.6.0")))
    project.write("test_it.py", SUITE)
    project.write("setup.cfg", "[metadata]\nname = mylib\n")
    project.configure(torch=[">=2.4"], probes=[])
    project("lock")
    config = project.configure(
        below='[commands]\ntests = "python -m unittest"', torch=[">=2.4"], probes=[]
    )
    # The locks and the plan stand, and the folder is the config's wherever we are.
    elsewhere = project.write("docs/a", "").parent
    ran = torchproof("run", "--locked", "--config", config, cwd=elsewhere, code=1)
    assert "    | 182 x AssertionError: too old for ***\n" in ran.stdout
    assert "FAILED (failures=182)" in ran.stdout
    assert "mylib: torch 2.5\N{EN DASH}2.6\n" in ran.stdout
    assert "# mylib: torch 2.5\N{EN DASH}2.6\n" in table(project)
    path = Path(ran.stdout.partition("Log: ")[2].splitlines()[0])
    assert path.read_text("utf-8").count(f"in {project.folder} with *** ...") == 182
    assert not path.is_relative_to(project.folder)
    (stored,) = project.runs
    (failed,) = next(cell for cell in stored["cells"] if cell["id"] == cell_id("2.4.0"))["probes"]
    assert (failed["name"], failed["command"]) == ("tests", "python -m unittest")
    assert failed["project"]
    assert failed["reason"].endswith("(failures=182); 182 x AssertionError: too old for ***")
    assert path.name not in project.everything_written
    assert "s3cr3t" not in project.everything_written + ran.output


def test_a_command_that_is_removed_leaves_the_table_though_nothing_runs(project, index):
    index.add(torch_wheel("2.5.1"))
    project.configure(
        below="[commands]\nbroken = ['python', '-c', 'print(1); 1/0']", probes=["numpy"]
    )
    *_, broken = project("run", "--json", code=1).json["cells"][0]["probes"]
    assert "ZeroDivisionError" in Path(broken["log_file"]).read_text()
    assert "no torch passes" in table(project)
    project.configure(probes=["numpy"])
    project("run", code=None)
    assert len(project.runs) == 1
    assert "broken" not in table(project)
    assert "# PyTorch compatibility" in table(project)


def test_a_release_that_cannot_be_locked_is_not_claimed(project, index):
    index.add(torch_wheel("2.5.0", requires=["gone"]), torch_wheel("2.5.1"))
    matrix = {"torch": ["2.5.0", "2.5.1"], "probes": []}
    commands = '[commands]\ntests = "python -c pass"\n'
    project.configure(below=commands, **matrix)
    assert ": torch 2.5.1\n" in project("run", code=None).stdout
    assert "| 2.5.1 |  | 2.5.0 |" in table(project)
    project.configure(below=f'{commands}[[exclude]]\ntorch = "2.5.0"', **matrix)
    assert project("report", "--json").json["project"]["not_run"] == []
    project.configure(below=commands, requirements=["gone"], **matrix)
    assert "this one left 1 cell of those untested" in project("run", code=None).stdout


def test_a_commands_text_holds_no_secret_and_no_folder_wherever_we_are(project, index, tmp_path):
    index.add(torch_wheel("2.5.1"))
    argv = ["python", "-c", "pass", "MY_TOKEN=s3cr3t-v4lu3", str(project.folder / "data")]
    config = project.configure(below=f"[commands]\ntests = {json.dumps(argv)}", probes=[])
    (elsewhere := tmp_path / "elsewhere").mkdir()
    torchproof("run", "--config", config, cwd=elsewhere)
    assert "s3cr3t" not in project.everything_written
    assert "<project>" in project.runs[0]["cells"][0]["probes"][0]["command"]
    assert f"{project.folder.name}/data" not in table(project)
