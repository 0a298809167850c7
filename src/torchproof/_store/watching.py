"""Follows uv's downloads for a progress bar.

uv says only when a large file starts and ends. In between, what it has unpacked gives an estimate.
"""

import contextlib
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from torchproof._model.spelling import parse_size
from torchproof._system import disk, process
from torchproof._system.progress import Bar, download_bar

_STARTED = re.compile(rb"Downloading (\S+) \(([\d.]+\w+)\)")
_ENDED = re.compile(rb"\s*Downloaded (\S+)")
_GROWTH = 2  # unpacked bytes for each one downloaded, as in torch's wheels
_POLL_SECONDS = 0.7


class Downloads:
    def __init__(self, bar: Bar) -> None:
        self._bar, self._unread = bar, b""
        self._going: dict[bytes, int] = {}
        self._ended = 0

    def hear(self, chunk: bytes) -> None:
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            if started := _STARTED.match(line):
                self._going[started[1]] = size = parse_size(started[2].decode())
                self._bar.add(expected=size)
            elif ended := _ENDED.match(line):
                self._ended += self._going.pop(ended[1], 0)
                self.estimate(0)

    def estimate(self, unpacked: int) -> None:
        going = min(unpacked // _GROWTH, sum(self._going.copy().values()) * 99 // 100)
        self._bar.add(done=max(self._ended + going - self._bar.done, 0))


@contextlib.contextmanager
def watched(cache: Path) -> Iterator[process.OnOutput | None]:
    """What is to hear uv's output; None where no bar is drawn."""
    with download_bar("downloading") as bar:
        downloads, finished = Downloads(bar), threading.Event()

        def poll() -> None:
            while not finished.wait(_POLL_SECONDS):
                downloads.estimate(disk.usage(cache.glob(".tmp*")))

        poller = threading.Thread(target=poll, daemon=True)
        if bar.is_drawn:
            poller.start()
        try:
            yield downloads.hear if bar.is_drawn else None
        finally:
            finished.set()
            if bar.is_drawn:
                poller.join()
