"""A conda channel in a folder, of tiny generated packages."""

import hashlib
import io
import json
import tarfile
from datetime import datetime, timezone

from torchproof._model.config import Mirrors
from torchproof._model.platform import CONDA_SUBDIRS, host_platform

HOST_SUBDIR = CONDA_SUBDIRS[host_platform()]


class LocalChannel:
    def __init__(self, folder, subdir="linux-64"):
        self.folder, self.subdir = folder / "conda-forge", subdir
        self.url = self.folder.as_uri()
        self.mirrors = Mirrors(conda_forge=self.url)
        self._records = {subdir: {}, "noarch": {}}
        self._write()

    def add(self, name, version, build="0", *depends, constrains=(), day="2020-01-01", subdir=None):
        """The package installs one file, `share/NAME`, which holds its version."""
        subdir = subdir or self.subdir
        record = {"name": name, "version": version, "build": build, "subdir": subdir}
        record |= {"depends": list(depends), "constrains": list(constrains)}
        record["build_number"] = int(n) if (n := build.rpartition("_")[2]).isdigit() else 0
        if subdir == "noarch":
            record["noarch"] = "generic"
        if day:
            noon = datetime.fromisoformat(day).replace(hour=12, tzinfo=timezone.utc)
            record["timestamp"] = int(noon.timestamp() * 1000)
        payload = f"share/{name}"
        content = _archive(
            {"info/index.json": json.dumps(record), "info/files": payload, payload: version}
        )
        record |= {algorithm: hashlib.new(algorithm, content).hexdigest() for algorithm in _HASHES}
        filename = f"{name}-{version}-{build}.tar.bz2"
        self._records.setdefault(subdir, {})[filename] = record | {"size": len(content)}
        self._write()
        (self.folder / subdir / filename).write_bytes(content)

    def add_python(self, version="3.11.5"):
        self.add("python", version)

    def add_pytorch(self, version, build="cpu_py311_0", *depends, python="3.11", **options):
        self.add("pytorch", version, build, f"python {python}.*", *depends, **options)

    def _write(self):
        for subdir, packages in self._records.items():
            (self.folder / subdir).mkdir(parents=True, exist_ok=True)
            listing = {"info": {"subdir": subdir}, "packages": packages, "packages.conda": {}}
            (self.folder / subdir / "repodata.json").write_text(json.dumps(listing))


_HASHES = ("md5", "sha256")


def _archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path)
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


def small_channel(folder, subdir="linux-64"):
    """Python 3.11 with pytorch 2.1.2 and 2.5.1, for the CPU and for two CUDAs, and a few more."""
    channel = LocalChannel(folder, subdir)
    channel.add_python()
    for version, day in (
        ("1.24.0", "2023-01-01"),
        ("1.26.4", "2024-02-01"),
        ("2.1.0", "2024-08-18"),
    ):
        channel.add("numpy", version, "py311_0", "python 3.11.*", day=day)
    for version in ("2024.0.0", "2024.2.2"):
        channel.add("mkl", version)
    for version in ("11.8", "12.0", "12.9"):
        rule = f"__cuda >={version.partition('.')[0]}"
        channel.add("cuda-version", version, constrains=[rule], subdir="noarch")
    channel.add_pytorch("2.1.2", "cpu_mkl_py311_0", "numpy", "mkl", day="2024-01-10")
    channel.add_pytorch("2.5.1", "cpu_mkl_py311_0", "numpy", "mkl", day="2024-11-01")
    for build, runtime in (("cuda118", ">=11.8,<12"), ("cuda120", ">=12.0,<13")):
        depends = ("numpy", "__cuda", f"cuda-version {runtime}")
        channel.add_pytorch("2.5.1", f"{build}_py311_300", *depends, day="2024-11-01")
    channel.add("torchvision", "0.16.1", "0", "python", "pytorch >=2.1,<2.2")
    channel.add("torchvision", "0.20.1", "0", "python", "pytorch >=2.5.1,<2.6")
    return channel
