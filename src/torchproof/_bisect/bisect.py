"""Settles what a bisection varies, from the config and the flags, and starts the search."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timezone
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._bisect.dates import bisect_dates
from torchproof._bisect.search import Conclusion, Trial, bisect_releases
from torchproof._bisect.trials import Trials
from torchproof._catalog.catalog import Catalog
from torchproof._config.load import find_config, load_config
from torchproof._errors import InputError
from torchproof._lock.sources import Sources
from torchproof._model.cell import Source
from torchproof._model.config import Config, Request
from torchproof._model.platform import host_platform
from torchproof._model.spelling import is_exact
from torchproof._model.wheels import existed_on
from torchproof._system.files import shown

_AXES = ("python", "source", "cuda")

_IN_ORDER = "To find where something was fixed, make the command succeed when it sees the fault."
_BOTH_WAYS = (
    "Give --good OLDER --bad NEWER for the release that broke the command, "
    "or --good NEWER --bad OLDER for the oldest that works."
)

log = logging.getLogger(__name__)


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
class Scope:
    config: Config
    request: Request  # with no torch
    torches: tuple[str, ...]  # the versions and ranges that were asked for, if any


def find_scope(options: BisectOptions) -> Scope:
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
        # The range that it declares is what a search is to find out.
        project=request.project and replace(request.project, bounded=False),
        requirements=(*request.requirements, *options.requirements),
        from_files=(*request.from_files, *(path.absolute() for path in options.from_files)),
    )
    return Scope(replace(config, requests=(request,)), request, torches)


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


@dataclass(frozen=True)
class Bisection:
    conclusion: Conclusion
    trials: list[Trial]  # in the order they were made


def bisect(command: Sequence[str], options: BisectOptions) -> Bisection:
    good, bad = options.good, options.bad
    if not isinstance(good, date) and not isinstance(bad, date):
        return _by_release(find_scope(options), good, bad, command)
    if not isinstance(good, date) or isinstance(bad, str):
        raise InputError(
            "a search by date takes dates at both ends",
            remedy="Give --good DATE, and --bad DATE unless that is today.",
        )
    today = datetime.now(timezone.utc).date()
    last = min(bad or today, today)
    if good >= last:
        raise InputError(f"--good {good} must come before {last}", remedy=_IN_ORDER)
    return _by_date(find_scope(options), good, last, command)


def _by_date(scope: Scope, good: date, bad: date, command: Sequence[str]) -> Bisection:
    if len(scope.torches) > 1:
        raise InputError(
            f"a search by date needs one `torch`, and the config has {', '.join(scope.torches)}",
            remedy="Choose a version or a range with --torch.",
        )
    request = replace(scope.request, torch=next(iter(scope.torches), None))
    request, _ = _settled(scope, request, good)
    log.info("bisecting %d days with Python %s", (bad - good).days + 1, request.python)
    trials = Trials(scope.config, request, command)
    return Bisection(bisect_dates(good, bad, trials.test), list(trials.done.values()))


def _by_release(
    scope: Scope, good: str | None, bad: str | None, command: Sequence[str]
) -> Bisection:
    request, torches = scope.request, scope.torches
    if request.has_files or not request.python:
        # The older end chooses the Python: a new one has no builds of an old torch.
        anchor = min(filter(None, (good, bad)), key=_age, default=next(iter(torches), None))
        request, chosen = _settled(scope, replace(request, torch=anchor), scope.config.as_of)
        torches = torches or ((chosen,) if request.from_files and not anchor else ())
    releases = _between(_releases(scope, request, (good, bad)), good, bad, torches, request)
    span = f"{len(releases)} releases, {releases[0]} to {releases[-1]}"
    log.info("bisecting %s, with Python %s", span, request.python)
    trials = Trials(scope.config, request, command)
    return Bisection(bisect_releases(releases, trials.test), list(trials.done.values()))


def _age(end: str) -> list[float]:
    """Orders the ends before any index is asked. "latest" has no number."""
    return [int(number) for number in re.findall(r"\d+", end)] or [math.inf]


def _settled(scope: Scope, request: Request, as_of: date | None) -> tuple[Request, str]:
    """The request with its Python and source fixed for the whole search, and its torch."""
    answer = Sources(scope.config, as_of=as_of).answer(request)
    if not answer.cells:
        raise InputError(
            "\n".join(["there is no build to start from", *(a.reason for a in answer.absent)]),
            remedy="Give another --good, --python or --torch.",
        )
    cell = answer.cells[-1]
    return replace(request, python=cell.python, source=cell.source), cell.torch


def _releases(scope: Scope, request: Request, named: Sequence[str | None]) -> list[str]:
    """Every patch release, oldest first. A yanked one or a pre-release only if it was named."""
    as_of = scope.config.as_of
    offers = Catalog(scope.config.mirrors, dated=as_of is not None).offers(
        request.source or "pypi", request.platform, request.python or "", request.cuda or "all"
    )
    releases = {
        offer.torch
        for offer in offers
        if existed_on(offer.file, as_of)
        and (offer.torch in named or not (offer.file.yanked or Version(offer.torch).is_prerelease))
    }
    return sorted(releases, key=Version)


def _between(
    releases: list[str], good: str | None, bad: str | None, torches: Sequence[str], request: Request
) -> list[str]:
    """The releases to search, from the good end to the bad one.

    Where the config's own leave none, the index's ends are taken.
    """

    def named(flag: str, wanted: str) -> int:
        if found := _matching(releases, wanted):
            return found[-1]
        raise _no_build(flag, wanted, releases, request)

    configured = sorted(index for torch in torches for index in _matching(releases, torch))
    if not releases or (torches and not configured and not (good or bad)):
        raise _no_build("", ", ".join(torches) or "at all", releases, request)
    first = named("--good", good) if good else None
    last = named("--bad", bad) if bad else None
    if last is None:
        later = [index for index in configured if index > (first or 0)]
        last = later[-1] if later else len(releases) - 1
    if first is None:
        first = next((index for index in configured if index < last), 0)
    if good and bad and first > last:
        return releases[last : first + 1][::-1]
    if first >= last:
        cause = f"there is nothing to search from torch {releases[first]} to {releases[last]}"
        raise InputError(cause, remedy=_BOTH_WAYS)
    return releases[first : last + 1]


def _matching(releases: list[str], wanted: str) -> list[int]:
    if wanted == "latest":
        return list(range(len(releases)))[-1:]
    specifier = SpecifierSet(f"=={wanted}" if is_exact(wanted) else wanted)
    return [index for index, release in enumerate(releases) if specifier.contains(release, True)]


def _no_build(flag: str, wanted: str, releases: list[str], request: Request) -> InputError:
    others = f"Choose from {', '.join(releases)}, or give" if releases else "Give"
    return InputError(
        f"Python {request.python} on {request.platform} has no build of torch {wanted}",
        where=flag,
        remedy=f"{others} another --python.",
    )
