"""A conda lock as `conda-lock.yml`, version 1."""

import io
from collections.abc import Mapping, Sequence

from rattler import MatchSpec, RepoDataRecord
from ruamel.yaml import YAML
from ruamel.yaml.scalarstring import SingleQuotedScalarString as Quoted

from torchproof._index.conda import pin_of, public_url
from torchproof._model.cell import Cell
from torchproof._model.lock import Lock, Pin
from torchproof._model.platform import CONDA_SUBDIRS
from torchproof._model.wheels import DistFile
from torchproof._records.locks import lock_filename


def conda_lock_filename(cell: Cell) -> str:
    # mamba knows the format by the ending `-lock.yml`.
    return f"{cell.id}.conda-lock.yml"


def format_conda_lock(
    lock: Lock,
    channel: str,
    records: Sequence[RepoDataRecord],
    files: Mapping[str, Sequence[DistFile]],
) -> str:
    subdir = CONDA_SUBDIRS[lock.cell.platform]
    packages = [_conda_package(record) for record in records]
    packages += [_pip_package(pin, files[pin.name][0], lock) for pin in lock.pins]
    common = {"platform": subdir, "category": "main", "optional": False}
    document = {
        "version": 1,
        "metadata": {
            "content_hash": {subdir: lock.digest},
            "channels": [{"url": public_url(channel), "used_env_vars": []}],
            "platforms": [subdir],
            "sources": [lock_filename(lock.cell)],
        },
        "package": [package | common for package in packages],
    }
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096  # an address stays on the line of its key
    yaml.dump(document, text)
    return text.getvalue()


def _conda_package(record: RepoDataRecord) -> dict[str, object]:
    # Values are quoted for conda-lock, whose YAML 1.1 takes more of them for numbers.
    pin, dependencies = pin_of(record), map(MatchSpec, record.depends)
    return {
        "name": pin.name,
        "version": Quoted(pin.version),
        "manager": "conda",
        "dependencies": {s.name.normalized: Quoted(s.version or "") for s in dependencies},
        "url": public_url(record.url),
        "hash": {"md5": Quoted((record.md5 or b"").hex()), "sha256": Quoted(pin.sha256)},
    }


def _pip_package(pin: Pin, file: DistFile, lock: Lock) -> dict[str, object]:
    return {
        "name": pin.name,
        "version": Quoted(pin.version),
        "manager": "pip",
        "dependencies": {name: Quoted("*") for name in lock.hashed_needs(pin.name)},
        "url": file.url,
        "hash": {"sha256": Quoted(file.sha256)},
    }
