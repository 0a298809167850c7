"""Fetches a Python from conda-forge into the cache."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin
from torchproof._model.platform import host_platform
from torchproof._store import packages, slots
from torchproof._store.install_conda import conda_python, install_conda_pins
from torchproof._store.install_errors import shorten

log = logging.getLogger(__name__)


@contextlib.contextmanager
def fetched_interpreter(python: str, mirrors: Mirrors) -> Iterator[Path]:
    def build(root: Path) -> None:
        log.info("Python %s is not installed; fetching it from conda-forge", python)
        pins = _solve(python, mirrors)
        with packages.installing():
            install_conda_pins(root, pins, mirrors)

    slot = slots.Slot.named(slots.PYTHONS, python, host_platform())
    with slot.use(f"Python {python}", build) as root:
        yield conda_python(root)


def _solve(python: str, mirrors: Mirrors) -> list[CondaPin]:
    from rattler import Channel, Subdir, VirtualPackage, solve
    from rattler.exceptions import GatewayError, SolverError

    url = conda.channel_url(mirrors)
    # The ABI names the ordinary build, as against PyPy, and the debug and free-threaded ones.
    abi = f"python_abi {python}.* *_cp{python.replace('.', '')}{'m' * (python in ('3.6', '3.7'))}"
    try:
        records = conda.wait(
            lambda: solve(
                [Channel(url)],
                [f"python {python}.*"],
                conda.gateway(url),
                [Subdir.current(), Subdir("noarch")],
                virtual_packages=VirtualPackage.detect(),
                constraints=[abi],
            )
        )
    except GatewayError as error:
        raise conda.unreachable(url, error) from None
    except SolverError as error:
        raise ToolError(
            f"Python {python} is not installed, and conda-forge has none for {host_platform()}: "
            f"{shorten(str(error))}",
            remedy=f"Install Python {python} and put it on PATH, or choose another version.",
        ) from None
    return [
        CondaPin(conda.CONDA_FORGE, record.subdir, record.file_name, (record.sha256 or b"").hex())
        for record in records
    ]
