"""What a lock holds, for a given index."""

import subprocess
import sys
from datetime import date

import pytest

from support.wheels import sdist, torch_wheel, wheel
from torchproof._errors import InputError, NetworkError
from torchproof._model.platform import LINUX, WINDOWS
from torchproof._resolve.problem import ConflictError

ON_LINUX, ON_WINDOWS = "cp311-cp311-manylinux2014_x86_64", "cp311-cp311-win_amd64"


def test_dependencies_come_from_the_targets_own_torch_wheel(lock, index):
    linux = torch_wheel("2.0.0", tag=ON_LINUX, requires=["cublas"])
    index.add(torch_wheel("2.0.0", tag=ON_WINDOWS), linux, wheel("cublas", "11", tag=ON_LINUX))
    assert lock("2.0.0", platform=WINDOWS).packages == {"torch": "2.0.0"}
    locked = lock("2.0.0")
    assert locked.packages == {"cublas": "11", "torch": "2.0.0"}
    assert locked.pins[1].hashes == (linux.sha256,)


@pytest.mark.parametrize("order", [1, -1])
def test_another_packages_differing_wheels_are_repaired(lock, index, order):
    builds = [
        wheel("ops", "1", tag=ON_LINUX, requires=["only-linux"]),
        wheel("ops", "1", tag=ON_WINDOWS, requires=["only-windows"]),
    ]
    index.add(torch_wheel("2.5.1"), wheel("only-linux", "1"), wheel("only-windows", "1"))
    index.add(*builds[::order])
    assert set(lock("2.5.1", "ops").packages) == {"torch", "ops", "only-linux"}
    assert set(lock("2.5.1", "ops", platform=WINDOWS).packages) == {"torch", "ops", "only-windows"}


def test_markers_and_extras_follow_the_target(lock, index):
    needs = ["colour; sys_platform == 'win32'", "fast; extra == 'speed'", "doc; extra == 'docs'"]
    index.add(torch_wheel("2.5.1"), wheel("tool", "1", requires=needs))
    index.add(*(wheel(name, "1") for name in ("colour", "fast", "doc")))
    assert set(lock("2.5.1", "tool[speed]").packages) == {"torch", "tool", "fast"}
    assert set(lock("2.5.1", "tool", platform=WINDOWS).packages) == {"torch", "tool", "colour"}


@pytest.mark.parametrize(
    ("torch", "platform", "numpy"),
    [("2.2.2", LINUX, "1.26.4"), ("2.3.1", LINUX, "2.1.0"), ("2.3.1", WINDOWS, "1.26.4")],
)
def test_the_numpy_limit_reaches_indirect_dependencies(lock, index, torch, platform, numpy):
    index.add(torch_wheel(torch), wheel("plot", "1", requires=["numpy"]))
    index.add(wheel("numpy", "1.26.4"), wheel("numpy", "2.1.0"))
    locked = lock(torch, "plot", platform=platform)
    assert locked.packages["numpy"] == numpy
    assert any("numpy<2" in note for note in locked.notes) == (numpy == "1.26.4")


def test_the_users_pin_beats_a_limit_with_a_warning(lock, index):
    index.add(torch_wheel("2.1.2"), wheel("numpy", "1.26.4"), wheel("numpy", "2.1.0"))
    assert lock("2.1.2", "numpy>=1.20").packages["numpy"] == "1.26.4"
    assert lock("2.1.2", "numpy", limits=False).packages["numpy"] == "2.1.0"
    pinned = lock("2.1.2", "numpy>=2")
    assert pinned.packages["numpy"] == "2.1.0"
    assert pinned.notes[0].startswith("warning: your numpy>=2 overrides")


@pytest.mark.parametrize(
    ("torch", "added"),
    [("1.0.0", "numpy"), ("1.4.0", "numpy"), ("1.10.2", "setuptools"), ("2.1.2", "packaging")],
)
def test_an_undeclared_dependency_is_added(lock, index, torch, added):
    index.add(torch_wheel(torch), wheel(added, "1"))
    assert lock(torch).packages == {added: "1", "torch": torch}


def test_a_companion_that_declares_no_torch_is_still_matched(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("torchaudio", "2.5.1"), wheel("torchaudio", "2.11.0"))
    assert lock("2.5.1", "torchaudio").packages["torchaudio"] == "2.5.1"


def test_the_pytorch_index_supplies_only_torchs_own_packages(lock, index):
    tag = "cp311-cp311-linux_x86_64"
    index.add(
        torch_wheel("2.1.2+cu118", tag=tag, requires=["requests"]),
        wheel("torchvision", "0.16.2+cu118", tag=tag, requires=["torch==2.1.2+cu118"]),
        wheel("torchvision", "0.17.0+cu118", tag=tag, requires=["torch==2.2.0+cu118"]),
        wheel("requests", "99"),
        folder="whl/cu118",
    )
    index.add(wheel("requests", "2.32"), wheel("models", "1", requires=["torchvision"]))
    index.add(wheel("torchvision", "0.16.2", requires=["torch==2.1.2"]))
    locked = lock("2.1.2", "models", variant="cu118", source="pytorch")
    assert locked.packages["torchvision"] == "0.16.2+cu118"
    assert locked.packages["requests"] == "2.32"
    assert {pin.name for pin in locked.pins if pin.url} == {"torch", "torchvision"}


def test_a_wheel_is_preferred_to_a_newer_release_that_needs_a_compiler(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("fast", "1", tag=ON_LINUX), sdist("fast", "2", "a.c"))
    index.add(sdist("pure", "1", "a.py"))
    assert lock("2.5.1", "fast").packages["fast"] == "1"
    (note,) = lock("2.5.1", "fast==2", "pure").notes
    assert note == "warning: fast 2 has no wheel, and its source probably needs a compiler"


def test_a_wheel_for_a_newer_glibc_raises_the_floor_and_says_so(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("mesh", "1", tag="cp311-cp311-manylinux_2_31_x86_64"))
    assert lock("2.5.1", "mesh").notes[0].startswith("needs glibc 2.31 or newer, for mesh")


def test_a_date_includes_its_own_day(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1"), uploaded="2021-01-01")
    index.add(wheel("lib", "2"), uploaded="2021-01-02")
    assert lock("2.5.1", "lib", as_of=date(2021, 1, 1)).packages["lib"] == "1"
    assert lock("2.5.1", "lib", as_of=date(2021, 1, 2)).packages["lib"] == "2"


def test_a_conflict_says_who_wants_what_and_what_resolves(lock, index):
    index.add(*(torch_wheel(version) for version in ("2.0.1", "2.1.2")))
    index.add(wheel("kernels", "1", requires=["torch==2.0.1"]))
    index.add(wheel("kernels", "2", requires=["torch==2.1.2"]))
    with pytest.raises(ConflictError) as caught:
        lock("2.1.2", "kernels==1")
    assert "this cell has torch 2.1.2 and kernels<=1 depends on torch==2.0.1" in caught.value.cause
    assert (
        caught.value.remedy == "These resolve: kernels==2 in place of kernels==1; or torch 2.0.1."
    )
    assert "file:" not in str(caught.value)


@pytest.mark.parametrize("trouble", ["html_only", "ignores_range", "no_hashes", 429, 503, "cut"])
def test_a_difficult_index_gives_the_same_lock(lock, index, trouble):
    torch, lib = torch_wheel("2.5.1", requires=["lib"]), wheel("lib", "1")
    index.add(torch, lib)
    index.html_only, index.ignores_range = trouble == "html_only", trouble == "ignores_range"
    index.gives_hashes = trouble != "no_hashes"
    if trouble in (429, 503, "cut"):
        for path in ("/torch/", "torch-2"):
            index.fail(path, trouble, times=2, headers={"Retry-After": "0"})
    assert [pin.hashes for pin in lock("2.5.1").pins] == [(lib.sha256,), (torch.sha256,)]


@pytest.mark.parametrize("status", [401, 500])
def test_a_failing_page_is_never_called_a_conflict(lock, index, monkeypatch, status):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    index.add(torch_wheel("2.5.1", requires=["lib"]), wheel("lib", "1"))
    index.fail("/lib/", status)
    with pytest.raises(NetworkError):
        lock("2.5.1")


def test_advice_keeps_to_the_limits_of_the_torch_it_names(lock, index):
    index.add(*(torch_wheel(version) for version in ("2.2.1", "2.2.2", "2.3.0", "2.3.1")))
    index.add(wheel("numpy", "1.26.4"), wheel("numpy", "2.1.0"))
    index.add(wheel("vision", "1", requires=["numpy>=2"]))
    with pytest.raises(ConflictError, match="numpy<2 is torchproof's limit") as caught:
        lock("2.2.2", "vision")
    assert caught.value.remedy == "These resolve: torch 2.3.0."


def test_a_package_that_the_target_lacks_is_told_in_one_line(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1"))
    index.add(*(wheel("lib", f"2.{n}", requires_python=f">=3.{n}") for n in range(15, 20)))
    with pytest.raises(ConflictError) as caught:
        lock("2.5.1", "lib>=2")
    assert caught.value.cause == (
        "You require lib>=2, and no such release has a file for Python 3.11 on linux-x86_64; "
        "the newest that has is 1."
    )


def test_a_yanked_companion_is_taken_where_it_is_the_only_match(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("torchvision", "0.1.6"))
    index.add(wheel("torchvision", "0.20.1"), yanked=True)
    assert lock("2.5.1", "torchvision").packages["torchvision"] == "0.20.1"


def test_a_source_that_does_not_build_is_traced_to_what_was_asked_for(lock, index):
    broken = sdist("broken", "1", "a.py", metadata="1.0")  # so uv must build it, and can't
    index.add(torch_wheel("2.5.1"), wheel("app", "1", requires=["broken"]), broken)
    with pytest.raises(ConflictError, match="its source doesn't build") as caught:
        lock("2.5.1", "app")
    assert caught.value.packages == ("broken", "app")


def test_threads_may_look_for_uv_at_once_in_a_new_process():
    script = """
import sysconfig, time
from concurrent.futures import ThreadPoolExecutor
fill = sysconfig._init_posix
sysconfig._init_posix = lambda table: (time.sleep(0.1), fill(table))
from torchproof._store.uv import find_uv_bin
list(ThreadPoolExecutor(4).map(lambda _: find_uv_bin(), range(4)))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_maintenance_page_is_neither_a_conflict_nor_remembered(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1"))
    for page in ("/torch/$", "/lib/$"):
        index.fail(page, b'<h1>Back soon</h1><a href="/status">status</a>')
        with pytest.raises(NetworkError, match="not an index page"):
            lock("2.5.1", "lib")
        index.recover()
    assert lock("2.5.1", "lib").packages["lib"] == "1"


def test_a_package_with_no_files_is_a_conflict(lock, index):
    index.add(torch_wheel("2.5.1"))
    index.fail("/lib/$", b"<h1>Links for lib</h1>")
    with pytest.raises(ConflictError):
        lock("2.5.1", "lib")


def test_an_addition_that_the_index_lacks_is_a_warning(lock, index):
    index.add(torch_wheel("2.1.2"))
    locked = lock("2.1.2", as_of=date.max)
    assert locked.packages == {"torch": "2.1.2"}
    assert locked.notes[0].startswith("warning: packaging is not on the index")


def test_a_secret_in_an_address_never_reaches_the_lock(lock, index, monkeypatch):
    index.add(torch_wheel("2.5.1"))
    index.add(wheel("lib", "1"), folder="private-folder")
    address = index.root + index.entries[-1].path
    locked = lock("2.5.1", f"lib @ {address}?token=hunter2")
    assert locked.pins[0].url == address
    assert "without the token" in locked.notes[0]
    monkeypatch.setenv("INDEX_TOKEN", "private-folder")
    with pytest.raises(InputError, match="holds a secret"):
        lock("2.5.1", f"lib @ {address}")


def test_a_misspelt_extra_gets_a_warning(lock, index):
    index.add(torch_wheel("2.5.1"), wheel("lib", "1", requires=["torch; extra == 'with_gpu'"]))
    assert lock("2.5.1", "lib[With-GPU,cpu]").notes == ("warning: lib 1 has no extra named cpu",)


def test_a_repository_out_of_reach_is_never_a_conflict(lock, tmp_path):
    with pytest.raises(NetworkError, match="git can't fetch it"):
        lock("2.5.1", f"lib @ git+{tmp_path.as_uri()}/lib.git")
