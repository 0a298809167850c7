"""Draws a bar for a download, where the errors go to a terminal."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_screen = threading.Lock()  # a terminal takes one bar at a time


class Bar:
    """Counts bytes. It appears once some are expected, and threads may share it."""

    def __init__(self, label: str, progress: "Progress | None") -> None:
        self._progress, self._turn = progress, threading.Lock()
        self._task = progress.add_task(label) if progress else None
        self.total = self.done = 0

    @property
    def is_drawn(self) -> bool:
        return self._progress is not None

    def add(self, *, expected: int = 0, done: int = 0) -> None:
        with self._turn:
            self.total, self.done = self.total + expected, self.done + done
            if self._progress and self._task is not None and self.total:
                done = min(self.done, self.total)
                self._progress.update(self._task, total=self.total, completed=done)
                self._progress.start()


@contextlib.contextmanager
def download_bar(label: str) -> Iterator[Bar]:
    if not sys.stderr.isatty() or not _screen.acquire(blocking=False):
        yield Bar(label, None)
        return
    from rich import progress as parts  # slow to import
    from rich.console import Console

    progress = parts.Progress(
        parts.TextColumn("{task.description}", markup=False),
        parts.BarColumn(),
        parts.TaskProgressColumn(),
        parts.DownloadColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=False,
    )
    try:
        yield Bar(label, progress)
    finally:
        if progress.live.is_started:
            progress.stop()
        _screen.release()
