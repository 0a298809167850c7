"""Locks of tiny packages, and ways to look at what the store made of them."""

import hashlib
import io
import json
import random
import subprocess
import sys
import tarfile
from pathlib import Path

from support.cli import PYTHON
from support.wheels import Wheel, wheel
from torchproof._model.cell import Cell
from torchproof._model.lock import CondaPin, Lock, Pin
from torchproof._model.platform import CONDA_SUBDIRS, host_platform
from torchproof._records.locks import format_lock
from torchproof._system.files import cache_dir

MB = 1_000_000
SUBDIR = CONDA_SUBDIRS[host_platform()]

_LEASE = """
import pathlib, sys
from torchproof._model.config import Mirrors
from torchproof._records.locks import parse_lock
from torchproof._store.store import Store
store = Store(Mirrors())
print("ready", flush=True)
with store.in_use(), store.lease(parse_lock(sys.argv[1], pathlib.Path())[0]) as environment:
    print(environment.root.name, flush=True)
    sys.stdin.read()
"""


def lock_of(*wheels, conda_pins=(), python=PYTHON):
    host = host_platform()
    source = "conda-forge" if conda_pins else "pypi"
    cell = Cell(
        python, "2.0.0", "cpu", host.os, host.arch, source, wheels[0].name if wheels else ""
    )
    pins = tuple(Pin(each.name, each.version, (each.sha256,)) for each in wheels)
    return Lock(cell, pins, tuple(conda_pins), size=sum(len(each.content) for each in wheels))


def published(index, *wheels):
    index.add(*wheels)
    return lock_of(*wheels)


def heavy_wheel(name, size=MB):
    return wheel(name, "1.0", files={f"{name}/data.bin": random.Random(name).randbytes(size)})


def sdist(name, backend):
    """A source release that builds with this code, and needs nothing else to."""
    project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    files = {
        "pyproject.toml": project,
        "backend.py": backend,
        "PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: 1.0\n",
    }
    content = _tar({f"{name}-1.0/{path}": text for path, text in files.items()}, "gz")
    return Wheel(name, "1.0", f"{name}-1.0.tar.gz", content)


def conda_package(channel, name, files, *, version="1.0", with_prefix=()):
    """Adds a package to a channel in a folder, and returns its pin."""
    facts = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": SUBDIR}
    info = {
        "info/index.json": json.dumps(facts),
        "info/files": "".join(f"{path}\n" for path in files),
        "info/has_prefix": "".join(f"/placeholder text {path}\n" for path in with_prefix),
    }
    content, folder = _tar(info | files, "bz2"), Path(channel, SUBDIR)
    pin = CondaPin(
        "conda-forge", SUBDIR, f"{name}-{version}-0.tar.bz2", hashlib.sha256(content).hexdigest()
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / pin.filename).write_bytes(content)
    listing = folder / "repodata.json"
    known = json.loads(listing.read_text())["packages"] if listing.exists() else {}
    known[pin.filename] = facts | {"sha256": pin.sha256, "depends": []}
    listing.write_text(json.dumps({"packages": known}))
    Path(channel, "noarch").mkdir(exist_ok=True)
    Path(channel, "noarch", "repodata.json").write_text('{"packages": {}}')
    return pin


def installed(environment, path):
    return next(environment.root.rglob(f"site-packages/{path}"))


def output_of(*argv):
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()


def version_in(environment, module):
    return output_of(environment.python, "-c", f"import {module}; print({module}.__version__)")


def cache_files():
    return [path for path in cache_dir().rglob("*") if path.is_file() and not path.is_symlink()]


def cache_bytes():
    return sum({path.stat().st_ino: path.stat().st_size for path in cache_files()}.values())


def start_lease(lock):
    """Another run. It prints the environment's name once it has it, and ends with its stdin."""
    argv = [sys.executable, "-c", _LEASE, format_lock(lock)]
    child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert child.stdout.readline() == "ready\n"
    return child


def _tar(files, compression):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(text.encode()), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()
