import os
import sys

import pytest
from msgspec.structs import replace

from support.cli import PYTHON
from support.store import (
    SUBDIR,
    cache_bytes,
    cache_files,
    conda_package,
    lock_of,
    output_of,
    published,
    version_in,
)
from support.wheels import Wheel, wheel
from torchproof._errors import NetworkError, ToolError
from torchproof._index import conda
from torchproof._model.config import Mirrors
from torchproof._store import copies, pythons
from torchproof._store.inventory import prune, take_inventory
from torchproof._store.pythons import find_interpreter
from torchproof._store.store import Store

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="its Pythons are shell scripts")
REAL_PYTHON = f'#!/bin/sh\nexec "{os.path.realpath(sys.executable)}" "$@"\n'


@pytest.fixture
def channel(tmp_path):
    return tmp_path / "my channel"


@pytest.fixture
def conda_lock(channel):
    files = {"bin/python": REAL_PYTHON, "bin/where": "#!/bin/sh\necho /placeholder\n", "lib/a": "1"}
    return lock_of(conda_pins=[conda_package(channel, "base", files, with_prefix=["bin/where"])])


@posix_only
def test_a_conda_lock_is_built_copied_repaired_and_pruned(channel, conda_lock, monkeypatch):
    monkeypatch.setattr(copies, "add_pip", lambda *_: None)
    store = Store(Mirrors(conda_forge=str(channel)))
    with store.lease(conda_lock) as first, store.private_copy(first) as copy:
        assert first.kind == copy.kind == "conda"
        assert [output_of(e.root / "bin/where") for e in (first, copy)] == [
            str(first.root),
            str(copy.root),
        ]
        (first.root / "lib/a").write_text("altered")
    with store.lease(conda_lock) as second:
        assert (second.root / "lib/a").read_text() == "1"
    prune()
    assert cache_bytes() < 100


@posix_only
def test_a_cached_package_with_another_hash_is_refused(channel, conda_lock):
    store = Store(Mirrors(conda_forge=str(channel)))
    with store.lease(conda_lock):
        pass
    other = replace(conda_lock, conda_pins=(replace(conda_lock.conda_pins[0], sha256="0" * 64),))
    with pytest.raises(ToolError, match="does not match the lock"), store.lease(other):
        pass


@posix_only
def test_conda_downloads_retry_and_keep_no_credentials(index, channel, conda_lock):
    index.credentials = "me:s3cr3t"
    store = Store(Mirrors(conda_forge=index.root.replace("://", "://me:s3cr3t@") + "/forge"))
    with pytest.raises(NetworkError, match="404") as caught, store.lease(conda_lock):
        pass
    assert "s3cr3t" not in str(caught.value)
    name = conda_lock.conda_pins[0].filename
    content = (channel / SUBDIR / name).read_bytes()
    index.add(Wheel("base", "1.0", name, content), folder=f"forge/{SUBDIR}")
    index.fail(name, "cut", times=1)
    with store.lease(conda_lock) as environment:
        assert "s3cr3t" not in next(environment.root.glob("conda-meta/*.json")).read_text()


def test_a_private_channel_is_read_and_its_credentials_are_not_kept(index, channel, conda_lock):
    index.credentials = "me:s3cr3t@word"
    listing = (channel / SUBDIR / "repodata.json").read_bytes()
    index.add(Wheel("", "", "repodata.json", listing), folder=f"forge/{SUBDIR}")
    url = index.root.replace("://", "://me:s3cr3t%40word@") + "/forge"
    assert [record.file_name for record in conda.query(url, [SUBDIR], ["base"])] == [
        conda_lock.conda_pins[0].filename
    ]
    assert [path for path in cache_files() if b"s3cr3t" in path.read_bytes()] == []


@posix_only
def test_a_python_that_is_not_installed_is_fetched_and_kept_for_its_users(store, index, channel):
    conda_package(channel, "python", {"bin/python": REAL_PYTHON}, version="3.99.1")
    mirrors = Mirrors(conda_forge=str(channel))
    lock = replace(
        published(index, alpha := wheel("alpha", "1.0")), cell=lock_of(alpha, python="3.99").cell
    )
    with Store(mirrors).lease(lock):
        pass
    with Store(mirrors).lease(lock) as environment:
        prune()
        assert [entry.kind for entry in take_inventory().entries] == ["environment", "python"]
        assert version_in(environment, "alpha") == "1.0"
    prune()
    assert take_inventory().entries == ()
    with pytest.raises(ToolError, match=r"Python 3\.98 is not installed, and conda-forge has none"):
        find_interpreter("3.98", mirrors)


@posix_only
def test_shims_and_unfit_pythons_are_passed_over(tmp_path, monkeypatch):
    def program(folder, script):
        path = tmp_path / folder / "python3.99"
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    def answer(standard="true", machine=None):
        machine = machine or os.uname().machine
        facts = f'"version": "3.99", "path": "", "machine": "{machine}", "standard": {standard}'
        return f"echo '{{{facts}}}'"

    on_path = [
        program("shims", answer()),
        program("no-ssl", "echo 'No module named _ssl' >&2; exit 1"),
        program("free-threaded", answer(standard="false")),
        program("emulated", answer(machine="s390x")),
    ]
    monkeypatch.setenv("PATH", os.pathsep.join(str(path.parent) for path in on_path))
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path))
    assert pythons.installed_interpreter("3.99") is None
    program("versions/3.99.9/bin", answer())
    newest = program("versions/3.99.10/bin", answer())
    assert pythons.installed_interpreter("3.99") == newest.resolve()


def test_the_running_python_is_found_outside_its_venv():
    code = "import sys; print(sys.prefix == sys.base_prefix, '%d.%d' % sys.version_info[:2])"
    assert output_of(find_interpreter(PYTHON, Mirrors()), "-c", code) == f"True {PYTHON}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "settings",
    [
        "channel_alias: https://mirror.example/all/",
        "custom_channels:\r\n  conda-forge: https://mirror.example/all",
        "mirrored_channels: {conda-forge: [https://mirror.example/all/conda-forge]}",
        "channels: [defaults, 'https://mirror.example/${PLACE}/conda-forge/']",
    ],
)
def test_the_channel_follows_the_users_settings(settings, encoding, tmp_path, monkeypatch):
    (tmp_path / "condarc").write_bytes(settings.encode(encoding))
    monkeypatch.setenv("MAMBARC", str(tmp_path / "condarc"))
    monkeypatch.setenv("PLACE", "all")
    assert conda.channel_url(Mirrors()) == "https://mirror.example/all/conda-forge"
    assert (
        conda.channel_url(Mirrors(conda_forge="https://own.example/c/")) == "https://own.example/c"
    )


def test_a_channel_in_an_unknown_users_home_is_a_plain_folder():
    assert conda.channel_url(Mirrors(conda_forge="~no-such-user/c")).endswith("no-such-user/c")
