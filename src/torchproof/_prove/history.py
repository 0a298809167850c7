"""Tells which older releases a lock's packages have, and when each came out."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from torchproof._index.index import Index
from torchproof._knowledge.companions import is_part_of_torch, paired_packages
from torchproof._knowledge.names import versions_in
from torchproof._model.lock import Lock
from torchproof._model.wheels import DistFile, Target, file_version
from torchproof._resolve.finder import suitable


class Release(NamedTuple):
    version: Version
    day: date | None  # None where the index doesn't tell


class History:
    def __init__(self, index: Index, declared: Mapping[str, SpecifierSet]) -> None:
        self._index, self._declared = index, declared

    def day_of(self, package: str, lock: Lock) -> date | None:
        """When the locked release came out."""
        locked = _locked(package, lock)
        return _day(self._files(package).get(locked, [])) if locked else None

    def older(self, package: str, lock: Lock) -> list[Release]:
        """Where the package could be held, oldest first. What goes with torch can't be."""
        locked = _locked(package, lock)
        by_address = [pin.name for pin in lock.pins if pin.url]
        by_address += [source.name for source in lock.sources if source.location]
        tied = is_part_of_torch(package) or package in paired_packages()
        if not locked or tied or package in by_address:
            return []
        target, by_version = Target(lock.cell.python, lock.cell.platform), self._files(package)
        every = [file.filename for files in by_version.values() for file in files if file.is_wheel]
        is_compiled = any(not name.endswith("-any.whl") for name in every)
        allowed, releases = self._declared.get(package, SpecifierSet()), []
        for version in sorted(
            v for v in allowed.filter(by_version, prereleases=False) if v < locked
        ):
            files = suitable(
                [f for f in by_version[version] if not f.yanked], version, target, None
            )
            if files and (files[0].is_wheel or not is_compiled):
                releases.append(Release(version, _day(by_version[version])))
        return releases

    def _files(self, package: str) -> dict[Version, list[DistFile]]:
        by_version = defaultdict(list)
        for file in self._index.files(package):
            if version := file_version(file):
                by_version[version].append(file)
        return by_version


def newest_on(day: date, releases: list[Release]) -> Release:
    """What an install gave on that day; or the oldest, where this Python had none yet."""
    return max((each for each in releases if each.day and each.day <= day), default=releases[0])


def series_ends(releases: list[Release]) -> list[Release]:
    """The last release of each minor version, from a list that has the oldest first."""
    return list({each.version.release[:2]: each for each in releases}.values())


def _locked(package: str, lock: Lock) -> Version | None:
    try:
        return Version(Version(versions_in(lock).get(package, "")).public)
    except InvalidVersion:
        return None


def _day(files: list[DistFile]) -> date | None:
    days = [file.uploaded[:10] for file in files if file.uploaded]
    return date.fromisoformat(min(days)) if days else None
