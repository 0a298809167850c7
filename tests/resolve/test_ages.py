"""A lock is not left years behind, and says where its pins are."""

import pytest

from support.projects import mentions
from support.wheels import sdist, torch_wheel, wheel
from torchproof._model.wheels import DistFile, file_version
from torchproof._resolve.problem import ConflictError

BASELINE, LATER = (f"cp311-abi3-manylinux_2_{minor}_x86_64" for minor in (28, 31))


@pytest.fixture
def server(index):
    """Its current wheel needs a later glibc than the baseline."""
    index.add(torch_wheel("2.5.1"), uploaded="2025-01-01")
    index.add(wheel("server", "2", tag=LATER), sdist("server", "2", "a.cu"), uploaded="2025-01-01")


def test_a_later_glibc_is_taken_rather_than_source_or_a_release_of_years_ago(lock, index, server):
    index.add(wheel("server", "1", tag=BASELINE), uploaded="2022-01-01")
    locked = lock("2.5.1", "server")
    assert (locked.packages["server"], locked.glibc) == ("2", "2.31")
    assert mentions(locked.notes, "needs glibc 2.31", "for server")
    assert not mentions(locked.notes, "compiler")


def test_the_baseline_is_kept_where_that_costs_little(lock, index, server):
    index.add(wheel("server", "1", tag=BASELINE), uploaded="2024-11-01")
    locked = lock("2.5.1", "server")
    assert (locked.packages["server"], locked.glibc) == ("1", "")


def test_a_set_glibc_is_kept_to_and_blamed_only_for_what_it_holds(lock, index, server):
    index.add(wheel("server", "1", tag=BASELINE), uploaded="2022-01-01")
    locked = lock("2.5.1", "server", glibc="2.28")
    assert (locked.packages["server"], locked.glibc) == ("1", "2.28")
    assert mentions(locked.notes, "server is at 1", "later glibc")
    assert not mentions(lock("2.5.1", "server==1", glibc="2.28").notes, "glibc")


def test_a_conflict_names_the_set_glibc(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("server", "2", tag=LATER))
    with pytest.raises(ConflictError, match=r"`glibc` is set to 2\.28"):
        lock("2.5.1", "server", glibc="2.28")


@pytest.mark.parametrize(("others", "taken"), [("win_amd64", "2"), ("manylinux2014_aarch64", "1")])
def test_an_old_wheel_is_no_answer_where_a_project_now_ships_source(lock, index, others, taken):
    index.add(torch_wheel("2.5.1"), wheel("ops", "1", tag=BASELINE), uploaded="2020-01-01")
    current = sdist("ops", "2", "a.cu"), wheel("ops", "2", tag=f"cp311-cp311-{others}")
    index.add(*current, uploaded="2025-01-01")
    assert lock("2.5.1", "ops").packages["ops"] == taken


def test_a_stable_companion_walks_no_package_back(lock, index):
    index.add(torch_wheel("2.14.0"), wheel("server", "1"))
    index.add(*(wheel("torchvision", v, requires=["torch>=2.14"]) for v in ("0.29.0", "0.29.2")))
    index.add(wheel("server", "2", requires=["torchvision==0.29.2"]))
    locked = lock("2.14.0", "torchvision", "server")
    assert locked.packages == {"server": "2", "torch": "2.14.0", "torchvision": "0.29.2"}
    assert not locked.notes
    assert lock("2.14.0", "torchvision").packages["torchvision"] == "0.29.0"


def test_a_walk_back_to_suit_torch_is_told(lock, index):
    index.add(wheel("server", "1"), uploaded="2020-01-01")
    current = torch_wheel("2.5.1"), wheel("server", "2", requires=["torch==2.4.0"])
    index.add(*current, uploaded="2025-01-01")
    assert mentions(lock("2.5.1", "server").notes, "warning", "server 1 is of 2020", "server==2")


def test_old_pins_beside_open_ones_name_proving(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("app", "1", requires=["lib"]), wheel("lib", "1"))
    index.add(wheel("app", "2", requires=["lib"]), wheel("lib", "9"), uploaded="2025-01-01")
    doubts = lock("2.5.1", "app==1").doubts
    assert mentions(doubts, "2020", "lib 9", "--prove", "--as-of 2020-01-01")
    assert not lock("2.5.1", "app").doubts
    assert not lock("2.5.1", "app==1", "lib==1").doubts


@pytest.fixture
def protobufs(index):
    index.add(torch_wheel("2.5.1"), *(wheel("protobuf", v) for v in ("3.20.3", "4.24.4")))
    index.add(*(wheel("onnx", v, requires=["protobuf"]) for v in ("1.11.0", "1.16.0")))


def test_a_limit_between_packages_follows_the_locked_release(lock, index, protobufs):
    index.add(wheel("app", "1", requires=["onnx<1.12"]))
    assert lock("2.5.1", "app").packages["protobuf"] == "3.20.3"
    assert lock("2.5.1", "onnx").packages["protobuf"] == "4.24.4"
    assert lock("2.5.1", "app", limits=False).packages["protobuf"] == "4.24.4"


def test_such_a_limit_gives_way_with_a_warning(lock, index, protobufs):
    index.add(wheel("new", "1", requires=["protobuf>=4"]))
    locked = lock("2.5.1", "onnx==1.11.0", "new")
    assert mentions(locked.notes, "warning: protobuf 4.24.4 is outside the limit protobuf<3.21")


def test_a_pin_by_address_is_checked_against_the_limits(lock, index):
    index.add(torch_wheel("2.1.2"), wheel("numpy", "1.26.4"), numpy := wheel("numpy", "2.0.0"))
    locked = lock("2.1.2", f"numpy @ {index.url}/{numpy.filename}")
    assert mentions(locked.notes, "warning: numpy 2.0.0 is outside the limit numpy<2")


def test_an_archive_with_a_build_number_is_no_later_release():
    assert str(file_version(DistFile("cffi-1.0.2-2.tar.gz", ""))) == "1.0.2.post2"
