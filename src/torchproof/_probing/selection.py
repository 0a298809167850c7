"""Turns names into probes."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from torchproof._errors import InputError, suggest
from torchproof._model.config import Config, Request
from torchproof._model.result import COMMAND
from torchproof._probing.standalone.built_in import BUILT_IN, PACKAGES, Probe
from torchproof._probing.standalone.machine import encodable
from torchproof._system.files import cache_dir, shown
from torchproof._system.redact import publishable
from torchproof._system.shell import command_line

SCRIPT_SECONDS = 300
COMMAND_SECONDS = 3600

_HELPER_IMPORT = re.compile(rb"(?m)^\s*(?:from|import) (_\w+)")


def probes_folder() -> Path:
    # Inside the package when it came from a wheel, and beside `src` in a checkout.
    package = Path(__file__).resolve().parents[1]
    bundled = package / "_probes"
    return bundled if bundled.is_dir() else package.parents[1] / "probes"


def select_probes(names: Sequence[str] | None, folder: Path) -> tuple[Probe, ...]:
    # None gives the default probes. A name that is not built in is a script under `folder`.
    if names is None:
        names = [name for name, entry in BUILT_IN.items() if not entry.on_request]
    return tuple(
        _built_in(name) if name in BUILT_IN else _script(name, folder.absolute())
        for name in dict.fromkeys(names)
    )


def checks_packages(request: Request) -> bool:
    return request.has_requirements if request.probes is None else PACKAGES in request.probes


def command_probe(argv: Sequence[str], cwd: Path, name: str = COMMAND) -> Probe:
    if not argv:
        raise InputError("there is no command after --", remedy="For example: -- python train.py")
    version = command_version(argv)
    return Probe(name, version, False, tuple(argv), COMMAND_SECONDS, str(cwd.absolute()))


def named_probes(config: Config) -> tuple[Probe, ...]:
    """The config's `[commands]`. Results are kept by name, so no probe may have one of theirs."""
    scripts = {name for request in config.requests for name in request.probes or ()}
    for name in (command.name for command in config.commands):
        where = f"{shown(config.path)}: commands.{name}"
        if name in BUILT_IN:
            remedy = f'Give the command another name, such as "my-{name}".'
            raise InputError(f'"{name}" is a built-in probe', where=where, remedy=remedy)
        if name in scripts:
            remedy = "A command runs whatever `probes` lists: take it out, or rename the command."
            raise InputError(f'"{name}" is under `probes` too', where=where, remedy=remedy)
    return tuple(command_probe(c.argv, config.folder, c.name) for c in config.commands)


def command_version(argv: Sequence[str]) -> str:
    return _digest([os.fsencode(part) for part in argv])


def command_text(argv: Sequence[str], folder: Path | None, *system: str) -> str:
    """As it is stored and published, quoted for this OS or the given one. It runs in `folder`."""
    places = {folder or Path.cwd(): "<project>", cache_dir(): "<cache>"}
    return publishable(encodable(command_line(argv, *system)), places)


def _built_in(name: str) -> Probe:
    script = probes_folder() / f"check_{name.replace('-', '_')}.py"
    sources = {script: script.read_bytes()}
    unread = [script]
    while unread:
        for module in _HELPER_IMPORT.findall(sources[unread.pop()]):
            helper = script.with_name(f"{module.decode()}.py")
            if helper not in sources and helper.is_file():
                sources[helper] = helper.read_bytes()
                unread.append(helper)
    version = _digest(list(sources.values()))
    return Probe(name, version, True, ("python", str(script)), BUILT_IN[name].timeout)


def _script(name: str, folder: Path) -> Probe:
    path = folder / name.replace("\\", "/")
    try:
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        raise _no_such_probe(name, path, folder, error) from None
    is_program = path.suffix != ".py" and source.startswith(b"#!") and os.access(path, os.X_OK)
    argv = (str(path),) if is_program else ("python", str(path))
    return Probe(name, _digest([source]), False, argv, SCRIPT_SECONDS, str(folder))


def _no_such_probe(name: str, path: Path, folder: Path, error: Exception) -> InputError:
    if not re.search(r"[/\\.]", name):
        return InputError(f'there is no probe named "{name}"', remedy=suggest(name, BUILT_IN))
    if isinstance(error, FileNotFoundError):
        beside = [Path(name).with_name(other.name).as_posix() for other in path.parent.glob("*.py")]
        remedy = suggest(name, beside) if beside else f"Give its path from {folder}."
        return InputError(f'the probe script "{name}" does not exist', remedy=remedy, where=path)
    cause = "it is a folder" if os.path.isdir(path) else getattr(error, "strerror", error)
    return InputError(
        f'can\'t read the probe script "{name}": {cause}',
        remedy=f"Give the path of a Python script, from {folder}.",
        where=path,
    )


def _digest(parts: Sequence[bytes]) -> str:
    # Git may check files out with CRLF on Windows; they are still the same probe.
    return hashlib.sha256(b"\0".join(parts).replace(b"\r\n", b"\n")).hexdigest()[:12]
