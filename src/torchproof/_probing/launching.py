"""Runs a probe's process to its end, and has a hung one print its stacks."""

import contextlib
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from torchproof._errors import ToolError
from torchproof._probing.standalone.attempt import CannotStartError
from torchproof._probing.standalone.judging import Ended
from torchproof._system import process

_KEEP_BYTES = 2**17
_MOST_STACKS = 8
_STACK_SECONDS = 2


def launch(
    argv: Sequence[str],
    variables: Mapping[str, str],
    cwd: Path,
    timeout: float,
    survivors: contextlib.ExitStack | None = None,
    on_output: process.OnOutput | None = None,
) -> Ended:
    try:
        done = process.run(
            argv,
            env=variables,
            cwd=cwd,
            timeout=timeout,
            merge_stderr=True,
            keep=_KEEP_BYTES,
            on_timeout=_ask_for_stacks,
            survivors=survivors,
            on_output=on_output,
        )
    except ToolError as error:
        raise CannotStartError(error.cause) from error
    return _ended(done)


def follow(child: process.Child, timeout: float) -> Ended:
    return _ended(process.follow(child, timeout, _KEEP_BYTES, _ask_for_stacks))


def _ended(done: process.Finished) -> Ended:
    return Ended(done.returncode, done.stdout, done.seconds, done.timed_out, done.suspended)


def _ask_for_stacks(tree: list[psutil.Process]) -> None:
    # faulthandler answers SIGABRT with every thread's stack; in turn, so they don't mingle.
    if sys.platform == "win32":
        return
    for member in tree[:_MOST_STACKS]:
        with contextlib.suppress(psutil.Error):
            if sys.platform == "linux":
                member.rlimit(psutil.RLIMIT_CORE, (0, 0))
            member.send_signal(signal.SIGABRT)
            deadline = time.monotonic() + _STACK_SECONDS
            while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)
