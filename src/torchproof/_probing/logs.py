"""Keeps the whole output of users' checks, in the cache: a folder a run, and a file a check."""

import codecs
import contextlib
import hashlib
import logging
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path

from torchproof._probing.launching import launch
from torchproof._probing.standalone.judging import Ended, Telling
from torchproof._probing.telling import Listener
from torchproof._system import disk
from torchproof._system.files import work_dir
from torchproof._system.redact import hide_secrets

RUNS_KEPT = 20
BYTES_KEPT = 200 * 10**6
_IN_USE_SECONDS = 3600  # a folder written to since may be that of a run that is still going
_SPARE_BYTES = 100 * 10**6  # a log must not fill the disk under the check that it is about
_BATCH = 2**18
_OVERLAP = 2**14  # is searched again with the next batch, for a secret that spans the two

log = logging.getLogger(__name__)


def new_log_folder() -> Path:
    """Where one run's logs go. Those of old runs make way."""
    with contextlib.suppress(OSError):  # another run is tidying too
        _remove_old(work_dir("logs"))
    return work_dir("logs") / f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}-{secrets.token_hex(2)}"


def log_path(folder: Path, cell_id: str, check: str) -> Path:
    name = re.sub(r"[^a-z0-9_.-]", "_", check.lower())[-60:]
    if name != check:  # two checks must not share a file, even where case is ignored
        name += "-" + hashlib.sha256(os.fsencode(check)).hexdigest()[:6]
    return folder / f"{cell_id}.{name}.log"


def _remove_old(root: Path) -> None:
    written = {
        folder: max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        for folder in root.iterdir()
        if folder.is_dir()
    }
    size = 0
    for newer, folder in enumerate(sorted(written, key=written.__getitem__, reverse=True)):
        size += disk.usage([folder])
        surplus = newer >= RUNS_KEPT or size > BYTES_KEPT
        if surplus and time.time() - written[folder] > _IN_USE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def launch_logged(
    path: Path, argv: Sequence[str], variables: Mapping[str, str], cwd: Path, timeout: float
) -> Ended:
    transcript = Transcript(path)
    try:
        ended = launch(argv, variables, cwd, timeout, on_output=transcript.write)
    finally:
        telling = transcript.close()
    return ended._replace(telling=telling)


class Transcript:
    """Adds output to a file, without its secrets. Trouble with the file costs only the file."""

    def __init__(self, path: Path) -> None:
        self._path: Path | None = path
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._listener = Listener()
        self._unread = self._held = ""
        self._lock = threading.Lock()  # a child that could not be killed may write on

    def write(self, chunk: bytes) -> None:
        with self._lock:
            self._unread += self._decoder.decode(chunk)
            if len(self._unread) < _BATCH:
                return
            # Half a token may be hidden as if it were whole, and the rest would then show.
            cut = max(map(self._unread.rfind, "\n\r \t")) + 1 or len(self._unread)
            text = hide_secrets(self._held + self._unread[:cut])
            self._unread, self._held = self._unread[cut:], text[-_OVERLAP:]
            self._keep(text[:-_OVERLAP])

    def close(self) -> Telling:
        with self._lock:
            rest = self._held + self._unread + self._decoder.decode(b"", final=True)
            if rest:
                self._keep(hide_secrets(rest))
            self._path = None
            return self._listener.told()

    def _keep(self, text: str) -> None:
        self._listener.hear(text)
        if self._path is None:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                # The little that most checks print fits wherever they can run at all.
                if file.tell() and shutil.disk_usage(self._path.parent).free < _SPARE_BYTES:
                    file.write(b"\n[torchproof left out the rest: the disk is nearly full]\n")
                    raise OSError(0, "the disk is nearly full")
                file.write(text.encode())
        except OSError as error:
            log.warning("%s is not the whole output: %s", self._path, error.strerror)
            self._path = None
