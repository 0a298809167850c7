"""A Python that finds its libpython only through LD_LIBRARY_PATH, as on a self-hosted runner."""

import logging
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from support.cli import PYTHON
from support.store import published, version_in
from support.wheels import wheel
from torchproof._probing.running import probe_variables
from torchproof._store import pythons
from torchproof._system import process

LIBRARY = sysconfig.get_config_var("INSTSONAME") or ""
BASE = Path(sys.base_prefix)


@pytest.fixture
def moved(tmp_path, monkeypatch):
    """Its prefix. It comes first among the Pythons, and its library has a name of its own."""
    program = (BASE / f"bin/python{PYTHON}").read_bytes() if sys.platform == "linux" else b""
    if not (LIBRARY.encode() in program and (BASE / "lib" / LIBRARY).exists()):
        pytest.skip("needs a Python for Linux that was built with --enable-shared")
    prefix, name = tmp_path / "moved", LIBRARY[:-1] + "9"
    (prefix / "bin").mkdir(parents=True)
    (prefix / "lib").mkdir()
    python = prefix / f"bin/python{PYTHON}"
    python.write_bytes(program.replace(LIBRARY.encode(), name.encode()))
    python.chmod(0o755)
    shutil.copy(BASE / "lib" / LIBRARY, prefix / "lib" / name)
    (prefix / f"lib/python{PYTHON}").symlink_to(BASE / f"lib/python{PYTHON}")
    others = list(pythons._candidates(PYTHON))
    monkeypatch.setattr(pythons, "_candidates", lambda _: [python, *others])
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}/toolkit:{prefix}/lib")
    return prefix


def probed(environment):
    """The prefix of the environment's Python, and the library path, as a probe sees them."""
    code = "import alpha, os, sys; print(sys.base_prefix, os.environ.get('LD_LIBRARY_PATH'))"
    variables = probe_variables(environment, scrub=True)
    done = process.run([environment.python, "-c", code], env=variables)
    assert done.ok, done.stderr
    return done.stdout.split()


def test_probes_keep_its_own_library_folder_and_no_other(moved, store, index):
    lock = published(index, wheel("alpha", "1.0"))
    with store.lease(lock) as shared, store.private_copy(shared) as copy:
        assert probed(shared) == probed(copy) == [str(moved), f"{moved}/lib"]


def test_it_is_passed_over_if_that_folder_would_bring_more(moved, store, index, caplog):
    (moved / "lib/libcudart.so.12").touch()
    with caplog.at_level(logging.INFO), store.lease(published(index, wheel("alpha", "1.0"))) as env:
        assert probed(env) == [str(BASE), "None"]
    assert f"not using {moved}" in caplog.text
    assert "LD_LIBRARY_PATH" in caplog.text


def test_its_environment_is_built_anew_once_the_variable_is_gone(moved, store, index, monkeypatch):
    lock = published(index, wheel("alpha", "1.0"))
    with store.lease(lock) as first:
        assert version_in(first, "alpha") == "1.0"
    monkeypatch.delenv("LD_LIBRARY_PATH")
    with store.lease(lock) as second:
        assert probed(second) == [str(BASE), "None"]
