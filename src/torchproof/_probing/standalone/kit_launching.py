"""Starts the kit's processes. It has no psutil, so a process tree is a process group or a job."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from torchproof._probing.standalone.judging import Ended
from torchproof._system import programs

_KEEP_BYTES = 2**17


def launch(argv: Sequence[str], variables: Mapping[str, str], cwd: Path, timeout: float) -> Ended:
    started = time.monotonic()
    with programs.started(
        argv,
        env=variables,
        cwd=str(cwd),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as child:
        output = bytearray()
        reader = threading.Thread(target=_drain, args=(child.stdout, output), daemon=True)
        reader.start()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(timeout)
            seconds, timed_out = time.monotonic() - started, child.returncode is None
            if timed_out:
                _ask_for_stacks(child)
        finally:
            _kill_tree(child)
    reader.join(5)
    text = output.decode(errors="replace").replace("\r\n", "\n")
    return Ended(child.returncode, text, seconds, timed_out, suspended=seconds > timeout + 2)


def _drain(pipe: IO[bytes], output: bytearray) -> None:
    with pipe:
        for chunk in iter(lambda: os.read(pipe.fileno(), 2**20), b""):
            output += chunk
            del output[_KEEP_BYTES // 4 : -_KEEP_BYTES]


def _ask_for_stacks(child: "subprocess.Popen[bytes]") -> None:
    if sys.platform != "win32":
        child.send_signal(signal.SIGABRT)  # first alone, so that its stack is in one piece
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(2)
        with contextlib.suppress(OSError):
            os.killpg(child.pid, signal.SIGABRT)
            time.sleep(0.5)


def _kill_tree(child: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(OSError):
        if sys.platform != "win32":
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.wait()
