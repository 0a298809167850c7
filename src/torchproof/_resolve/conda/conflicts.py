"""Tells a conflict in a few lines: who wants what, and the nearest thing that resolves."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rattler import MatchSpec, RepoDataRecord

from torchproof._knowledge.names import pypi_names
from torchproof._resolve.conda import asks
from torchproof._resolve.conda.question import Ask, Question, Records, installed
from torchproof._resolve.problem import ConflictError, Problem

_MOST_REASONS = 3
_MOST_CANDIDATES = 200


def conflict_of(question: Question, problem: Problem) -> ConflictError:
    asks = question.asks
    fitting = question.asking([]).fitting(asks)
    culprit = next(ask for ask in asks if not any(ask is kept for kept in fitting))
    rivals = _rivals(question, fitting, culprit)
    rest = question.asking(fitting)
    nearest = _nearest(rest, culprit)
    reasons = _reasons(rest, culprit, rivals, nearest) or _missing(question.asking(rivals), culprit)
    day = f" as of {problem.as_of}" if problem.as_of else ""
    lines = [
        f"no solution from conda-forge for Python {problem.python}, {problem.variant}, "
        f"{question.view.subdir}{day}:",
        f"  you want {' and '.join(ask.text for ask in (culprit, *rivals))}",
        *(f"  {reason}" for reason in reasons[:_MOST_REASONS]),
    ]
    packages = dict.fromkeys(pypi_names(ask.name)[0] for ask in (culprit, *rivals))
    packages.pop("python", None)
    remedy = _remedy(rest, culprit, rivals, nearest)
    return ConflictError(*lines, packages=tuple(packages), remedy=remedy)


def _rivals(question: Question, fitting: list[Ask], culprit: Ask) -> list[Ask]:
    """The few asks that can't stand with the culprit."""
    rivals: list[Ask] = []
    while question.asking([culprit, *rivals]).trial() is not None:
        others = [ask for ask in fitting if not any(ask is rival for rival in rivals)]
        low, high = 0, len(others) - 1
        while low < high:  # the shortest run of others that breaks it ends in a rival
            middle = (low + high) // 2
            if question.asking([culprit, *rivals, *others[: middle + 1]]).trial() is None:
                high = middle
            else:
                low = middle + 1
        rivals.append(others[low])
    return rivals


def _nearest(rest: Question, ask: Ask) -> Records | None:
    """An answer in which this ask has given way as little as it can."""
    for spec in asks.loosened(ask.spec):
        if (found := rest.adding(replace(ask, spec=spec)).trial()) is not None:
            return found
    return None


def _remedy(rest: Question, culprit: Ask, rivals: list[Ask], nearest: Records | None) -> str:
    ways = []
    if nearest and culprit.name in nearest:
        ways.append(f"{culprit.name} {nearest[culprit.name].version}")
    for rival in rivals:
        others = rest.asking([ask for ask in rest.asks if ask is not rival]).adding(culprit)
        if rival.name not in ("python", culprit.name) and (found := _nearest(others, rival)):
            ways += [f"{rival.name} {found[rival.name].version}"] if rival.name in found else []
    if not ways:
        return "Try another Python, torch or source."
    return f"It resolves with {', or with '.join(ways[:2])}."


def _reasons(rest: Question, culprit: Ask, rivals: list[Ask], nearest: Records | None) -> list[str]:
    """What rules out the candidate that comes closest to fitting."""
    candidates = sorted(rest.view.matching(culprit.spec), reverse=True)[:_MOST_CANDIDATES]
    if not candidates:
        return [f"the channel has no such {culprit.name} for this cell"]
    if not rivals or any(rival.name == culprit.name for rival in rivals):
        return []
    records = nearest or rest.trial() or {}
    named = {rival.name for rival in rivals}
    clashes = [list(_clashes(c, records, rest, named)) for c in candidates]
    fewest: list[str] = min(filter(None, clashes), key=len, default=[])
    return list(dict.fromkeys(fewest))


def _clashes(
    candidate: RepoDataRecord, records: Records, rest: Question, rivals: set[str]
) -> Iterator[str]:
    name, present = candidate.name.normalized, installed(records, rest)
    for spec in _rules(candidate):
        other = spec.name.normalized
        asked = other in rivals or other in ("python", "pytorch") or other.startswith("__")
        if asked and other in present and not spec.matches(present[other]):
            yield f"{name} {candidate.version} needs {spec}"
    for other in sorted(rivals & records.keys()):
        for spec in _rules(records[other]):
            if spec.name.normalized == name and not spec.matches(candidate):
                yield f"{other} {records[other].version} needs {spec}"
            elif own := _opposite(candidate, spec, rest):
                yield f"{name} {candidate.version} needs {own}"
                yield f"{other} {records[other].version} needs {spec}"


def _opposite(candidate: RepoDataRecord, spec: MatchSpec, rest: Question) -> MatchSpec | None:
    """The candidate's own rule for the same package, if no file meets both."""
    for own in _rules(candidate):
        if own.name.normalized == spec.name.normalized:
            allowed = rest.view.matching(spec)
            if allowed and not any(map(own.matches, allowed)):
                return own
    return None


def _rules(record: RepoDataRecord) -> list[MatchSpec]:
    return [MatchSpec(text) for text in dict.fromkeys((*record.depends, *record.constrains))]


def _missing(question: Question, culprit: Ask) -> list[str]:
    """The ends of the solver's tree of reasons, which can run to hundreds of lines."""
    complaint = question.adding(culprit).complaint()
    absent = re.findall(r"[─ ]+(\S.*), for which no candidates were found", complaint)
    refused = re.findall(r"[─ ]+(\S.*?),? which (?:cannot be installed|conflicts)", complaint)
    lines = [f"it needs {spec.strip('│├└─ ')}, which the channel lacks" for spec in absent]
    lines += [
        f"it needs {spec.strip('│├└─ ')}, which can't be had with the rest" for spec in refused
    ]
    return list(dict.fromkeys(lines))
