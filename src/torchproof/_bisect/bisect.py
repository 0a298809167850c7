"""Finds the torch release or the day at which a command breaks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timezone

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._bisect.dates import bisect_dates
from torchproof._bisect.releases import bisect_releases
from torchproof._bisect.subject import BisectOptions, Subject, find_subject
from torchproof._bisect.trial import Conclusion, Trial
from torchproof._bisect.trials import Trials
from torchproof._catalog.catalog import Catalog
from torchproof._errors import InputError
from torchproof._lock.sources import Sources
from torchproof._model.config import Request
from torchproof._model.spelling import is_exact
from torchproof._model.wheels import existed_on

_IN_ORDER = "To find where something was fixed, make the command succeed when it sees the fault."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Bisection:
    conclusion: Conclusion
    trials: list[Trial]  # in the order they were made


def bisect(command: Sequence[str], options: BisectOptions) -> Bisection:
    good, bad = options.good, options.bad
    if not isinstance(good, date) and not isinstance(bad, date):
        return _by_release(find_subject(options), good, bad, command)
    if not isinstance(good, date) or isinstance(bad, str):
        raise InputError(
            "a search by date takes dates at both ends",
            remedy="Give --good DATE, and --bad DATE unless that is today.",
        )
    today = datetime.now(timezone.utc).date()
    last = min(bad or today, today)
    if good >= last:
        raise InputError(f"--good {good} must come before {last}", remedy=_IN_ORDER)
    return _by_date(find_subject(options), good, last, command)


def _by_date(subject: Subject, good: date, bad: date, command: Sequence[str]) -> Bisection:
    if len(subject.torches) > 1:
        raise InputError(
            f"a search by date needs one `torch`, and the config has {', '.join(subject.torches)}",
            remedy="Choose a version or a range with --torch.",
        )
    request = replace(subject.request, torch=next(iter(subject.torches), None))
    request, _ = _settled(subject, request, good)
    log.info("bisecting %d days with Python %s", (bad - good).days + 1, request.python)
    trials = Trials(subject.config, request, command)
    return Bisection(bisect_dates(good, bad, trials.test), list(trials.done.values()))


def _by_release(
    subject: Subject, good: str | None, bad: str | None, command: Sequence[str]
) -> Bisection:
    request, torches = subject.request, subject.torches
    if request.from_files or not request.python:
        anchor = good or bad or next(iter(torches), None)
        request, chosen = _settled(subject, replace(request, torch=anchor), subject.config.as_of)
        torches = torches or ((chosen,) if request.from_files and not anchor else ())
    releases = _between(_releases(subject, request, (good, bad)), good, bad, torches, request)
    span = f"{len(releases)} releases, {releases[0]} to {releases[-1]}"
    log.info("bisecting %s, with Python %s", span, request.python)
    trials = Trials(subject.config, request, command)
    return Bisection(bisect_releases(releases, trials.test), list(trials.done.values()))


def _settled(subject: Subject, request: Request, as_of: date | None) -> tuple[Request, str]:
    """With the Python and source fixed, which must not move during a search; and its torch."""
    answer = Sources(subject.config, as_of=as_of).answer(request)
    if not answer.cells:
        raise InputError(
            "\n".join(["there is no build to start from", *(a.reason for a in answer.absent)]),
            remedy="Give another --good, --python or --torch.",
        )
    cell = answer.cells[-1]
    return replace(request, python=cell.python, source=cell.source), cell.torch


def _releases(subject: Subject, request: Request, named: Sequence[str | None]) -> list[str]:
    """Every patch release, oldest first. A yanked one or a pre-release only if it was named."""
    as_of = subject.config.as_of
    offers = Catalog(subject.config.mirrors, dated=as_of is not None).offers(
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
    """Where the config's own releases leave nothing to search, the index's ends are taken."""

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
    if first >= last:
        cause = f"there is nothing to search from torch {releases[first]} to {releases[last]}"
        raise InputError(cause, remedy=f"--good must be older than --bad. {_IN_ORDER}")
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
