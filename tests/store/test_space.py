import errno
import random
import time

import pytest
from msgspec.structs import replace

from support.cli import torchproof
from support.store import (
    MB,
    cache_bytes,
    heavy_wheel,
    installed,
    lock_of,
    published,
    start_lease,
    version_in,
)
from support.wheels import wheel
from torchproof._errors import ToolError
from torchproof._model.config import Mirrors
from torchproof._store import holds, install_wheels
from torchproof._store.inventory import prune, take_inventory
from torchproof._store.store import Store
from torchproof._system import disk
from torchproof._system.files import cache_dir, work_dir, write_atomic
from torchproof._system.memo import remembered


@pytest.fixture
def locks(index):
    return [published(index, heavy_wheel(name, 2 * MB)) for name in ("a", "b", "c", "d")]


def use(store, *locks):
    for lock in locks:
        with store.lease(lock) as environment:
            assert installed(environment, "*/data.bin").stat().st_size == 2 * MB


def test_a_budget_evicts_the_least_recently_used(store, locks):
    a, b, c, _ = locks
    limited = Store(Mirrors(), disk_budget=8 * MB)
    use(limited, a, b, a, c)
    assert [limited.has(lock) for lock in (a, b, c)] == [True, False, True]
    assert cache_bytes() < 5 * MB


@pytest.mark.parametrize("sizes_known", [True, False])
def test_a_budget_below_one_environment_still_finishes(store, locks, sizes_known):
    limited = Store(Mirrors(), disk_budget=MB)
    for lock in locks[:2]:
        use(limited, lock if sizes_known else replace(lock, size=0))
        assert cache_bytes() < MB


def test_a_matrix_larger_than_the_disk_finishes(store, locks, monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda: 5 * MB - cache_bytes())
    use(store, *locks)
    assert [store.has(lock) for lock in locks] == [False, False, False, True]
    assert cache_bytes() < 3 * MB


def test_eviction_spares_the_packages_of_the_next_build(store, index):
    common = heavy_wheel("common", 2 * MB)
    limited = Store(Mirrors(), disk_budget=3 * MB)
    first = published(index, common, wheel("one", "1.0"))
    use(limited, first)
    index.add(two := wheel("two", "1.0"))
    index.requests.clear()
    use(limited, lock_of(two, common))
    assert not limited.has(first)
    assert not [path for path in index.requests if "common-1.0" in path]


def test_fits_beside_counts_only_what_is_in_use(store, locks):
    a, b, *_ = locks
    limited = Store(Mirrors(), disk_budget=6 * MB)
    with limited.lease(a):
        assert (limited.fits_beside(a), limited.fits_beside(b)) == (True, False)
        assert store.fits_beside(b)
    assert limited.fits_beside(b)


def test_too_little_disk_is_said_before_any_download(store, index, locks, monkeypatch):
    monkeypatch.setattr(disk, "free_bytes", lambda: MB)
    assert not store.fits_beside(locks[0])
    with pytest.raises(ToolError, match=r"needs at least 3\.0 MB, and only 1\.0 MB is free"):
        use(store, locks[0])
    assert index.requests == []


def test_a_disk_that_fills_during_a_build_is_cleared_once(store, locks, monkeypatch):
    a, b, *_ = locks
    use(store, a)
    real = install_wheels.install_pins

    def full_while_a_is_there(*arguments):
        if store.has(a):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments)

    monkeypatch.setattr(install_wheels, "install_pins", full_while_a_is_there)
    with store.lease(a), pytest.raises(ToolError, match="the disk is full"):
        use(store, b)
    use(store, b)


def test_a_read_only_cache_serves_what_it_has(store, locks, monkeypatch):
    use(store, locks[0])

    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    monkeypatch.setattr(holds, "try_lock", refuse)  # permissions would not stop root
    with store.in_use():
        use(Store(Mirrors(), disk_budget=1), locks[0])
        with pytest.raises(ToolError, match=r"(?s)Read-only file system.*TORCHPROOF_CACHE"):
            use(store, locks[1])
    assert len(take_inventory().entries) == 1


def test_two_runs_build_once_and_prune_leaves_them_alone(store, index, locks):
    a, b, *_ = locks
    use(store, b)
    remembered("topic", "key", int, lambda: 1)
    with start_lease(a) as first, start_lease(a) as second:
        prune()
        assert first.stdout.readline() == second.stdout.readline() != ""
        left = torchproof("cache", "prune", "--json", code=0).json["entries"]
        assert [(entry["name"], entry["in_use"]) for entry in left] == [(a.cell.id, True)]
        assert remembered("topic", "key", int, lambda: 2) == 1
        with store.lease(a) as environment:
            assert version_in(environment, "a") == "1.0"
    assert prune() > 2 * MB
    assert cache_bytes() < 1000


def test_a_killed_build_is_never_used(store, index):
    files = {f"many/m{number}.py": str(number) for number in range(300)}
    lock = published(index, wheel("many", "1.0", files=files), heavy_wheel("big"))
    started = time.monotonic()
    with store.lease(lock):
        seconds = time.monotonic() - started
    moments = random.Random(7)
    for _ in range(6):
        prune()
        with start_lease(lock) as child:
            time.sleep(moments.uniform(0, seconds))
            child.kill()
        with store.lease(lock) as environment:
            assert len(list(installed(environment, "many").glob("m*.py"))) == 300
            assert installed(environment, "big/data.bin").stat().st_size == MB


def test_prune_removes_only_what_torchproof_made(store, locks):
    own = ["uv/archive-v0/x/a.py", "envs/mine/a", "answers/exam/1.json", "slurm/job.sh", "notes"]
    own += ["store-v1/envs/mine/a"]
    for name in own:
        (cache_dir() / name).parent.mkdir(parents=True, exist_ok=True)
        (cache_dir() / name).write_text("mine")
    with store.in_use():
        use(store, locks[0])
        remembered("exam", "key", int, lambda: 1)
        write_atomic(work_dir("exchange") / "sample.pt", bytes(MB))
    assert "Freed 3." in torchproof("cache", "prune", code=0).stdout
    assert {(cache_dir() / name).read_text() for name in own} == {"mine"}
    assert remembered("exam", "key", int, lambda: 2) == 2
    assert cache_bytes() < 1000


def test_info_and_prune_to_a_size(store, locks):
    assert torchproof("cache", "prune", "--json", code=0).json["freed"] == 0
    assert list(cache_dir().iterdir()) == []
    use(store, *locks[:2])
    info = torchproof("cache", "info", "--json", code=0).json
    assert (info["format"], info["path"]) == (1, str(cache_dir()))
    assert 4 * MB < info["size"] < 5 * MB
    kept = torchproof("cache", "prune", "--keep", "3MB", code=0).stdout
    assert [lock.cell.id in kept for lock in locks[:2]] == [False, True]
    assert '"20GB"' in torchproof("cache", "prune", "--keep", "lots", code=2).stderr
