"""A wheel lock as `pylock.toml` (PEP 751)."""

from collections.abc import Mapping, Sequence

import tomlkit

from torchproof._model.cell import Cell
from torchproof._model.distribution import DistFile
from torchproof._model.lock import Lock, Pin
from torchproof._model.wheels import Target


def pylock_filename(cell: Cell) -> str:
    """The standard allows no dot inside the name."""
    return f"pylock.{cell.id.replace('.', '_')}.toml"


def format_pylock(lock: Lock, files: Mapping[str, Sequence[DistFile]]) -> str:
    target = Target(lock.cell.python, lock.cell.platform).markers
    marker = " and ".join(
        f"{key} == '{target[key]}'" for key in ("sys_platform", "platform_machine")
    )
    return tomlkit.dumps(
        {
            "lock-version": "1.0",
            "created-by": "torchproof",
            "requires-python": f"=={lock.cell.python}.*",
            "environments": [marker],
            "packages": [_package(pin, files[pin.name]) for pin in sorted(lock.pins)],
        }
    )


def _package(pin: Pin, files: Sequence[DistFile]) -> dict[str, object]:
    package: dict[str, object] = {"name": pin.name}
    if pin.version:
        package["version"] = pin.version
    if sources := [file for file in files if not file.is_wheel]:
        # An archive that was asked for by address need not be named like an sdist.
        package["archive" if pin.url else "sdist"] = _file(sources[0], named=not pin.url)
    if wheels := [_file(file, named=True) for file in files if file.is_wheel]:
        package["wheels"] = wheels
    return package


def _file(file: DistFile, *, named: bool) -> dict[str, object]:
    hashes = tomlkit.inline_table()
    hashes["sha256"] = file.sha256
    fields = {"name": named and file.filename, "url": file.url, "size": file.size, "hashes": hashes}
    return {key: value for key, value in fields.items() if value}
