"""Reads the torch wheel of each lock, once."""

import logging
import threading
import time
import zipfile
import zlib
from collections.abc import Sequence
from concurrent.futures import as_completed
from pathlib import Path

from torchproof._errors import NetworkError, ToolError
from torchproof._index import net
from torchproof._index.index import pypi_index, pytorch_index
from torchproof._inspect.wheel import inspect_wheel
from torchproof._model.build import BuildFacts
from torchproof._model.config import Mirrors
from torchproof._model.lock import Lock, Pin
from torchproof._model.wheels import DistFile, filename_in
from torchproof._records.facts import add_facts, read_facts
from torchproof._system import process
from torchproof._system.memo import remembered

_WORKERS = 8
_SAVE_EVERY_SECONDS = 5
_TAG_WORDS = {"linux": "linux", "windows": "win", "macos": "macosx"}

log = logging.getLogger(__name__)


def inspect_locks(locks: Sequence[Lock], reports: Path, mirrors: Mirrors) -> dict[str, BuildFacts]:
    """Build facts by cell id, less conda cells and, with a warning, wheels out of reach."""
    pins = {lock.cell.id: pin for lock in locks if (pin := _torch_pin(lock))}
    known = read_facts(reports)
    missing = {
        pin.hashes[0]: (lock, pin)
        for lock in locks
        if (pin := pins.get(lock.cell.id)) and pin.hashes[0] not in known
    }
    if missing:
        log.info("inspecting %d torch wheel%s", len(missing), "s" * (len(missing) > 1))
        known |= _inspect_and_save(missing, reports, mirrors)
    return {cell: known[pin.hashes[0]] for cell, pin in pins.items() if pin.hashes[0] in known}


def _torch_pin(lock: Lock) -> Pin | None:
    if lock.cell.source == "conda-forge":
        return None
    return next((pin for pin in lock.pins if pin.name == "torch" and pin.hashes), None)


def _inspect_and_save(
    missing: dict[str, tuple[Lock, Pin]], reports: Path, mirrors: Mirrors
) -> dict[str, BuildFacts]:
    inspector = _Inspector(mirrors)
    found: dict[str, BuildFacts] = {}
    saved = time.monotonic()
    try:
        with process.pool(_WORKERS) as pool:
            jobs = {pool.submit(inspector.facts, *job): sha256 for sha256, job in missing.items()}
            for job in as_completed(jobs):
                if facts := job.result():
                    found[jobs[job]] = facts
                if time.monotonic() - saved > _SAVE_EVERY_SECONDS:
                    add_facts(reports, found)
                    saved = time.monotonic()
                    log.info("inspected %d of %d", len(found), len(missing))
    finally:
        add_facts(reports, found)
    for source, error in inspector.outages.errors.items():
        log.warning("some wheels from %s stay uninspected: %s", source, error)
    return found


class _Inspector:
    """Finds and reads locked wheels. One that is gone or damaged is no outage of its source."""

    def __init__(self, mirrors: Mirrors) -> None:
        self.outages = net.Outages()
        self._pypi, self._pytorch = pypi_index(mirrors), pytorch_index(mirrors)
        self._listing = threading.Lock()

    def facts(self, lock: Lock, pin: Pin) -> BuildFacts | None:
        try:
            return remembered("inspected", pin.hashes[0], BuildFacts, lambda: self._read(lock, pin))
        except (ToolError, OSError) as error:
            if not isinstance(error, NetworkError):
                log.warning("%s stays uninspected: %s", lock.cell.id, error)
            return None

    def _read(self, lock: Lock, pin: Pin) -> BuildFacts:
        index = self._pytorch if pin.url else self._pypi
        file = DistFile(filename_in(pin.url), pin.url) if pin.url else self._find(lock, pin)
        with self.outages.asking(lock.cell.source):
            try:
                return inspect_wheel(index.address(file), file.filename)
            except NetworkError as error:
                if _concerns_one_wheel(error):
                    raise ToolError(error.cause, where=error.where) from None
                raise

    def _find(self, lock: Lock, pin: Pin) -> DistFile:
        # In turn, so that one thread fails and the others need not.
        with self._listing, self.outages.asking(lock.cell.source):
            files = self._pypi.files("torch")
        # Where the index gives no hashes, learning one costs a download: try likely files only.
        python = lock.cell.python.replace(".", "")
        hints = (f"torch-{pin.version}-", f"-cp{python}-", _TAG_WORDS[lock.cell.os])
        for file in files:
            likely = all(hint in file.filename for hint in hints)
            if (file.sha256 or (likely and self._pypi.sha256(file))) == pin.hashes[0]:
                return file
        raise ToolError(f"the index no longer lists the locked wheel of torch {pin.version}")


def _concerns_one_wheel(error: NetworkError) -> bool:
    gone = isinstance(error, net.RefusedError) and error.status in (404, 410)
    return gone or isinstance(error.__cause__, zipfile.BadZipFile | zlib.error | EOFError)
