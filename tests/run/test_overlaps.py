"""Where two requests, or a config and a dependency file, speak of one cell."""

import pytest

from support.local_index import LocalIndex
from support.wheels import torch_wheel, wheel
from torchproof._cli.main import build_parser
from torchproof._config.load import load_config
from torchproof._errors import InputError
from torchproof._lock.plan import make_plan
from torchproof._run.run import RunOptions, run_matrix


@pytest.fixture
def lock(project, monkeypatch):
    monkeypatch.chdir(project.folder)

    def lock(*flags):
        args = build_parser(["lock"]).parse_args(["lock", *flags])
        return args.execute(args)

    return lock


def test_a_cell_that_is_asked_for_twice_gets_the_probes_of_both(project, index):
    index.add(torch_wheel("2.5.1"))
    project.write("other.py", "")
    again = '[[cell]]\ntorch = "2.5.1"\nprobes = ["other.py"]'
    (cell,) = run_matrix(load_config(project.configure(below=again)), RunOptions()).run.cells
    assert [probe.name for probe in cell.probes] == ["check.py", "other.py"]
    (request,) = make_plan(load_config(project.configure(below=again, probes=None))).cells.values()
    assert {"import", "dataloader", "other.py"} < set(request.probes)
    assert "compile" not in request.probes


def test_a_config_takes_over_the_lock_of_the_file_that_it_names(project, index, lock):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1"))
    project.write("deps.txt", "torch==2.5.1")
    assert lock("--from", "deps.txt") == 0
    project.configure(torch=None, requirements=["lib"], **{"from": ["deps.txt"]})
    with pytest.raises(InputError, match="belongs to deps"):
        lock()
    project.configure(torch=None, **{"from": ["deps.txt"]})
    project.write("deps.txt", "torch==2.5.1\nlib")
    assert lock() == 0
    assert "lib==1" in project.everything_written


def test_from_exits_1_where_a_python_that_was_named_gets_no_lock(project, index, lock):
    index.add(torch_wheel("2.5.1", tag="cp39-cp39-win_amd64"))
    project.write("deps.txt", "torch==2.5.1")
    flags = ("--from", "deps.txt", "--os", "windows", "--python", "3.9")
    assert lock(*flags, "--python", "3.8") == 1
    assert lock(*flags) == 0


def test_a_files_mirror_gives_its_credentials_to_the_build(project, index, monkeypatch):
    index.add(torch_wheel("2.5.1"))
    with LocalIndex() as mirror:
        mirror.credentials = "me:hunter2"
        mirror.add(torch_wheel("2.5.1+cpu"), folder="whl/cpu")
        monkeypatch.setenv("LOGIN", mirror.credentials)
        address = mirror.pytorch_url.replace("://", "://${LOGIN}@")
        project.write("deps.txt", f"--extra-index-url {address}/cpu\ntorch==2.5.1+cpu")
        config = load_config(project.configure(torch=None, **{"from": ["deps.txt"]}))
        assert run_matrix(config, RunOptions()).exit_code == 0
    assert "hunter2" not in project.everything_written


def test_an_outage_of_a_files_index_keeps_the_full_lock(project, index, lock, monkeypatch):
    monkeypatch.setattr("torchproof._index.net.BACK_OFF_SECONDS", ())
    index.add(torch_wheel("2.5.1"))
    index.add(wheel("in-house", "1"), folder="extra")
    project.write("deps.txt", f"--extra-index-url {index.root}/extra\ntorch==2.5.1\nIn_House")
    assert lock("--from", "deps.txt") == 0
    full = project.locks
    index.fail("^/extra", 503)
    monkeypatch.setenv("TORCHPROOF_CACHE", str(project.folder / "empty"))
    assert lock("--from", "deps.txt", "--upgrade") == 3
    assert project.locks == full


@pytest.mark.parametrize("option", ["--extra-index-url {}/extra", "-f {}/extra/lib/"])
def test_an_upgrade_sees_a_new_release_on_a_files_index(project, index, lock, option):
    index.add(torch_wheel("2.5.1"))
    project.write("deps.txt", f"{option.format(index.root)}\ntorch==2.5.1\nlib")
    for version in "12":
        index.add(wheel("lib", version), folder="extra")
        assert lock("--from", "deps.txt", "--python", "3.11", "--upgrade") == 0
        assert f"/lib-{version}-" in project.everything_written
