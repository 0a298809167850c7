"""When locks change, and when they must not."""

import subprocess
import sys

import pytest

from support.matrix import cell_id
from support.wheels import torch_wheel, wheel


@pytest.fixture
def stocked(project, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1"), wheel("other", "1"))
    project.configure(requirements=["lib"])
    return project


def test_plain_pip_installs_the_lock_and_it_names_no_host(stocked, index, tmp_path):
    (cell,) = stocked("lock", "--json").json["cells"]
    assert index.root not in stocked.everything_written
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "v"], check=True)
    python = tmp_path / "v" / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    install = ["-m", "pip", "install", "-q", "--require-hashes", "-r", cell["lock"]]
    subprocess.run([python, *install], check=True)
    assert subprocess.run([python, "-c", "import torch, lib"]).returncode == 0


def test_locks_stay_put_until_upgrade_which_prints_what_moved(stocked, index):
    stocked("lock")
    before = stocked.locks
    index.add(torch_wheel("2.6.0"), wheel("lib", "2"))
    index.requests.clear()
    stocked("lock")
    assert (stocked.locks, index.requests) == (before, [])
    stocked.configure(requirements=["lib", "other"])
    assert stocked.locked() == {"lib": "1", "other": "1", "torch": "2.5.1"}
    moved = stocked("lock", "--upgrade").stdout
    assert "lib 1 -> 2" in moved
    assert "torch 2.5.1 -> 2.6.0" in moved


def test_a_date_stays_with_the_lock(stocked, index):
    index.add(torch_wheel("2.6.0"), wheel("other", "2"), uploaded="2025-01-29")
    assert stocked.locked("--as-of", "2024-12-31")["torch"] == "2.5.1"
    stocked.configure(requirements=["other"])
    assert stocked.locked() == {"other": "1", "torch": "2.5.1"}


def test_check_works_offline_and_sees_each_kind_of_staleness(stocked, index):
    stocked("lock", "--check", code=1)
    stocked("lock")
    index.stop()
    stocked.configure(requirements=["LIB"], top="# only the spelling differs")
    stocked("lock", "--check")
    path = stocked.folder / "envs" / f"{cell_id('2.5.1')}.txt"
    written = path.read_text()
    path.write_bytes(written.replace("\n", "\r\n").encode())
    stocked("lock", "--check")
    path.write_text(written.replace("lib==1", "lib==3"))
    assert "edited" in stocked("lock", "--check", code=1).stdout
    path.write_text(written[: written.rindex("sha256:") + 20])
    assert "damaged" in stocked("lock", "--check", code=1).stdout
    path.write_text(written)
    stocked.configure(requirements=["other"])
    assert "inputs have changed" in stocked("lock", "--check", code=1).stdout


def test_another_configs_lock_is_shared_but_never_overwritten(stocked):
    stocked("lock")
    before = stocked.locks
    stocked.configure(file="b.toml", requirements=["lib"])
    stocked("lock", "--config", "b.toml")
    stocked.configure(file="b.toml", requirements=["other"])
    assert "`name`" in stocked("lock", "--config", "b.toml", code=2).stderr
    assert stocked.locks == before
    stocked.configure('name = "b"', file="b.toml", requirements=["other"])
    stocked("lock", "--config", "b.toml")
    assert set(stocked.locks) == {cell_id("2.5.1"), f"{cell_id('2.5.1')}-b"}


@pytest.mark.parametrize("content", ["torch==2.5.1\n", "# torchproof lock, format 2\n"])
def test_a_file_that_this_release_did_not_write_is_left_alone(stocked, content):
    path = stocked.write(f"envs/{cell_id('2.5.1')}.txt", content)
    stocked("lock", "--upgrade", code=2)
    assert path.read_text() == content


def test_one_conflict_stops_no_other_cell(stocked, index):
    index.add(torch_wheel("2.6.0"), wheel("old", "1", requires=["torch<2.6"]))
    stocked.configure(torch=[">=2.5"], requirements=["old"])
    assert cell_id("2.6.0") in stocked("lock", code=1).stderr
    assert set(stocked.locks) == {cell_id("2.5.1")}


def test_an_upgrade_that_cannot_reach_the_index_keeps_what_it_had(stocked, index):
    stocked("lock")
    before = stocked.everything_written
    index.fail(".", 404)
    stocked("lock", "--upgrade", code=3)
    assert stocked.everything_written == before


def test_from_uses_the_mirrors_of_a_config_that_is_there(project, index):
    index.add(torch_wheel("2.5.1+cu118"), folder="whl/cu118")
    project.write("torchproof.toml", f'[indexes]\npytorch = "{index.pytorch_url}"')
    project.write("requirements.txt", "torch==2.5.1+cu118")
    locked = project.locked("--from", "requirements.txt", "--os", "linux", "--output", "out")
    assert locked == {"torch": "2.5.1+cu118"}
