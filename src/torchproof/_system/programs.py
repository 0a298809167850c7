"""Finds and starts programs alike on every system. The probe kit carries this module."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

_CREATE_SUSPENDED = 0x4
_PROCESS_RIGHTS = 0x1 | 0x100 | 0x800  # terminate, set quota, suspend and resume
_EXTENDED_LIMITS, _LIMITS_BYTES, _FLAGS_OFFSET = 9, 144, 16  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
# A crash must end the process; Windows would otherwise hold it behind a dialog, like a hang.
_DIE_ON_UNHANDLED_EXCEPTION = 0x400
_KILL_ON_JOB_CLOSE = 0x2000
# Its input is a pipe that only this process holds, so `read` returns when this process dies.
_WATCH = 'read _; kill -s KILL -- "-$0"; exec "$@"'


def find_program(name: str, folders: Iterable[str]) -> str | None:
    # `shutil.which` on Windows tries the current folder first, and adds no .exe to a path.
    endings = [""]
    if sys.platform == "win32":
        known = (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").lower().split(";")
        endings = [""] if name.lower().endswith(tuple(filter(None, known))) else known
    paths = (os.path.join(folder, name + end) for folder in folders if folder for end in endings)
    return next(filter(shutil.which, paths), None)


def own_library_folders(python: Path, variables: Mapping[str, str]) -> list[str]:
    """The part of LD_LIBRARY_PATH that gives this Python its libpython, and nothing else.

    A Python that was moved after it was built, as on a self-hosted runner, can't start without it.
    """
    prefix = Path(os.path.realpath(python)).parent.parent

    def is_its_own(folder: Path) -> bool:
        inside = prefix in Path(os.path.realpath(folder)).parents
        names = [library.name for library in folder.glob("*.so*")] if inside else []
        return bool(names) and all(name.startswith("libpython") for name in names)

    searched = variables.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [folder for folder in searched if os.path.isabs(folder) and is_its_own(Path(folder))]


@contextlib.contextmanager
def started(
    argv: Sequence[str], *, if_we_die: Sequence[str] = (), **options: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """A child that dies with this process, in a session of its own or, on Windows, in a job.

    Windows forgets a process's ancestors once they exit, so only a job knows the whole tree; it
    dies when the block ends. Elsewhere, the command `if_we_die` can end those that left the group.
    """
    if sys.platform == "win32":
        # Suspended, since a virtual environment's python.exe starts the real one at once.
        child = subprocess.Popen(argv, creationflags=_CREATE_SUSPENDED, **options)
        try:
            with _resumed_in_a_job(child.pid):
                yield child
        finally:
            child.kill()
    else:
        child = subprocess.Popen(argv, start_new_session=True, **options)
        with _watched(child.pid, if_we_die):
            yield child


@contextlib.contextmanager
def _watched(group: int, command: Sequence[str]) -> Iterator[None]:
    """Has a shell kill the group after our kill -9. Linux's death signal reaches only one child."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # an image with no shell
            watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCH, str(group), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            stack.enter_context(watcher)
            stack.callback(watcher.kill)
        yield


if sys.platform == "win32":

    @contextlib.contextmanager
    def _resumed_in_a_job(pid: int) -> Iterator[None]:
        import ctypes
        import struct
        from ctypes.wintypes import HANDLE

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.OpenProcess.restype = kernel.CreateJobObjectW.restype = HANDLE
        process = HANDLE(kernel.OpenProcess(_PROCESS_RIGHTS, False, pid))
        if not process:
            raise ctypes.WinError(ctypes.get_last_error())
        job = HANDLE(kernel.CreateJobObjectW(None, None))
        try:
            limits = ctypes.create_string_buffer(_LIMITS_BYTES)
            flags = _DIE_ON_UNHANDLED_EXCEPTION | _KILL_ON_JOB_CLOSE
            struct.pack_into("I", limits, _FLAGS_OFFSET, flags)
            # A sandbox may refuse these two; the child still runs, and is killed by its id.
            kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, _LIMITS_BYTES)
            kernel.AssignProcessToJobObject(job, process)
            if ctypes.WinDLL("ntdll").NtResumeProcess(process):
                raise OSError(0, "Windows would not let it run")
            yield
        finally:
            kernel.CloseHandle(job)
            kernel.CloseHandle(process)
