import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from support.store import (
    cache_files,
    heavy_wheel,
    installed,
    lock_of,
    output_of,
    published,
    sdist,
    version_in,
)
from support.wheels import wheel
from torchproof._errors import NetworkError, ToolError
from torchproof._model.config import Mirrors
from torchproof._store import copies, install_wheels, inventory
from torchproof._store.install_wheels import tool_python
from torchproof._store.store import Store
from torchproof._store.uv import UninstallableError
from torchproof._system.files import cache_dir

PASSWORD = "s3cr3t%40word"


def failure(store, lock):
    with pytest.raises(ToolError) as caught, store.lease(lock):
        pass
    assert not store.has(lock)
    return caught.value


def scripted(name):
    return wheel(
        name,
        "1.0",
        files={
            f"{name}/cli.py": "import sys\ndef main(): print(ascii(sys.prefix))\n",
            f"{name}-1.0.dist-info/entry_points.txt": f"[console_scripts]\nwhere={name}.cli:main\n",
        },
    )


def test_builds_exactly_the_lock_and_reuses_it_offline(store, index):
    lock = published(index, wheel("alpha", "1.0", requires=["unlocked"]))
    index.add(wheel("alpha", "2.0"))
    assert not store.has(lock)
    with store.lease(lock) as first:
        names = [path.name for path in first.root.rglob("*.dist-info")]
        assert (version_in(first, "alpha"), names) == ("1.0", ["alpha-1.0.dist-info"])
        output_of(first.python, "-m", "compileall", installed(first, "alpha"))
    index.requests.clear()
    with Store(Mirrors()).lease(replace(lock, notes=("a comment",))) as second:
        assert second == first
    assert store.has(lock)
    assert not store.has(replace(lock, cell=replace(lock.cell, python="3.6")))
    assert index.requests == []


def test_environments_share_files(store, index):
    common, other = wheel("common", "1.0"), wheel("other", "1.0")
    with store.lease(published(index, common, other)) as both:
        index.requests.clear()
        with store.lease(lock_of(common)) as one:
            assert installed(one, "common/__init__.py").samefile(
                installed(both, "common/__init__.py")
            )
    assert index.requests == []


@pytest.mark.parametrize(
    "alter",
    [
        lambda path: path.write_text("__version__ = '6.6'\n"),
        lambda path: path.unlink(),
        lambda path: path.with_name("extra.py").touch(),
    ],
    ids=["edited", "deleted", "added"],
)
def test_an_altered_environment_is_built_again(store, index, alter, caplog):
    lock = published(index, wheel("alpha", "1.0"))
    with store.lease(lock) as first:
        assert store.is_intact(first)
        alter(installed(first, "alpha/__init__.py"))
        assert not store.is_intact(first)
    with store.lease(lock) as second:
        assert version_in(second, "alpha") == "1.0"
    assert not first.root.exists()


def test_an_edit_in_one_environment_never_reaches_a_new_one(store, index):
    common = wheel("common", "1.0")
    with store.lease(published(index, common)) as first:
        installed(first, "common/__init__.py").write_text("__version__ = '6.6'\n")
    index.add(other := wheel("other", "1.0"))
    with store.lease(lock_of(other, common)) as second:
        assert version_in(second, "common") == "1.0"


@pytest.mark.parametrize("loss", ["altered", "evicted"])
def test_a_package_from_a_folder_is_unpacked_again(tmp_path, loss):
    alpha, kept = wheel("alpha", "1.0"), wheel("kept", "1.0")
    for each in (alpha, kept):
        (tmp_path / each.name).mkdir()
        (tmp_path / each.name / each.filename).write_bytes(each.content)
        (tmp_path / each.name / "index.html").write_text(f'<a href="{each.filename}">file</a>')
    store = Store(Mirrors(pypi=tmp_path.as_uri()))
    with store.lease(lock_of(kept)):
        with store.lease(lock_of(alpha)) as first:
            if loss == "altered":
                installed(first, "alpha/__init__.py").write_text("__version__ = '6.6'\n")
        if loss == "evicted":
            inventory.prune()
        with store.lease(lock_of(alpha)) as second:
            assert version_in(second, "alpha") == "1.0"


def test_a_moved_cache_is_not_trusted(store, index, monkeypatch, tmp_path):
    lock = published(index, scripted("alpha"))
    with store.lease(lock):
        pass
    monkeypatch.setenv("TORCHPROOF_CACHE", str(shutil.move(cache_dir(), tmp_path / "moved")))
    with store.lease(lock) as moved:
        assert output_of(moved.python.with_name("where")) == ascii(str(moved.root))


def test_a_private_copy_can_be_wrecked(store, index, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHPROOF_CACHE", str(tmp_path / "my caché's 目录"))
    lock = published(index, scripted("alpha"), heavy_wheel("big"))
    index.add(wheel("alpha", "2.0"))
    with store.lease(lock) as shared:
        with store.private_copy(shared) as copy:
            assert output_of(copy.python.with_name("where")) == ascii(str(copy.root))
            for name in ("big/data.bin", "big/__init__.py"):
                with installed(copy, name).open("a") as file:
                    file.write("oops")
            output_of(copy.python.with_name("pip"), "install", "--no-cache-dir", "alpha==2.0")
            assert version_in(copy, "alpha") == "2.0"
        assert store.is_intact(shared)
        assert version_in(shared, "alpha") == "1.0"
    assert not copy.root.exists()


def test_a_write_to_a_huge_file_of_a_copy_is_caught(store, index, monkeypatch):
    lock = published(index, heavy_wheel("big"))
    monkeypatch.setattr(copies, "HUGE_BYTES", 100_000)
    monkeypatch.setattr(copies, "add_pip", lambda *_: None)
    with store.lease(lock) as shared:
        with store.private_copy(shared) as copy:
            installed(copy, "big/data.bin").write_bytes(b"oops")
        reached_it = installed(shared, "big/data.bin").stat().st_size == 4  # unless cloned
        assert store.is_intact(shared) != reached_it
    with store.lease(lock) as again:
        assert installed(again, "big/data.bin").stat().st_size == 1_000_000


def test_a_write_during_another_build_is_caught(store, index, monkeypatch):
    common, real = wheel("common", "1.0"), install_wheels.install_pins
    index.add(other := wheel("other", "1.0"))
    with store.lease(published(index, common)) as first:

        def install_and_edit(*arguments):
            real(*arguments)
            installed(first, "common/__init__.py").write_text("__version__ = '6.6'\n")

        monkeypatch.setattr(install_wheels, "install_pins", install_and_edit)
        with store.lease(lock_of(other, common)) as second:
            assert version_in(second, "common") == "1.0"


def test_a_lease_may_end_on_another_thread(store, index):
    lock = published(index, wheel("alpha", "1.0"))
    leases = [store.lease(lock) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        environments = set(pool.map(lambda lease: lease.__enter__(), leases))
    for lease in leases:
        lease.__exit__(None, None, None)
    assert len(environments) == 1
    assert not list(cache_dir().rglob("*.hold"))


@pytest.mark.parametrize("cached", [False, True])
@pytest.mark.parametrize("gives_hashes", [False, True])
def test_a_file_with_another_hash_is_refused(store, index, cached, gives_hashes):
    index.gives_hashes = gives_hashes
    served = published(index, wheel("alpha", "1.0"))
    if cached:
        with store.lease(served):
            pass
    locked = wheel("alpha", "1.0", files={"alpha/more.py": ""})
    error = failure(store, lock_of(locked))
    assert "hash of alpha==1.0 does not match" in error.cause
    assert f"expected sha256:{locked.sha256}" in error.cause
    assert not isinstance(error, UninstallableError)


@pytest.mark.parametrize(
    ("path", "how"),
    [
        ("/simple/alpha/$", 503),
        ("/simple/alpha/$", 401),
        (".whl", 404),
        (".whl", 429),
        (".whl", "cut"),
    ],
)
def test_a_failing_index_is_never_the_locks_fault(store, index, path, how):
    lock = published(index, heavy_wheel("alpha"))
    index.fail(path, how)
    assert isinstance(failure(store, lock), NetworkError)


def test_an_index_that_is_down_or_lacks_the_release(store, index):
    index.add(wheel("alpha", "2.0"))
    for lock in (lock_of(wheel("alpha", "1.0")), lock_of(wheel("unknown", "1.0"))):
        assert "the lock came from" in failure(store, lock).remedy
    index.stop()
    assert isinstance(failure(store, lock_of(wheel("beta", "1.0"))), NetworkError)


def test_a_cut_off_download_is_tried_again(store, index, monkeypatch):
    monkeypatch.delenv("UV_HTTP_RETRIES")
    index.html_only = index.ignores_range = True
    lock = published(index, heavy_wheel("alpha"))
    index.fail(".whl", "cut", times=2)
    with store.lease(lock) as environment:
        assert version_in(environment, "alpha") == "1.0"


def test_an_sdist_is_built(store, index):
    built = wheel("alpha", "1.0")
    backend = (
        "def build_wheel(folder, *_, **__):\n"
        f"    open(folder + '/{built.filename}', 'wb').write({built.content!r})\n"
        f"    return '{built.filename}'\n"
    )
    lock = published(index, sdist("alpha", backend))
    for _ in range(2):
        with store.lease(lock) as environment:
            assert version_in(environment, "alpha") == "1.0"
            installed(environment, "alpha/__init__.py").write_text("oops")


def test_an_sdist_that_fails_is_the_locks_own_fault(store, index):
    backend = "def build_wheel(*_, **__): raise RuntimeError('no Fortran compiler')"
    error = failure(store, published(index, sdist("alpha", backend)))
    assert isinstance(error, UninstallableError)
    assert (
        error.cause == "alpha==1.0 failed to build from source: RuntimeError: no Fortran compiler"
    )


def test_a_wheel_for_another_platform_is_the_locks_own_fault(store, index):
    lock = published(index, wheel("alpha", "1.0", tag="py3-none-linux_s390x"))
    assert isinstance(failure(store, lock), UninstallableError)


def test_credentials_are_used_and_never_kept(store, index):
    index.credentials = "me:s3cr3t@word"
    root = index.root.replace("://", f"://me:{PASSWORD}@")
    torch, plain = wheel("torch", "2.0.0+cpu"), wheel("plain", "1.0")
    index.add(torch, folder="whl/cpu")
    by_url = lock_of(torch)
    by_url = replace(
        by_url, pins=(replace(by_url.pins[0], url=index.root + index.entries[0].path),)
    )
    with Store(Mirrors(pytorch=f"{root}/whl")).lease(by_url) as environment:
        assert version_in(environment, "torch") == "2.0.0+cpu"
    private = Store(Mirrors(pypi=f"{root}/simple"))
    with private.lease(published(index, plain)):
        pass
    index.fail("other", 500)
    assert "s3cr3t" not in str(failure(private, published(index, wheel("other", "1.0"))))
    assert [path for path in cache_files() if b"s3cr3t" in path.read_bytes()] == []


def test_a_tool_is_installed_once_with_its_dependencies(store, index):
    index.add(wheel("tool", "1.0", requires=["helper"]), wheel("helper", "3.0"))
    python = tool_python(["tool>=1"], Mirrors())
    index.stop()
    assert tool_python(["tool>=1"], Mirrors()) == python
    assert output_of(python, "-c", "import helper; print(helper.__version__)") == "3.0"


def test_origin_names_the_cache_and_loads_nothing_heavy(store, monkeypatch, tmp_path):
    code = (
        "import sys; from torchproof._store.store import Store; "
        "print(Store(None).origin, {'rattler', 'requests'} & set(sys.modules))"
    )
    assert output_of(sys.executable, "-c", code) == f"{store.origin} set()"
    monkeypatch.setitem(os.environ, "TORCHPROOF_CACHE", str(tmp_path))
    assert Store(Mirrors()).origin != store.origin
