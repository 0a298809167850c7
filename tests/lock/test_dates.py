"""A stored date is blamed for what it causes, and can be lifted."""

import pytest

from support.wheels import torch_wheel, wheel


@pytest.fixture
def stocked(project, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1"), wheel("other", "1"))
    later = [wheel("lib", "2"), wheel("other", "2"), wheel("young", "1"), torch_wheel("2.6.0")]
    index.add(*later, wheel("misfit", "1", requires=["torch<2"]), uploaded="2025-01-29")
    return project


@pytest.fixture
def dated(stocked):
    stocked.configure(requirements=["lib", "other"])
    stocked("lock", "--as-of", "2024-12-31")
    return stocked


def test_a_conflict_names_the_date_and_the_way_out_works(dated):
    dated.configure(requirements=["lib>=2", "other"])
    said = dated("lock", code=1).stderr
    assert "as-of date, 2024-12-31" in said
    assert "resolves, with lib 2" in said
    assert "--no-as-of" in said
    assert dated.locked("--no-as-of") == {"lib": "2", "other": "1", "torch": "2.5.1"}
    assert "as-of" not in "".join(dated.locks.values())


def test_a_conflict_that_stands_without_the_date_is_not_blamed_on_it(dated):
    dated.configure(requirements=["misfit"])
    assert "as-of" not in dated("lock", code=1).stderr


def test_lifting_alone_moves_nothing(dated):
    before = dated.locked()
    assert "lifted: the as-of date, 2024-12-31" in dated("lock", "--no-as-of").stdout
    assert dated.locked() == before
    assert "1 unchanged" in dated("lock", "--no-as-of").stdout


def test_a_configs_date_is_lifted_in_the_config(stocked):
    matrix = {"torch": ["2.5.1"], "requirements": ["young"]}
    stocked.configure("as-of = 2024-12-31", torch=["2.5.1"])
    stocked("lock")
    stocked.configure("as-of = 2024-12-31", **matrix)
    assert "`as-of` in torchproof.toml" in stocked("lock", code=1).stderr
    assert "--no-as-of" not in stocked("lock", "--as-of", "2024-06-30", code=1).stderr
    assert "Remove that setting" in stocked("lock", "--no-as-of", code=2).stderr
    stocked.configure(**matrix)
    assert stocked.locked("--no-as-of")["young"] == "1"


def test_a_package_that_the_date_keeps_out_of_a_files_lock(stocked):
    stocked.write("r.txt", "torch==2.5.1\n")
    stocked("lock", "--from", "r.txt", "--as-of", "2024-12-31")
    stocked.write("r.txt", "torch==2.5.1\nyoung\nnowhere\n")
    said = stocked("lock", "--from", "r.txt", code=1).stdout
    assert "young: the index had no such package on 2024-12-31" in said
    assert "nowhere: the index has no such package" in said
    assert "is what keeps out young. Lock with --no-as-of" in said
    assert "young" in stocked.locked("--from", "r.txt", "--no-as-of", code=1)
