from datetime import date

import pytest
from msgspec.structs import replace

from torchproof._errors import InputError, ToolError
from torchproof._model.platform import LINUX
from torchproof._records.locks import format_lock
from torchproof._resolve.conda import locker
from torchproof._resolve.conda.locker import CondaLocker
from torchproof._resolve.problem import ConflictError, Needs, Problem

# The same test with conda-lock itself.
BOTH = pytest.mark.parametrize("solver", ["stand-in", pytest.param("real", marks=pytest.mark.real)])


def files(lock):
    return {pin.name: pin.filename for pin in lock.conda_pins}


def noted(lock, text):
    return any(text in note for note in lock.notes)


@BOTH
def test_a_cpu_cell_has_the_cpu_build_and_names_no_address(lock, channel, solver):
    locked = lock("torchvision")
    assert files(locked)["pytorch"] == "pytorch-2.5.1-cpu_mkl_py311_0.tar.bz2"
    assert set(locked.packages) == {"mkl", "numpy", "python", "pytorch", "torchvision"}
    on_disk = [channel.folder / pin.subdir / pin.filename for pin in locked.conda_pins]
    assert locked.size == sum(path.stat().st_size for path in on_disk)
    assert "://" not in format_lock(locked)
    assert lock.asked == []


@BOTH
def test_a_cuda_cell_has_its_own_runtime_whatever_the_host_has(lock, monkeypatch, solver):
    monkeypatch.setenv("CONDA_OVERRIDE_CUDA", "11.0")
    locked = lock(variant="cu120")
    assert "cuda120" in files(locked)["pytorch"]
    assert locked.packages["cuda-version"] == "12.0"


def test_a_later_runtime_on_request_is_noted(lock):
    locked = lock(variant="cu120", conda=("cuda-version=12.9",))
    assert noted(locked, "built for CUDA 12.0 and runs on cuda-version 12.9")


@BOTH
def test_a_later_glibc_is_assumed_only_where_needed(lock, channel, solver):
    channel.add("tool", "1")
    channel.add("tool", "2", "0", "__glibc >=2.34")
    assert lock(conda=("tool",)).packages["tool"] == "1"
    assert noted(lock(conda=("tool=2",)), "needs glibc 2.34")


@BOTH
def test_as_of_counts_the_day_itself(lock, solver):
    assert lock(torch="2.1.2", as_of=date(2024, 1, 31)).packages["numpy"] == "1.24.0"
    assert lock(torch="2.1.2", as_of=date(2024, 2, 1)).packages["numpy"] == "1.26.4"


def test_as_of_keeps_packages_from_before_times_were_recorded(lock, channel):
    channel.add("ancient", "1", day=None)
    assert "ancient" in lock(conda=("ancient",), as_of=date(2024, 12, 1)).packages


@BOTH
def test_a_lock_stays_put_down_to_the_build(lock, channel, solver):
    first = lock()
    channel.add("numpy", "2.2.0", "py311_0", "python 3.11.*")
    channel.add("mkl", "2024.2.2", "1")
    channel.add("tqdm", "4", "0", "python", subdir="noarch")
    second = lock("tqdm", previous=first)
    assert files(second) == files(first) | {"tqdm": "tqdm-4-0.tar.bz2"}


def test_only_what_must_move_moves(lock, channel):
    first = lock()
    channel.add("mkl", "2025.0.0")
    assert lock("numpy<2", previous=first).packages == first.packages | {"numpy": "1.26.4"}
    assert lock().packages["mkl"] == "2025.0.0"


def test_a_wheel_stays_a_wheel_when_the_channel_gains_it(lock, channel):
    first = lock("timm")
    channel.add("timm", "1", "0", "python")
    assert lock("timm", previous=first).digest == first.digest
    assert "timm" in files(lock("timm"))


def test_limits_bound_the_lock_and_add_nothing(lock):
    locked = lock(torch="2.1.2")
    assert (locked.packages["numpy"], locked.packages["mkl"]) == ("1.26.4", "2024.0.0")
    assert noted(locked, "mkl<2024.1")
    assert not noted(locked, "setuptools")
    assert lock(torch="2.1.2", limits=False).packages["mkl"] == "2024.2.2"


def test_a_pin_beats_a_limit_with_a_warning(lock):
    locked = lock("numpy==2.1.0", torch="2.1.2")
    assert (locked.packages["numpy"], locked.packages["mkl"]) == ("2.1.0", "2024.0.0")
    assert noted(locked, "warning: numpy 2.1.0")


def test_torchvision_is_matched_where_its_metadata_is_too_loose(lock, channel):
    channel.add("torchvision", "0.21.0", "0", "python", "pytorch")
    assert lock("torchvision").packages["torchvision"] == "0.20.1"


def test_constraints_bound_and_add_nothing(lock):
    packages = lock(constraints=("numpy<1.25", "torchvision<1")).packages
    assert packages["numpy"] == "1.24.0"
    assert "torchvision" not in packages


def test_what_the_channel_cannot_give_goes_to_pip(lock, channel):
    channel.add("pytables", "3.9", "0", "python")
    channel.add("typing_extensions", "4.9", "0", "python")
    channel.add("redis", "7")  # the server
    channel.add("timm", "0.9", "0", "python")
    channel.add("old", "1", "0", "python 3.8.*")
    channel.add("rich", "13", "0", "python")
    for_pip = ("redis", "timm==0.4.5", "old", "rich[jupyter]", "absent")
    locked = lock("Tables", "typing-extensions>=4", "x; os_name == 'nt'", *for_pip)
    [(requirements, provided)] = lock.asked
    assert sorted(requirements) == sorted(for_pip)
    assert provided == {
        "numpy": "2.1.0",
        "tables": "3.9",
        "torch": "2.5.1",
        "typing-extensions": "4.9",
    }
    assert noted(locked, "installed by pip, over the conda packages: absent, old, redis")


def test_an_export_from_other_channels_locks_with_each_change_told(lock):
    near = ("defaults::mkl=2024.0.0=h06a4308_1", "numpy=1.26.1")
    far = ("pytorch-mutex=1.0", "torchvision=0.8.2")
    locked = lock(conda=(*near, *far))
    assert (locked.packages["mkl"], locked.packages["numpy"]) == ("2024.0.0", "1.26.4")
    assert noted(locked, "loosened to mkl ==2024.0.0")
    assert noted(locked, "loosened to numpy 1.26.*")
    assert noted(locked, "the only channel")
    assert tuple(reason.partition(":")[0] for reason in locked.omitted) == far


def test_a_range_is_never_loosened(lock):
    with pytest.raises(ConflictError, match="no such numpy"):
        lock(conda=("numpy>=3",))


def test_a_malformed_spec_is_bad_input(lock):
    with pytest.raises(InputError, match="not a conda requirement"):
        lock(conda=("numpy >>= 1",))


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda pins: [p for p in pins if p.name != "numpy"], "needs numpy, which is missing"),
        (lambda pins: [replace(p, sha256="0" * 64) for p in pins], "another hash"),
        (lambda pins: [*pins, pins[0]], "locked twice"),
    ],
)
def test_a_wrong_answer_fails_verification(lock, monkeypatch, spoil, told):
    solve = locker.run_conda_lock
    monkeypatch.setattr(locker, "run_conda_lock", lambda *arguments: spoil(solve(*arguments)))
    with pytest.raises(ToolError, match=told):
        lock()


@pytest.mark.parametrize(("name", "told"), [("pytorch", "not a file for this"), ("numpy", "not 2")])
def test_another_variant_or_version_fails_verification(lock, monkeypatch, name, told):
    [wrong] = [pin for pin in lock(variant="cu118").conda_pins if pin.name == name]
    solve = locker.run_conda_lock
    monkeypatch.setattr(
        locker, "run_conda_lock", lambda *a: [wrong if p.name == name else p for p in solve(*a)]
    )
    with pytest.raises(ToolError, match=told):
        lock("numpy<2")


def test_the_locker_alone(channel):
    def solve(*requirements):
        problem = Problem("3.11", LINUX, Needs(requirements), preferred={"numpy": "1.24.0"})
        return CondaLocker(channel.mirrors).resolve(problem)

    versions = {name: str(record.version) for name, record in solve("torch<2.5").records.items()}
    assert (versions["pytorch"], versions["numpy"]) == ("2.1.2", "1.24.0")
    assert solve("absent").for_pip == ("absent",)
