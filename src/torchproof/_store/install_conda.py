"""Makes conda environments from pins: torchproof downloads and checks, py-rattler links."""

import hashlib
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from torchproof._errors import NetworkError, ToolError
from torchproof._index import conda, settings
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin
from torchproof._store import holds, packages
from torchproof._store.uv import DISK_FULL, HashMismatchError, shorten
from torchproof._system import process
from torchproof._system.disk import DiskFullError
from torchproof._system.files import move
from torchproof._system.progress import Bar, download_bar
from torchproof._system.redact import hide_secrets, without_credentials

_HASH_FILE = "info/torchproof-sha256"
_DOWNLOADS = 6


def conda_python(root: Path) -> Path:
    return root / ("python.exe" if sys.platform == "win32" else "bin/python")


def install_conda_pins(
    root: Path, pins: Sequence[CondaPin], mirrors: Mirrors, *, shared: bool = True
) -> None:
    # Call it while `packages.installing`. Unless `shared`, files are copied from the cache.
    channels = {name: conda.channel_url(mirrors, name) for name in {pin.channel for pin in pins}}
    # One at a time, since two files of one name would share a folder.
    with holds.gate("conda"):
        packages.drop_altered(map(packages.conda_folder, pins))
        missing = [pin for pin in pins if not _is_unpacked(pin)]
        with download_bar("downloading") as bar:
            process.each(lambda pin: _unpack(pin, channels[pin.channel], bar), missing, _DOWNLOADS)
        _link(root, pins, channels, shared)


def _is_unpacked(pin: CondaPin) -> bool:
    try:
        return (packages.conda_folder(pin) / _HASH_FILE).read_text() == pin.sha256
    except OSError:
        return False


def _unpack(pin: CondaPin, channel: str, bar: Bar) -> None:
    from rattler import Client
    from rattler.exceptions import ExtractError
    from rattler.package_streaming import download_and_extract

    with packages.workbench() as folder:
        archive, unpacked = folder / pin.filename, folder / "p"
        digest = download(f"{channel}/{pin.subdir}/{quote(pin.filename)}", archive, bar)
        if digest != pin.sha256:
            raise HashMismatchError(pin.filename, f"sha256:{pin.sha256}", f"sha256:{digest}")
        try:
            # Unlike `extract`, this lets other threads run meanwhile.
            conda.wait(lambda: download_and_extract(Client(), archive.as_uri(), unpacked))
        except (ExtractError, OSError) as error:
            raise _failure(f"{pin.filename} could not be unpacked", error) from None
        (unpacked / _HASH_FILE).write_text(pin.sha256)
        target = packages.conda_folder(pin)
        packages.drop(target)
        target.parent.mkdir(exist_ok=True)
        move(unpacked, target)


def download(url: str, target: Path, bar: Bar | None = None) -> str:
    """Saves the file, and returns its sha256."""
    from torchproof._index import net  # slow to import, and an unchanged rerun needs none

    def save(chunks: Iterable[bytes], size: str = "") -> str:
        if bar and size.isdigit():
            bar.add(expected=int(size))
        hasher = hashlib.sha256()
        with target.open("wb") as file:
            for chunk in chunks:
                process.raise_if_cancelled()
                hasher.update(chunk)
                file.write(chunk)
                if bar:
                    bar.add(done=len(chunk))
        return hasher.hexdigest()

    if not (path := settings.local_path(url)):
        return net.request(
            url, lambda got: save(got.iter_content(2**20), got.headers.get("Content-Length", ""))
        )
    if not path.is_file():
        raise NetworkError("there is no such file", where=path)
    with path.open("rb") as source:
        return save(iter(lambda: source.read(2**20), b""))


def _link(root: Path, pins: Sequence[CondaPin], channels: dict[str, str], shared: bool) -> None:
    from rattler import Config, PackageRecord, RepoDataRecord, install
    from rattler.exceptions import InstallerError

    def record(pin: CondaPin) -> RepoDataRecord:
        folder = packages.conda_folder(pin)
        facts = PackageRecord.from_index_json(folder / "info/index.json")
        # There is no file at this address, so py-rattler can only use the folder that was checked.
        nowhere = folder.with_name(pin.filename).as_uri()
        channel = hide_secrets(without_credentials(channels[pin.channel]))
        return RepoDataRecord(facts, pin.filename, nowhere, channel)

    cache = packages.conda_folder(pins[0]).parent
    links = None if shared else Config.from_toml("allow-hard-links = false")
    try:
        records = [record(pin) for pin in pins]
        conda.wait(
            lambda: install(
                records, root, cache, execute_link_scripts=True, show_progress=False, config=links
            )
        )
    except (InstallerError, OSError) as error:
        raise _failure("the conda packages could not be installed", error) from None


def _failure(what: str, error: Exception) -> ToolError:
    if DISK_FULL.search(str(error)):
        return DiskFullError()
    return ToolError(f"{what}: {shorten(str(error))}")
