"""Moves single packages of a solution as far as they can go, and says what holds the rest.

A resolver that merely forgets a package's pin stops short wherever the newer release would move
another pin, or else takes an older dependent to make room. So it is given bounds.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from torchproof._model.lock import Note
from torchproof._resolve.demands import Demand, needed_by
from torchproof._resolve.problem import LockJob

_MOST_REASONS = 3

Self = TypeVar("Self", bound="Solved")


@dataclass(frozen=True)
class Offer:
    """A release of a package."""

    version: str
    usable: bool  # it has a file for the cell
    in_time: bool  # and had one by the lock's date


@dataclass(frozen=True)
class Bounds:
    at_least: Mapping[str, str]
    exactly: Mapping[str, str]


class Solved(Protocol):
    """A solution in wheels, or in conda's packages."""

    @property
    def versions(self) -> Mapping[str, str]: ...

    @property
    def demands(self) -> Sequence[Demand]: ...

    def offers(self, package: str) -> list[Offer]:
        """Its releases, oldest first, with the locked one."""
        ...

    def admits(self, demand: Demand, version: str) -> bool: ...

    def needs(self, package: str, version: str) -> list[Demand]: ...

    def within(self: Self, bounds: Bounds, moving: str) -> Self | str:
        """The nearest solution within the bounds, or else a clause on why there is none."""
        ...


def upgraded(solved: Self, names: Collection[str]) -> Self:
    # A package goes before those that it needs, so that they are moved under its new demands.
    for name in sorted(names, key=lambda n: (-len(needed_by(n, solved.demands)), n)):
        if name in solved.versions:
            solved = _furthest(solved, name, names)
    return solved


def _furthest(start: Self, name: str, names: Collection[str]) -> Self:
    """Tries the newest release, then the next one, then halves what lies between."""
    bounds = _bounds(start, name, names)
    firm = [d for d in _on(start, name) if d.kind != "package" or d.by in bounds.exactly]
    left = [o.version for o in _admitted(start, _later(start, name), firm) if o.in_time]
    best = start
    # A resolver takes the newest release in a range, so one that can't be built, or that costs a
    # compiler, fails the whole range. What is left is then tried one release at a time.
    for bounded, first_tries in ((_from, [-1, 0]), (_at, [0])):
        rest = left
        while rest:
            place = first_tries.pop(0) % len(rest) if first_tries else len(rest) // 2
            found = start.within(bounded(bounds, name, rest[place]), name)
            if isinstance(found, str):
                rest = rest[:place]
            else:
                best, reached = found, found.versions.get(name)
                passed = max(place, rest.index(reached) if reached in rest else place) + 1
                left, rest = left[left.index(rest[passed - 1]) + 1 :], rest[passed:]
    return best


def _bounds(solved: Solved, name: str, names: Collection[str]) -> Bounds:
    """What depends on the package stays, and only what it depends on may go back."""
    below = needed_by(name, solved.demands) - set(names)
    askers = {d.by for d in _on(solved, name) if d.kind == "package"} - set(names) - below
    return Bounds(
        {n: v for n, v in solved.versions.items() if n not in below and n not in askers},
        {n: v for n, v in solved.versions.items() if n in askers},
    )


def _from(bounds: Bounds, name: str, version: str) -> Bounds:
    return Bounds({**bounds.at_least, name: version}, bounds.exactly)


def _at(bounds: Bounds, name: str, version: str) -> Bounds:
    return Bounds(bounds.at_least, {**bounds.exactly, name: version})


def _on(solved: Solved, name: str) -> list[Demand]:
    return [d for d in solved.demands if d.package == name and d.by != name]


def _later(solved: Solved, name: str) -> list[Offer]:
    offers = solved.offers(name)
    return offers[[offer.version for offer in offers].index(solved.versions[name]) + 1 :]


def _admitted(solved: Solved, offers: Sequence[Offer], demands: Sequence[Demand]) -> list[Offer]:
    return [o for o in offers if o.usable and all(solved.admits(d, o.version) for d in demands)]


def holds(solved: Solved, names: Collection[str], job: LockJob) -> Iterator[Note]:
    """For each package, that it is at its newest release, or what keeps it from that."""
    for name in sorted(set(names) & solved.versions.keys()):
        at = f"{name} {solved.versions[name]}"
        if later := _later(solved, name):
            why = "; ".join(list(dict.fromkeys(_reasons(solved, name, later, names, job))))
            yield Note(f"held: {at}, though {later[-1].version} is out: {why}", name)
        else:
            yield Note(f"newest: {at}", name)


def _reasons(
    solved: Solved, name: str, later: list[Offer], names: Collection[str], job: LockJob
) -> list[str]:
    usable, demands = [offer for offer in later if offer.usable], _on(solved, name)
    a_file = f"a file for Python {job.cell.python} on {job.cell.platform}"
    if not usable:
        return [f"no later release has {a_file}"]
    admitted = _admitted(solved, usable, demands)
    bounds = _bounds(solved, name, names)
    if not admitted:
        against = [d for d in demands if not solved.admits(d, usable[0].version)]
        return _told(against, bounds, solved)
    too_late = next((offer for offer in admitted if not offer.in_time), None)
    if too_late and not _clash(solved, name, too_late.version, bounds.exactly):
        return [f"{too_late.version} came after {job.as_of}, the lock's as-of date. {job.lift}"]
    version = admitted[0].version
    # Other packages were free to move on, so they are blamed last.
    for staying in (bounds.exactly, bounds.exactly.keys() | bounds.at_least.keys()):
        if clash := _clash(solved, name, version, staying):
            need, against = clash
            if not against:
                return [f"{need.told}, and no such stable release has {a_file}"]
            first, *rest = _told(against, bounds, solved)
            return [f"{need.told}, and {first}", *rest]
    found = solved.within(_at(bounds, name, version), name)
    return [f"{version} {found if isinstance(found, str) else 'would move another named package'}"]


def _clash(
    solved: Solved, name: str, version: str, staying: Collection[str]
) -> tuple[Demand, list[Demand]] | None:
    """Something that this release needs, and the demands that rule it out and can't give way.

    There are none where no release would meet the need.
    """
    for need in solved.needs(name, version):
        locked = solved.versions.get(need.package)
        if need.specifier and not (locked and solved.admits(need, locked)):
            demands = [d for d in _on(solved, need.package) if d.by != name]
            firm = [d for d in demands if d.kind != "package" or d.by in staying]
            fitting = _admitted(solved, solved.offers(need.package), [need]) if firm else []
            if firm and not fitting:
                return need, [d for d in firm if d.kind == "cell"]
            if against := [d for d in firm if not _admitted(solved, fitting, [d])]:
                return need, against
    return None


def _told(demands: Sequence[Demand], bounds: Bounds, solved: Solved) -> list[str]:
    demands = sorted(demands, key=lambda demand: (demand.kind == "package", demand.by))
    told = list(dict.fromkeys(demand.told for demand in demands))
    if len(told) > _MOST_REASONS:
        told[_MOST_REASONS:] = [f"and {len(told) - _MOST_REASONS} more"]
    askers = list(dict.fromkeys(demand.by for demand in demands))
    if all(demand.kind == "package" for demand in demands) and all(
        asker not in bounds.at_least and _may_move(solved, asker) for asker in askers
    ):
        told[-1] += f". Try adding {' '.join(f'--upgrade-package {asker}' for asker in askers)}"
    return told


def _may_move(solved: Solved, name: str) -> bool:
    if name not in solved.versions:  # a wheel, above conda's packages
        return True
    firm = [demand for demand in _on(solved, name) if demand.kind != "package"]
    return bool(_admitted(solved, _later(solved, name), firm))


def conflicting(packages: Collection[str], moving: str) -> str:
    """The clause for a release that failed for no reason that one demand shows."""
    others = [name for name in packages if name != moving][:_MOST_REASONS]
    rivals = ", ".join(others) or "the other packages"
    return f"can't be resolved with {rivals}. `--upgrade` moves all packages together"
