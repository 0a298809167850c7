"""Words the torch releases with which a project's commands passed, and claims no other."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from packaging.version import Version

from torchproof._model.cell import Cell
from torchproof._model.config import Command
from torchproof._model.result import COMMAND, FAILURES
from torchproof._model.table import Entry, ProjectCommand, Support, SupportRow
from torchproof._probing.selection import command_text
from torchproof._table.commands import Asked
from torchproof._table.merge import Recorded, is_verdict, standing_of

Status = Literal["passed", "failed", "not-run"]
Series = tuple[int, int]

_NEXT_MAJOR = {(0, 4): (1, 0), (1, 13): (2, 0)}
_MOST_SPANS = 5  # more would not fit a badge
_SYSTEMS = {"linux": "Linux", "windows": "Windows", "macos": "macOS"}
_FACTORS: dict[str, Callable[[Cell], object]] = {
    "the Python": lambda cell: cell.python,
    "the OS": lambda cell: cell.platform,
    "the Python and OS": lambda cell: (cell.python, cell.platform),
    "the build": lambda cell: (cell.variant, cell.source),
}


class _Judged(NamedTuple):
    cell: Cell
    status: Status


def support(
    asked: Asked, entries: Iterable[Entry], results: Mapping[str, Sequence[Recorded]]
) -> Support:
    entries = [entry for entry in entries if entry.lock_digest and asked.of(entry.id)]
    judged = [_Judged(e.cell, _status(e, asked.of(e.id) or ())) for e in entries]
    # A release that could not be locked must not hide in a series that otherwise passed.
    unlocked = asked.planned - {entry.cell for entry in entries}
    judged += [_Judged(cell, "not-run") for cell in unlocked if asked.of(cell.id)]
    every = {each.cell.torch for each in judged}
    passing, failing = _releases(judged, "passed"), _releases(judged, "failed")
    passed, mixed, failed = passing - failing, passing & failing, failing - passing
    factors = defaultdict(set)
    for torch in mixed:
        factors[_factor([each for each in judged if each.cell.torch == torch])].add(torch)
    claims = [_claim(passed, every) + _where(judged, passed)] if passed else []
    for factor, releases in sorted(factors.items()):
        claims.append(f"{_claim(releases, every)} depending on {factor}")
    otherwise = "no torch passes" if failed else "not run"
    texts = ((c.name, command_text(c.argv, asked.folder, "linux")) for c in asked.commands)
    return Support(
        asked.project,
        f"torch {'; '.join(claims)}" if claims else otherwise,
        tuple(ProjectCommand(name, text) for name, text in texts),
        passed=_in_order(passed),
        mixed=_in_order(mixed),
        failed=_in_order(failed),
        not_run=_in_order(every - passing - failing),
        rows=tuple(_rows(judged)),
        notes=(*_gaps(passing, failed), *_outdated(entries, judged, results)),
    )


def _status(entry: Entry, commands: Sequence[Command]) -> Status:
    checks = [check for seen in entry.current if not seen.unsuited for check in seen.checks]
    # A failed probe withholds the claim too. What was once tried after `--` is not the project's.
    if any(c.name != COMMAND and (c.outcome in FAILURES or c.flaky) for c in checks):
        return "failed"
    passes = {(check.name, check.command) for check in checks if check.outcome == "pass"}
    names = [name for name, text in passes if text]
    wanted = [command.name for command in commands]
    whole = all(names.count(name) >= wanted.count(name) for name in wanted)
    return "passed" if whole and not entry.omitted else "not-run"


def _releases(judged: Iterable[_Judged], status: Status) -> set[str]:
    return {each.cell.torch for each in judged if each.status == status}


def _in_order(releases: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(releases, key=Version))


def _series(release: str) -> Series:
    version = Version(release)
    return version.major, version.minor


def _next(series: Series) -> Series:
    return _NEXT_MAJOR.get(series, (series[0], series[1] + 1))


def _claim(releases: Collection[str], every: Collection[str]) -> str:
    """A series stands for its releases only if all that the table has of it are among them."""
    split = {_series(release) for release in every if release not in releases}
    alone = [r for r in releases if _series(r) in split or Version(r).is_prerelease]
    spans = _spans({_series(release) for release in releases if release not in alone})
    spans += [(Version(release), release) for release in alone]
    texts = [text for _, text in sorted(spans)]
    if len(texts) <= _MOST_SPANS:
        return ", ".join(texts)
    return f"{', '.join(texts[-_MOST_SPANS + 1 :])} and some older"


def _spans(all_series: Iterable[Series]) -> list[tuple[Version, str]]:
    """Each unbroken run of series, as its start and as text."""
    runs: list[list[Series]] = []
    for series in sorted(all_series):
        if runs and _next(runs[-1][-1]) == series:
            runs[-1].append(series)
        else:
            runs.append([series])
    ends = [dict.fromkeys("{}.{}".format(*end) for end in (run[0], run[-1])) for run in runs]
    return [(Version(next(iter(pair))), "\N{EN DASH}".join(pair)) for pair in ends]


def _factor(of_release: Sequence[_Judged]) -> str:
    """What parts the cells that pass with one release from those that fail."""
    for factor, value in _FACTORS.items():
        passing, failing = (
            {value(each.cell) for each in of_release if each.status == status}
            for status in ("passed", "failed")
        )
        if passing.isdisjoint(failing):
            return factor
    return "the cell"


def _where(judged: Sequence[_Judged], passed: Collection[str]) -> str:
    """Qualifies the claim where some cells of those releases have no result."""
    cells = [each for each in judged if each.cell.torch in passed]
    tried = {each.cell.os for each in cells if each.status == "passed"}
    untried = {each.cell.os for each in cells if each.status == "not-run"}
    if untried & tried:
        return " (some cells not run)"
    return f" on {' and '.join(_SYSTEMS[os] for os in sorted(tried))}" if untried else ""


def _gaps(passing: Collection[str], failed: Collection[str]) -> Iterator[str]:
    if not passing:
        return
    oldest, newest = min(map(Version, passing)), max(map(Version, passing))
    if between := [r for r in _in_order(failed) if oldest < Version(r) < newest]:
        yield f"The range has a gap: torch {', '.join(between)} failed."
    run = {_series(release) for release in (*passing, *between)}
    skipped = [series for pair in pairwise(sorted(run)) for series in _between(*pair)]
    if skipped:
        names = ", ".join(text for _, text in _spans(skipped))
        yield f"The range has a gap: torch {names} did not run."


def _between(low: Series, high: Series) -> Iterator[Series]:
    """The series that are known to lie between two."""
    series = _next(low)
    while series < high:
        if not any(series[0] == end[0] and series <= end for end in (high, *_NEXT_MAJOR)):
            series = (high[0], 0)
            continue
        yield series
        series = _next(series)


def _outdated(
    entries: Sequence[Entry], judged: Sequence[_Judged], results: Mapping[str, Sequence[Recorded]]
) -> Iterator[str]:
    """Names the passes that the project has changed since."""
    latest = {
        entry.id: (seen.run.started, probe.project)
        for entry in entries
        for seen in results.get(entry.id, ())
        if standing_of(seen, entry.lock_digest) == "current"
        for probe in seen.result.probes
        if probe.is_named_command and is_verdict(probe)
    }
    _, state = max(latest.values(), default=(None, ""))
    behind = [each for each in judged if latest.get(each.cell.id, (None, state))[1] != state]
    if releases := _in_order(_releases(behind, "passed")):
        yield f"The project has changed since a pass with torch {', '.join(releases)}."


def _rows(judged: Sequence[_Judged]) -> Iterator[SupportRow]:
    groups = defaultdict(list)
    for each in judged:
        groups[str(each.cell.platform), each.cell.python].append(each)
    for platform, python in sorted(groups, key=lambda key: (key[0], Version(key[1]))):
        group = groups[platform, python]
        failed, not_run = _releases(group, "failed"), _releases(group, "not-run")
        passed = _releases(group, "passed")
        yield SupportRow(platform, python, *map(_in_order, (passed, failed, not_run)))
