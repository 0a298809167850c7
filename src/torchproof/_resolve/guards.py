"""Decides which undeclared limits bear on a lock."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchproof._knowledge.companions import made_for_another, paired_packages
from torchproof._knowledge.limits import Limit, limits_between, limits_for, pairings_for
from torchproof._model.lock import Note, warning
from torchproof._resolve.finder import Finder
from torchproof._resolve.problem import LockJob


class Guards:
    """The limits on one lock. Each is weighed once its package is in play: that takes a page."""

    def __init__(self, job: LockJob, users_own: list[Requirement], finder: Finder) -> None:
        self._users_own, self._finder = users_own, finder
        self._job = job
        self._weighed: set[Limit] = set()
        self.applied: list[Limit] = []
        self.untried: list[Limit] = []  # soft ones, for when the other packages have settled
        self._overruled: dict[Limit, str] = {}  # by the user's pin
        self._unavailable: list[Limit] = []

    def weigh(self, in_play: Mapping[str, str]) -> list[Limit]:
        """The limits that start to apply now that these packages are wanted, at these versions."""
        started = []
        for limit in self._limits(in_play):
            if limit not in self._weighed and (limit.required or limit.package in in_play):
                self._weighed.add(limit)
                started += [self._past_a_yank(limit)] if self._holds(limit) else []
        self.applied += [limit for limit in started if not limit.soft]
        self.untried += [limit for limit in started if limit.soft]
        return [limit for limit in started if not limit.soft]

    def give_way(self, conflicting: Collection[str]) -> bool:
        """Drops one limit that is not torch's and that a conflict names, if there is one."""
        for limit in reversed(self.applied):
            if limit.beside and limit.package in conflicting:
                self.applied.remove(limit)
                return True
        return False

    def notes(self, locked: Mapping[str, str]) -> list[Note]:
        """Judges the final pins, since an address, an override or an index may have chosen one."""
        notes = [
            Note(f"{'added' if limit.required else 'limit'} {limit.requirement}: {limit.reason}")
            for limit in self.applied
            if limit.package in locked and limit.admits(locked[limit.package])
        ]
        notes += self._broken(locked)
        return notes + [
            warning(f"{limit.package} is not on the index, so it was not added: {limit.reason}")
            for limit in self._unavailable
            if limit.package not in locked
        ]

    def _limits(self, versions: Mapping[str, str]) -> list[Limit]:
        cell = self._job.cell
        own = [*limits_for(cell, versions), *pairings_for(cell)]
        said = {limit.requirement for limit in own}
        between = [limit for limit in limits_between(versions) if limit.requirement not in said]
        return [*own, *between] if self._job.limits else []

    def _broken(self, locked: Mapping[str, str]) -> Iterator[Note]:
        torch = self._job.cell.torch
        for limit in self._limits(locked):
            if (version := locked.get(limit.package)) and not limit.admits(version):
                if limit.soft and not made_for_another(limit.package, version, torch):
                    continue
                pin = self._overruled.get(limit)
                how = f"your {pin} overrides" if pin else f"{limit.package} {version} is outside"
                yield warning(f"{how} the limit {limit.requirement}: {limit.reason}")

    def _past_a_yank(self, limit: Limit) -> Limit:
        """Makes the limit an exact pin where only a yanked torchvision suits an old torch."""
        if limit.package not in paired_packages():
            return limit
        wanted = SpecifierSet(limit.specifier)
        if any(wanted.filter(self._finder.versions(limit.package, yanked=False))):
            return limit
        return replace(
            limit, specifier=f"=={max(wanted.filter(self._finder.versions(limit.package)))}"
        )

    def _holds(self, limit: Limit) -> bool:
        users = SpecifierSet()
        for requirement in self._users_own:
            if canonicalize_name(requirement.name) == limit.package:
                if requirement.url:
                    return False
                users &= requirement.specifier
        if limit.required and not self._finder.versions(limit.package):
            self._unavailable.append(limit)  # our own addition must not be the cause of a conflict
            return False
        if not users and limit.package not in paired_packages():
            return True
        versions = self._finder.versions(limit.package)
        within = set(SpecifierSet(limit.specifier).filter(versions))
        if not within and limit.package in paired_packages():
            return False  # the pair isn't on this index, or wasn't out yet
        if any(users.contains(version, prereleases=True) for version in within):
            return True
        self._overruled[limit] = f"{limit.package}{users}"
        return False
