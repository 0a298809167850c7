"""Lets probes start as copies of a process that has imported torch already.

The `import` probe leaves a copy of itself behind, which listens on a Unix socket. A request is a
file descriptor for the output and a line of JSON. The answer is two lines: the new process's id,
and later its exit code. Run as such a copy, this file imports a module and leaves a copy too:

    _forking.py SOCKET MODULE
"""

import contextlib
import gc
import glob
import importlib
import json
import os
import runpy
import signal
import socket
import struct
import sys
import tempfile
import threading
from typing import Any, Dict

_GPU_DEVICES = ("/dev/nvidia", "/dev/dxg", "/dev/kfd", "/dev/dri")


def leave_a_copy(address: str) -> None:
    """Does nothing where a copy would not behave as a new process does."""
    if not _is_safe_to_fork():
        return
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
            listener.listen()
            if not _detached_fork():
                return
        except OSError:
            return
        try:
            request = _serve(listener)
        except BaseException:
            os._exit(1)  # a copy must never go on with the work of its original
    _become(request)


def _is_safe_to_fork() -> bool:
    """Threads don't survive a fork, and nor does a GPU's driver once it has been started."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return False
    for descriptor in glob.glob("/proc/self/fd/*"):
        with contextlib.suppress(OSError):
            if os.readlink(descriptor).startswith(_GPU_DEVICES):
                return False
    return True


def _detached_fork() -> bool:
    """True in the copy. The original waits until that has left its group, which ends with it."""
    reading, writing = os.pipe()
    is_copy = not os.fork()
    if is_copy:
        os.setsid()
    os.close(writing)
    os.read(reading, 1)
    os.close(reading)
    return is_copy


def _serve(listener: socket.socket) -> Dict[str, Any]:
    """Returns only in a process that is to be a probe."""
    _print_to(os.open(os.devnull, os.O_WRONLY))
    # Or each copy's collector would touch, and so copy, all of torch's objects.
    getattr(gc, "freeze", bool)()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection = listener.accept()[0]
        if not os.fork():
            break
        connection.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection, connection.makefile("rb") as lines:
        # Not multiprocessing's recvfds, whose handshake differs between Pythons.
        (output,) = struct.unpack("i", connection.recvmsg(1, socket.CMSG_LEN(4))[1][0][2])
        request: Dict[str, Any] = json.loads(lines.readline())
        probe = os.fork()
        if probe:
            os.close(output)
            connection.sendall(b"%d\n" % probe)
            status = os.waitpid(probe, 0)[1]
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            connection.sendall(b"%d\n" % code)
            os._exit(0)
    os.setsid()
    _print_to(output)
    return request


def _print_to(descriptor: int) -> None:
    for stream in (1, 2):
        os.dup2(descriptor, stream)
    os.close(descriptor)


def _become(request: Dict[str, Any]) -> None:
    """Runs the script, and ends as any Python does: a crash on the way out counts too."""
    os.chdir(request["cwd"])
    os.environ.update(request["variables"])
    tempfile.tempdir = None
    sys.argv = request["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    gc.disable()  # an import makes no garbage to speak of
    importlib.import_module(sys.argv[2])
    gc.enable()
    leave_a_copy(sys.argv[1])
    os._exit(0)
