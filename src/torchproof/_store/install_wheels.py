"""Makes virtual environments with uv: those of locks, and those of tools such as conda-lock."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from torchproof._errors import ToolError
from torchproof._index import private, settings
from torchproof._model.config import Mirrors
from torchproof._model.host import SITE_PATTERNS, Environment
from torchproof._model.lock import Pin
from torchproof._model.platform import host_platform
from torchproof._records.locks import format_pin
from torchproof._store import packages, slots
from torchproof._store.uv import (
    HashMismatchError,
    NotOnIndexError,
    UninstallableError,
    run_uv,
    uv_failure,
)
from torchproof._store.watching import watched
from torchproof._system import process

log = logging.getLogger(__name__)


def venv_python(root: Path) -> Path:
    return root / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")


def create_venv(root: Path, interpreter: Path) -> None:
    _check(_uv(["venv", "--no-project", "--allow-existing", "--python", interpreter, root]))


def install_pins(
    python: Path, version: str, pins: Sequence[Pin], mirrors: Mirrors, *, shared: bool = True
) -> None:
    """Installs exactly these files and no others. Call it while `packages.installing`.

    Unless `shared`, they are copies that replace what is there, and owe the cache nothing.
    """
    packages.drop_altered(packages.cached_wheels(pins))
    packages.forget_missing_wheels()
    indexes = settings.pypi_urls(mirrors)
    logins: dict[str, str] = {}
    servers = [settings.pytorch_url(mirrors), *indexes]
    lines = [format_pin(_with_login(pin, servers, logins)) for pin in pins]
    with packages.workbench() as folder:
        (folder / "pins.txt").write_text("\n".join(lines), encoding="utf-8")
        install = _install(python) if shared else [*_install(python, "copy"), "--reinstall"]
        command = [*install, "--require-hashes", "--no-deps", "-r", "pins.txt"]

        def attempt(*flags: str) -> process.Finished:
            finished = _uv([*command, *flags], indexes, folder, logins)
            private.blot_origins(python)
            return finished

        cached = set(packages.cached_wheels(pins, version).values())
        if all(pin.name in cached for pin in pins) and attempt("--offline").ok:
            return
        try:
            _check(attempt())
        except (HashMismatchError, NotOnIndexError):
            _check(attempt("--refresh"))  # what uv remembers of the index may be out of date


def install_requirements(python: Path, requirements: Sequence[str], mirrors: Mirrors) -> None:
    """Installs a tool, which has no lock. Its files are copies, so the packages can be swept."""
    packages.drop_altered(packages.cached_wheels(None))
    packages.forget_missing_wheels()
    command = [*_install(python, "copy"), "--", *requirements]
    _check(_uv(command, settings.pypi_urls(mirrors)))


def install_unshared(python: Path, requirement: str | Path, mirrors: Mirrors) -> bool:
    """Installs one package, past the cache."""
    command = [*_install(python, "copy"), "--no-cache", "--no-deps", "--", requirement]
    return _uv(command, settings.pypi_urls(mirrors)).ok


def install_file(python: Path, wheel: Path) -> None:
    _check(_uv([*_install(python, "copy"), "--no-cache", "--no-deps", "--reinstall", "--", wheel]))


def uninstall(python: Path, names: Sequence[str]) -> None:
    _check(_uv(["pip", "uninstall", "--python", python, "--", *names]))


def develop(environment: Environment, folder: Path, mirrors: Mirrors) -> bool:
    """An editable install the old way, by `setup.py develop`."""
    if not any(any(environment.root.glob(f"{site}/setuptools")) for site in SITE_PATTERNS):
        install_unshared(environment.python, "setuptools", mirrors)
    script = "import setuptools; __file__ = 'setup.py'; exec(open(__file__, 'rb').read())"
    return process.run([environment.python, "-c", script, "develop", "--no-deps"], cwd=folder).ok


def _install(python: Path, link_mode: str = "hardlink") -> list[str | Path]:
    return ["pip", "install", "--python", python, "--link-mode", link_mode]


def _uv(
    arguments: Sequence[str | Path],
    indexes: Sequence[str] = (),
    cwd: Path | None = None,
    variables: dict[str, str] | None = None,
) -> process.Finished:
    variables = {"UV_CACHE_DIR": str(packages.wheels_dir()), **(variables or {})}
    with private.uv_cache_unblotted(packages.wheels_dir()), watched(packages.wheels_dir()) as hear:
        return run_uv(arguments, indexes=indexes, cwd=cwd, variables=variables, listener=hear)


def _check(finished: process.Finished) -> None:
    if not finished.ok:
        raise uv_failure(finished)


def _with_login(pin: Pin, servers: Sequence[str], logins: dict[str, str]) -> Pin:
    """The pin with a `${NAME}` for uv to expand, so credentials reach no file or argument."""
    if (address := settings.with_credentials(pin.url, servers)) == pin.url:
        return pin
    name = f"TORCHPROOF_ADDRESS_{len(logins)}"
    logins[name] = address
    return replace(pin, url=f"${{{name}}}")


def tool_python(
    requirements: Sequence[str], mirrors: Mirrors, *, interpreter: Path | None = None
) -> Path:
    """The environment's python. It is kept from eviction until this process ends."""
    base = interpreter or Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    label = " ".join(requirements)

    def build(root: Path) -> Path:
        log.info("installing %s into the cache", label)
        try:
            with packages.installing():
                create_venv(root, base)
                python = venv_python(root)
                install_requirements(python, requirements, mirrors)
        except UninstallableError as error:  # a tool of ours, so nothing about a cell
            raise ToolError(f"{label} could not be installed: {error.cause}") from None
        return base

    slot = slots.Slot.named(slots.TOOLS, sorted(requirements), str(base), host_platform())
    return venv_python(slots.until_exit.enter_context(slot.use(label, build)))
