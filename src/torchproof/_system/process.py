"""Starts every subprocess and worker thread, and leaves none behind on Ctrl-C or a kill."""

import contextlib
import io
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, TypeVar, cast

import psutil

from torchproof._errors import ToolError
from torchproof._system import orphans, programs

KEEP_BYTES = 64 * 2**20
FIRST_NOTICE_SECONDS = 10.0

_POLL_SECONDS = 0.2
_NOTICE_SECONDS = 60.0
_PAUSE_SECONDS = 2  # a poll that takes longer was not running

_cancelled = threading.Event()

Item = TypeVar("Item")
Result = TypeVar("Result")
OnTimeout = Callable[[list[psutil.Process]], None]
OnOutput = Callable[[bytes], None]  # sees all of stdout, whatever is kept

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    returncode: int  # negative for a signal
    stdout: str
    stderr: str
    seconds: float
    timed_out: bool = False
    orphans: int = 0  # children that outlived it and were killed
    suspended: bool = False  # it, or this process, was stopped meanwhile

    @property
    def ok(self) -> bool:
        return self.returncode == 0 and not self.timed_out


class Child(Protocol):
    """What `follow` uses of a `Popen`."""

    pid: int

    @property
    def returncode(self) -> int | None: ...
    @property
    def stdout(self) -> IO[bytes] | None: ...
    @property
    def stderr(self) -> IO[bytes] | None: ...
    def wait(self) -> int: ...


class _Output(threading.Thread):
    """Drains a pipe, keeping its start and its end."""

    def __init__(self, pipe: IO[bytes] | None, keep: int, tee: OnOutput | None = None) -> None:
        super().__init__(daemon=True)
        self._tee = tee
        self._pipe = cast(io.BufferedReader | None, pipe)
        self._head_size, self._tail_size = keep // 4, keep - keep // 4
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        self.start()

    def run(self) -> None:
        if self._pipe is None:
            return
        with self._pipe:
            while chunk := self._pipe.read1(2**20):
                if self._tee:
                    self._tee(chunk)
                room = self._head_size - len(self._head)
                self._head += chunk[:room]
                self._tail += chunk[room:]
                if (excess := len(self._tail) - self._tail_size) > 0:
                    del self._tail[:excess]
                    self._dropped += excess

    def text(self) -> str:
        self.join(timeout=5)  # a child that could not be killed may still hold the pipe
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        return (self._head + gap + self._tail).decode(errors="replace").replace("\r\n", "\n")


def run(
    argv: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = None,
    merge_stderr: bool = False,
    keep: int = KEEP_BYTES,
    on_timeout: OnTimeout | None = None,
    survivors: contextlib.ExitStack | None = None,
    on_output: OnOutput | None = None,
) -> Finished:
    """Run to the end. `on_timeout` sees the hung process tree just before it is killed.

    With `survivors`, what the child leaves in a session of its own lives until that stack closes.
    """
    raise_if_cancelled()
    orphans.end_abandoned()
    marker, owner = orphans.new_marker()
    with contextlib.ExitStack() as stack:
        try:
            child = (survivors or stack).enter_context(
                programs.started(
                    [str(part) for part in argv],
                    if_we_die=[sys.executable, orphans.__file__, marker],
                    env={**(os.environ if env is None else env), marker: owner},
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT if merge_stderr else subprocess.PIPE,
                )
            )
        except OSError as error:
            raise ToolError(f"can't start {argv[0]}: {error.strerror}") from error
        if survivors:
            survivors.callback(orphans.end_marked, marker)
        return follow(child, timeout, keep, on_timeout, None if survivors else marker, on_output)


def follow(
    child: Child,
    timeout: float | None,
    keep: int,
    on_timeout: OnTimeout | None,
    marker: str | None = None,
    on_output: OnOutput | None = None,
) -> Finished:
    """Waits for a process that leads its own group, and ends what it started."""
    started = time.monotonic()
    stdout, stderr = _Output(child.stdout, keep, on_output), _Output(child.stderr, keep)
    try:
        timed_out, suspended = _wait(child, timeout)
        seconds = time.monotonic() - started
        if timed_out and on_timeout:
            on_timeout(_tree(child, marker))
    finally:
        killed = _kill_tree(child, marker)
    outlived = 0 if timed_out else killed
    output = stdout.text(), stderr.text()
    return Finished(child.wait(), *output, seconds, timed_out, outlived, suspended)


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Says so now and then while the block lasts, so that a slow step is not taken for a hang."""
    done = threading.Event()

    def remind() -> None:
        pause = FIRST_NOTICE_SECONDS
        while not done.wait(pause):
            log.info("still waiting for %s", what)
            pause = _NOTICE_SECONDS

    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def cancel() -> None:
    """Make `run` kill its child and raise in every thread; only the main one sees Ctrl-C."""
    _cancelled.set()


def raise_if_cancelled() -> None:
    if _cancelled.is_set():
        raise KeyboardInterrupt


def _wait(child: Child, seconds_left: float | None) -> tuple[bool, bool]:
    """Whether time ran out, and whether the job was suspended. Our own pauses cost no time."""
    # A blocked thread notices the exit at once; Popen.wait(timeout) would poll for it.
    waiter = threading.Thread(target=child.wait, daemon=True)
    waiter.start()
    suspended, last = False, time.monotonic()
    while waiter.is_alive():
        raise_if_cancelled()
        if seconds_left is not None and seconds_left < 0:
            return True, suspended
        waiter.join(_POLL_SECONDS)
        step, last = time.monotonic() - last, time.monotonic()
        suspended |= step > _PAUSE_SECONDS or _is_stopped(child)
        if seconds_left is not None and step <= _PAUSE_SECONDS:
            seconds_left -= step
    return False, suspended


def _is_stopped(child: Child) -> bool:
    with contextlib.suppress(psutil.Error):
        return (
            child.returncode is None and psutil.Process(child.pid).status() == psutil.STATUS_STOPPED
        )
    return False


def _tree(child: Child, marker: str | None) -> list[psutil.Process]:
    members = set(orphans.marked(marker) if marker else ())
    if child.returncode is None:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(child.pid)
            members.update([root, *root.children(recursive=True)])
    return sorted(members, key=lambda member: member.pid)


def _kill_tree(child: Child, marker: str | None) -> int:
    killed: set[int] = set()
    for _ in range(20):  # again, for children that were forked while their parent died
        members = _tree(child, marker)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()
                killed.add(member.pid)
        child.wait()
        if not members:
            break
        time.sleep(0.02)
    return len(killed - {child.pid})


@contextlib.contextmanager
def pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """An executor that drops its queue when the block ends."""
    executor = ThreadPoolExecutor(max(workers, 1))
    try:
        with _cancelling():
            yield executor
    finally:
        with _cancelling():  # after a failure, the other workers may be a long time ending
            executor.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _cancelling() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        cancel()
        raise


def each(work: Callable[[Item], Result], items: Iterable[Item], workers: int = 8) -> list[Result]:
    """The results in order; the first failure is raised."""
    with pool(workers) as executor:
        return list(executor.map(work, items))
