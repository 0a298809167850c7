"""The one kind of cell that a bisection varies, from the config and the flags."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from torchproof._config.load import find_config, load_config
from torchproof._errors import InputError
from torchproof._model.cell import Source
from torchproof._model.config import Config, Request
from torchproof._model.platform import host_platform
from torchproof._system.files import shown

_AXES = ("python", "source", "cuda")


@dataclass(frozen=True)
class BisectOptions:
    """The flags. None, or empty, leaves a choice to the config."""

    config: Path | None = None
    good: str | date | None = None  # a version is as `parse_torch` gives it
    bad: str | date | None = None
    python: str | None = None
    torch: str | None = None
    source: Source | None = None
    cuda: str | None = None
    requirements: tuple[str, ...] = ()
    from_files: tuple[Path, ...] = ()
    limits: bool = True
    timeout: float | None = None


@dataclass(frozen=True)
class Subject:
    config: Config
    request: Request  # with no torch
    torches: tuple[str, ...]  # the versions and ranges that were asked for, if any


def find_subject(options: BisectOptions) -> Subject:
    config = _config(options.config)
    config = replace(
        config,
        limits=config.limits and options.limits,
        probe_timeout=options.timeout or config.probe_timeout,
    )
    requests = _narrowed(list(config.requests), "platform", host_platform())
    for key in (*_AXES, "torch"):
        if value := getattr(options, key):
            requests = _narrowed(requests, key, value)
    torches = tuple(dict.fromkeys(request.torch for request in requests if request.torch))
    request = _only([replace(r, torch=None, probes=None) for r in requests], config)
    request = replace(
        request,
        newest_only=True,
        requirements=(*request.requirements, *options.requirements),
        from_files=(*request.from_files, *(path.absolute() for path in options.from_files)),
    )
    return Subject(replace(config, requests=(request,)), request, torches)


def _config(path: Path | None) -> Config:
    if path or find_config():
        return load_config(path)
    own = Path("torchproof.toml").absolute()
    return Config(own, own.with_name("envs"), own.with_name("reports"), (Request(host_platform()),))


def _narrowed(requests: list[Request], key: str, value: Any) -> list[Request]:
    """Those that have this value; where none has, all of them with it."""
    matching = [request for request in requests if getattr(request, key) == value]
    return matching or [replace(request, **{key: value}) for request in requests]


def _only(requests: list[Request], config: Config) -> Request:
    for key in _AXES:
        values = dict.fromkeys(getattr(request, key) or "the default" for request in requests)
        if len(values) > 1:
            raise InputError(
                f"a bisection needs one `{key}`, and the config has {', '.join(values)}",
                where=shown(config.path),
                remedy=f"Choose one with --{key}.",
            )
    if len(set(requests)) > 1:
        raise InputError(
            "a bisection needs one set of requirements, and the config's cells differ in theirs",
            where=shown(config.path),
            remedy="Choose a cell with --torch, or give it a config of its own.",
        )
    return requests[0]
