"""Says where the dates of a lock's releases make it likely that something won't import."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from statistics import median_low

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._model.lock import Note, warning
from torchproof._model.wheels import Target, release_times
from torchproof._resolve.demands import BY_ADDRESS, Demand, needed_by
from torchproof._resolve.finder import Finder, Release

_YEARS = timedelta(days=2 * 365)
_MOST_NAMED = 3


class Ages:
    def __init__(
        self, releases: Mapping[str, Release], demands: Sequence[Demand], finder: Finder
    ) -> None:
        self._releases, self._demands, self._finder = releases, demands, finder
        self._own = [
            demand
            for demand in demands
            if demand.kind == "user" and demand.specifier != BY_ADDRESS
            if demand.package in releases and demand.package != "torch"
        ]

    def _days(self, name: str) -> dict[Version, date]:
        times = release_times(self._finder.available(name)).items()
        return {v: date.fromisoformat(time[:10]) for v, time in times if not v.is_prerelease}

    def _day(self, name: str) -> date | None:
        release = self._releases.get(name)
        return self._days(name).get(Version(release.version.public)) if release else None

    def old_pins(self) -> Iterator[Note]:
        if not self._own:
            return
        bounded = {d.package for d in self._own if _has_ceiling(d.specifier)}
        # A pin of the last release that a package ever had says nothing of the project's age.
        pinned = {
            name: day
            for name in sorted({*bounded, "torch"})
            if (day := self._day(name)) and day < max(self._days(name).values())
        }
        if not pinned:
            return
        then = median_low(pinned.values())
        used = {d.package for d in self._own}
        used = used.union(*(needed_by(name, self._demands) for name in used))
        # torch's own needs are tested with it, and a limit has seen to its package.
        settled = {"torch", *bounded, *needed_by("torch", self._demands)}
        settled |= {demand.package for demand in self._demands if demand.kind == "limit"}
        left_open = sorted(used - settled)
        newer = [name for name in left_open if (day := self._day(name)) and day - then > _YEARS]
        if newer:
            newer.sort(key=lambda name: -sum(d.package == name for d in self._demands))
            named = ", ".join(f"{n} {self._releases[n].version}" for n in newer[:_MOST_NAMED])
            more = f" and {len(newer) - _MOST_NAMED} more" * (len(newer) > _MOST_NAMED)
            dated = f"; --as-of {max(pinned.values())} takes the releases of that time"
            yield Note(
                f"the pins are of about {then.year}, and what was left open is years newer "
                f"({named}{more}), so it may not import. `torchproof lock --prove` builds the lock "
                # That day may be before conda built the cell's torch.
                f"and repairs it{dated if 'torch' in self._releases else ''}"
            )

    def walked_back(self, target: Target) -> Iterator[Note]:
        """A resolver goes back until a release accepts this torch, as the earliest ones all do."""
        torch = self._day("torch") if self._own else None
        for name in sorted({demand.package for demand in self._own}):
            day = self._day(name)
            if not (torch and day and torch - day > _YEARS):
                continue
            wanted = SpecifierSet(",".join(d.specifier for d in self._own if d.package == name))
            days = self._days(name)
            usable = self._finder.versions(name, target, yanked=False) & days.keys()
            newest = max(wanted.filter(usable), default=None)
            if newest and days[newest] - day > _YEARS and not self._is_limited(name):
                yield warning(
                    f"{name} {self._releases[name].version} is of {day.year}, though {newest} is "
                    f"out; require {name}=={newest} to see what holds it back"
                )

    def _is_limited(self, name: str) -> bool:
        return any(d.kind == "limit" and d.package == name for d in self._demands)


def _has_ceiling(specifier: str) -> bool:
    return any(clause.operator not in (">", ">=", "!=") for clause in SpecifierSet(specifier))
