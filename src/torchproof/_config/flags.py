"""The config that `lock --from` stands for."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from torchproof._errors import InputError
from torchproof._model import spelling
from torchproof._model.config import Config, Mirrors, Request
from torchproof._model.platform import host_platform

Value = TypeVar("Value")


def config_from_flags(
    files: Sequence[Path],
    pythons: Sequence[str] | None,
    systems: Sequence[str] | None,
    source: str | None,
    output: Path | None,
    mirrors: Mirrors,
) -> Config:
    """The first file plays the config's part: it owns the locks."""
    paths = tuple(Path(os.path.abspath(file)) for file in files)
    envs = Path(os.path.abspath(output or "envs"))
    if envs.exists() and not envs.is_dir():
        raise InputError(f"{output} is a file", where="--output", remedy="Name a folder.")
    requests = tuple(
        Request(platform or host_platform(), python=python, source=chosen, from_files=paths)
        for platform in _values("--os", systems, spelling.parse_platform)
        for python in _values("--python", pythons, spelling.parse_python)
        for chosen in _values("--source", [source] if source else [], spelling.parse_source)
    )
    return Config(paths[0], envs, envs.parent / "reports", requests, mirrors=mirrors)


def _values(
    flag: str, texts: Sequence[str] | None, parse: Callable[[str], Value]
) -> Sequence[Value | None]:
    try:
        parts = (part.strip() for text in texts or () for part in text.split(","))
        return [*dict.fromkeys(map(parse, parts))] if texts else [None]
    except InputError as error:
        raise InputError(error.cause, where=flag, remedy=error.remedy) from None
