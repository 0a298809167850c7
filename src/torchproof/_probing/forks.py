"""Starts probes as copies of the `import` probe's process, which saves each an import of torch.

probes/_forking.py is the other end, and decides whether forking is safe.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from torchproof._probing import launching
from torchproof._probing.standalone.attempt import Bench
from torchproof._probing.standalone.built_in import BUILT_IN, IMPORT
from torchproof._probing.standalone.judging import Ended

# From torch 2.0 every optimizer imports this, which takes as long again as torch did.
_OPTIMIZERS_MODULE = "torch._dynamo"

Launch = Callable[[Sequence[str], Mapping[str, str], Path, float], Ended]


class Forks:
    def __init__(self, bench: Bench, survivors: contextlib.ExitStack) -> None:
        self._bench, self._survivors = bench, survivors
        self._plain, self._warm = bench.scratch / "torch", bench.scratch / "optimizers"
        self._warming, self._warmed = threading.Lock(), False

    @property
    def ready(self) -> bool:
        return self._plain.exists()

    def for_import(self) -> Bench:
        """The bench on which the `import` probe, a new process as ever, leaves a copy behind."""

        def launch(argv: Sequence[str], env: Mapping[str, str], cwd: Path, timeout: float) -> Ended:
            offered = {**env, "TORCHPROOF_FORKS": str(self._plain)}
            return launching.launch(argv, offered, cwd, timeout, self._survivors)

        return self._bench._replace(launch=launch) if sys.platform == "linux" else self._bench

    def for_probe(self, name: str) -> Bench:
        if not self.ready:
            return self._bench
        warm = BUILT_IN[name].trains and self._warm_up()
        return self._bench._replace(launch=_launcher(self._warm if warm else self._plain))

    def _warm_up(self) -> bool:
        """Has a second copy import the optimizers' module. A failure is the probes' to find."""
        with self._warming:
            if not self._warmed:
                self._warmed = True
                script = self._bench.probes_folder / "_forking.py"
                argv = [str(self._bench.python), str(script), str(self._warm), _OPTIMIZERS_MODULE]
                timeout = self._bench.timeout or BUILT_IN[IMPORT].timeout
                variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._bench.scratch))
                with contextlib.suppress(OSError):
                    _launcher(self._plain)(argv, variables, self._bench.scratch, timeout)
        return self._warm.exists()


@contextlib.contextmanager
def forks_for(bench: Bench) -> Iterator[Forks]:
    """When the block ends, so does every copy."""
    with contextlib.ExitStack() as survivors:
        yield Forks(bench, survivors)


def _launcher(address: Path) -> Launch:
    def launch(argv: Sequence[str], env: Mapping[str, str], cwd: Path, timeout: float) -> Ended:
        request = {"argv": list(argv[1:]), "variables": dict(env), "cwd": str(cwd)}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(str(address))
            return launching.follow(_Copy(connection, request), timeout)

    return launch


class _Copy:
    """Is to a forked probe what `Popen` is to a child."""

    def __init__(self, connection: socket.socket, request: Mapping[str, object]) -> None:
        reading, writing = os.pipe()
        self.stdout, self.stderr = os.fdopen(reading, "rb"), None
        self.returncode: int | None = None
        self._answers, self._waiting = connection.makefile("rb"), threading.Lock()
        with os.fdopen(writing, "wb"):
            socket.send_fds(connection, [b"\0"], [writing])
        connection.sendall(json.dumps(request).encode() + b"\n")
        if not (pid := self._answers.readline()):
            raise ConnectionError("the process that has torch imported is gone")
        self.pid = int(pid)
        connection.settimeout(None)

    def wait(self) -> int:
        with self._waiting:
            if self.returncode is None:
                with self._answers:  # with no answer, the process that waited for it was killed
                    self.returncode = int(self._answers.readline() or -signal.SIGKILL)
        return self.returncode
