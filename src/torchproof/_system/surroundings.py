"""Lets a command work with no home, no user name or nowhere to print. The probe kit carries it."""

import contextlib
import getpass
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from typing import Any, TextIO, cast

_COULD_NOT_WORK = 3  # ExitCode's, which the kit doesn't carry
_NOWHERE = "/nonexistent"


def run_command(command: Callable[[], int]) -> int:
    """The exit code. Lost progress lines change nothing, but a lost answer is no success."""
    supply_user()
    stdout, stderr = _Outlet(sys.stdout), _Outlet(sys.stderr)
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(cast(TextIO, stdout)))
        stack.enter_context(contextlib.redirect_stderr(cast(TextIO, stderr)))
        try:
            code = command()
        except SystemExit as stop:  # argparse's, after the help or a usage error
            code = int(stop.code or 0)
        stdout.flush()
        # A reader that has seen enough, as in `torchproof plan | head`, needs no message.
        if stdout.error and not isinstance(stdout.error, BrokenPipeError):
            cause = stdout.error.strerror or "it is closed"
            print(f"error: can't write to standard output: {cause}", file=stderr)
        stderr.flush()
    return _COULD_NOT_WORK if stdout.error and not code else code


def supply_user() -> None:
    """Give a user who has no passwd entry, as under `docker run --user`, a home and a name.

    They go into the variables, since libraries, tools and torch itself ask for them too.
    """
    home = "USERPROFILE" if sys.platform == "win32" else "HOME"
    if not os.path.isabs(os.environ.get(home, "")):
        os.environ.pop(home, None)
        if not _has_home():
            os.environ[home] = _temporary_home()
    try:
        getpass.getuser()
    except (KeyError, ImportError, OSError):
        os.environ["USER"] = "user"
        if sys.platform != "win32":
            os.environ["USER"] = str(os.getuid())


def _has_home() -> bool:
    try:
        return os.path.isabs(os.path.expanduser("~"))
    except KeyError:  # Python 3.6
        return False


def _temporary_home() -> str:
    """A home that is the same each time, so the cache lasts, and that no one else could fill."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            return tempfile.gettempdir()  # each user has their own
        folder = os.path.join(tempfile.gettempdir(), f"torchproof-{os.getuid()}-home")
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
        private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o022
        if private and status.st_uid == os.getuid():
            return folder
    return os.path.abspath(_NOWHERE)


class _Outlet:
    """A standard stream that notes a failure to write, and lets the work go on."""

    def __init__(self, stream: TextIO | None) -> None:
        self.error: OSError | None = None
        # Python gives None for a closed one. This stands in, and refuses writes as that would.
        self._stream = stream or open(os.devnull)  # noqa: SIM115 - lasts as long as the process

    def write(self, text: str) -> int:
        self._try(lambda: self._stream.write(text))
        return len(text)

    def flush(self) -> None:
        self._try(self._stream.flush)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _try(self, action: Callable[[], object]) -> None:
        try:
            action()
        except OSError as error:
            self.error = self.error or error
            # Python flushes once more at exit, and would make a failure its exit code.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
