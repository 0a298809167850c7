"""Provides CPython of a given version: an installed one, or else one from conda-forge."""

import contextlib
import logging
import os
import platform
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import msgspec
import platformdirs

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin
from torchproof._model.platform import host_platform
from torchproof._model.wheels import abi_tag
from torchproof._store import packages, slots
from torchproof._store.install_conda import conda_python, install_conda_pins
from torchproof._store.slots import stamp
from torchproof._store.uv import shorten
from torchproof._system import process
from torchproof._system.files import store_dir
from torchproof._system.memo import remembered
from torchproof._system.programs import own_library_folders

# A Python that was compiled without these would fail probes through no fault of the cell.
_INSPECT = """
import bz2, ctypes, json, lzma, os, platform, sqlite3, ssl, sys, sysconfig, zlib
if sys.version_info < (3, 10):
    import distutils.core
base = getattr(sys, "_base_executable", sys.executable)
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "path": os.path.realpath(base),
    "machine": sysconfig.get_platform() if os.name == "nt" else platform.machine(),
    "standard": platform.python_implementation() == "CPython"
        and sys.version_info.releaselevel in ("final", "candidate")
        and sys.maxsize > 2**32
        and not sysconfig.get_config_var("Py_GIL_DISABLED")
        and not hasattr(sys, "gettotalrefcount"),
}))
"""
_LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_")
SYNC_MARKER = "torchproof-sync.json"  # marks a folder that `sync` made
_WINDOWS = sys.platform == "win32"

log = logging.getLogger(__name__)


def find_interpreter(python: str, mirrors: Mirrors) -> Path:
    # `python` is as "3.11". A fetched one is kept from eviction until this process ends.
    return slots.until_exit.enter_context(use_interpreter(python, mirrors))


@contextlib.contextmanager
def use_interpreter(python: str, mirrors: Mirrors) -> Iterator[Path]:
    if found := installed_interpreter(python):
        yield found
    else:
        with fetched_interpreter(python, mirrors) as fetched:
            yield fetched


class _Facts(msgspec.Struct):
    version: str
    path: str
    machine: str
    standard: bool


def installed_interpreter(python: str) -> Path | None:
    machine = sysconfig.get_platform() if _WINDOWS else platform.machine()
    for candidate in dict.fromkeys(map(Path.resolve, filter(os.path.isfile, _candidates(python)))):
        if is_fetched(candidate) or any(
            (above / SYNC_MARKER).exists() for above in candidate.parents
        ):
            continue  # ours, on PATH inside a cell or a synced environment, and liable to go
        try:
            facts = _facts(candidate)
        except ToolError as error:
            log.info("not using %s: %s", candidate, error.cause)
            continue
        if facts.standard and (facts.version, facts.machine) == (python, machine):
            return Path(facts.path) if os.path.isfile(facts.path) else candidate
    return None


def still_starts(interpreter: Path) -> bool:
    """Whether a built environment's Python starts: it may have been made under other variables."""
    with contextlib.suppress(ToolError):
        return is_fetched(interpreter) or bool(_facts(interpreter))
    return False


def is_fetched(program: Path) -> bool:
    return program.resolve().is_relative_to(store_dir().resolve())


def _facts(program: Path) -> _Facts:
    """What a Python says of itself. Only answers are remembered, so a repair is seen."""
    # It has to start as a probe will, with no more of the loader's variables than that gets.
    env = {key: value for key, value in os.environ.items() if not key.startswith(_LOADER_VARIABLES)}
    if libraries := os.pathsep.join(own_library_folders(program, os.environ)):
        env["LD_LIBRARY_PATH"] = libraries

    def ask() -> _Facts:
        finished = process.run([program, "-I", "-c", _INSPECT], env=env, timeout=120)
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(finished.stdout.strip().rpartition("\n")[2], type=_Facts)
        cause = finished.stderr.strip().rpartition("\n")[2] or "it does not start"
        if os.environ.get("LD_LIBRARY_PATH", "") != libraries and "shared object" in cause:
            cause += " (of LD_LIBRARY_PATH, probes get only a folder with its libpython alone)"
        raise ToolError(cause)

    return remembered("pythons", f"{program} {stamp(program)} [{libraries}]", _Facts, ask)


def _candidates(python: str) -> Iterator[Path]:
    if python == "{}.{}".format(*sys.version_info):
        yield _program(Path(sys.base_prefix), python)
        yield Path(sys.executable)
    for folder in map(Path, os.get_exec_path()):
        # What a shim runs depends on the current folder, and the Store's alias opens a window.
        if folder.is_absolute() and folder.name not in ("shims", "WindowsApps"):
            yield folder / ("python.exe" if _WINDOWS else f"python{python}")
    for folder in _managed_folders():
        versions = [*folder.glob(f"{python}.*"), *folder.glob(f"cpython-{python}.*")]
        for version in sorted(versions, key=_numbers, reverse=True):
            yield _program(version, python)
    yield from _registered(python)


def _program(prefix: Path, python: str) -> Path:
    return prefix / ("python.exe" if _WINDOWS else f"bin/python{python}")


def _numbers(folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", folder.name)]


def _managed_folders() -> list[Path]:
    """Where pyenv, uv, asdf and mise keep their Pythons."""
    home, env = Path.home(), os.environ
    pyenv = Path(env.get("PYENV_ROOT") or home / ".pyenv")
    data = Path(env.get("XDG_DATA_HOME") or home / ".local/share")
    uv = (
        platformdirs.user_data_path("uv", appauthor=False, roaming=True)
        if _WINDOWS
        else data / "uv"
    )
    return [
        pyenv / "versions",
        pyenv / "pyenv-win/versions",
        Path(env.get("UV_PYTHON_INSTALL_DIR") or uv / "python"),
        Path(env.get("ASDF_DATA_DIR") or home / ".asdf", "installs/python"),
        Path(env.get("MISE_DATA_DIR") or data / "mise", "installs/python"),
    ]


def _registered(python: str) -> list[Path]:
    """The registry entries of PEP 514, which are what the `py` launcher reads."""
    found: list[Path] = []
    if sys.platform == "win32":
        import winreg

        for hive in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
            with contextlib.suppress(OSError):
                key = rf"Software\Python\PythonCore\{python}\InstallPath"
                found.append(Path(winreg.QueryValue(hive, key), "python.exe"))
    return found


@contextlib.contextmanager
def fetched_interpreter(python: str, mirrors: Mirrors) -> Iterator[Path]:
    def build(root: Path) -> None:
        fetch_interpreter(python, mirrors, root, shared=True)

    slot = slots.Slot.named(slots.PYTHONS, python, host_platform())
    with slot.use(f"Python {python}", build) as root:
        yield conda_python(root)


def fetch_interpreter(python: str, mirrors: Mirrors, root: Path, *, shared: bool) -> Path:
    log.info("Python %s is not installed; fetching it from conda-forge", python)
    pins = _solve(python, mirrors)
    with packages.installing():
        install_conda_pins(root, pins, mirrors, shared=shared)
    return conda_python(root)


def _solve(python: str, mirrors: Mirrors) -> list[CondaPin]:
    from rattler import Channel, Subdir, VirtualPackage, solve
    from rattler.exceptions import GatewayError, SolverError

    url = conda.channel_url(mirrors)
    # The ABI names the ordinary build, as against PyPy, and the debug and free-threaded ones.
    abi = f"python_abi {python}.* *_{abi_tag(python)}"
    try:
        records = conda.wait(
            lambda: solve(
                [Channel(url)],
                [f"python {python}.*"],
                conda.gateway(url),
                [Subdir.current(), Subdir("noarch")],
                virtual_packages=VirtualPackage.detect(),
                constraints=[abi],
            ),
            url,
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
