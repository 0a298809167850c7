"""Writes the marker that holds for some of a lock's targets, and for none of its others."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from torchproof._model.platform import Platform
from torchproof._model.wheels import Target
from torchproof._project.foreign.lock import PYTHONS


def marker_for(chosen: Collection[Target], among: Sequence[Target]) -> str:
    """Empty where all are chosen. A range of Pythons is open where `among` ends."""
    platforms = list(dict.fromkeys(target.platform for target in among))
    alike: dict[tuple[str, ...], list[Platform]] = defaultdict(list)
    for platform in platforms:
        offered = [target.python for target in among if target.platform == platform]
        taken = [python for python in offered if Target(python, platform) in chosen]
        if taken:
            alike[tuple(_python_clauses(taken, offered))].append(platform)
    terms = [
        " and ".join(filter(None, [system, pythons]))
        for ranges, group in alike.items()
        for system in _platform_clauses(group, platforms)
        for pythons in ranges
    ]
    return " or ".join(f"({term})" if terms[1:] and " and " in term else term for term in terms)


def _python_clauses(taken: list[str], offered: list[str]) -> Iterator[str]:
    starts = [p for p in taken if _next(p, -1) not in taken]
    ends = [p for p in taken if _next(p, 1) not in taken]
    for first, last in zip(starts, ends, strict=True):
        bounds = [f"python_version >= '{first}'"] if first != offered[0] else []
        bounds += [f"python_version < '{_next(last, 1)}'"] if last != offered[-1] else []
        yield " and ".join(bounds)


def _next(python: str, step: int) -> str:
    return f"3.{int(python.partition('.')[2]) + step}"


def _platform_clauses(group: list[Platform], platforms: list[Platform]) -> list[str]:
    others = [platform for platform in platforms if platform not in group]
    if not others:
        return [""]
    split = {platform.os for platform in group} & {platform.os for platform in others}
    whole = [platform for platform in group if platform.os not in split]
    ruled_out = dict.fromkeys(_test("sys_platform", "!=", p) for p in platforms if p not in whole)
    named = list(dict.fromkeys(_test("sys_platform", "==", platform) for platform in whole))
    return ([" and ".join(ruled_out)] if len(ruled_out) < len(named) else named) + [
        f"{_test('sys_platform', '==', platform)} and {_test('platform_machine', '==', platform)}"
        for platform in group
        if platform.os in split
    ]


def _test(variable: str, operator: str, platform: Platform) -> str:
    return f"{variable} {operator} '{Target(PYTHONS[0], platform).markers[variable]}'"
