"""What an index holds of one package, seen from one target."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._model.distribution import DistFile
from torchproof._model.wheels import Target, existed_on, file_version

_IN_WHEEL_NAMES = {"linux": "linux", "windows": "-win", "macos": "macosx"}


class Releases:
    def __init__(self, files: Iterable[DistFile], target: Target, as_of: date | None) -> None:
        self._target = target
        self._files: defaultdict[Version, list[DistFile]] = defaultdict(list)
        for file in files:
            if (version := file_version(file)) and existed_on(file, as_of):
                self._files[version].append(file)

    def matching(self, specifier: str = "") -> list[Version]:
        """Oldest first. As with pip, only a pin finds a yanked release."""
        pinned = "==" in specifier
        found = [
            v for v, files in self._files.items() if pinned or not all(f.yanked for f in files)
        ]
        return sorted(SpecifierSet(specifier).filter(found))

    def has_wheel(self, version: Version) -> bool:
        return bool(self._target.wheels(self._files.get(version, [])))

    def has_source(self, version: Version) -> bool:
        sources = (file for file in self._files.get(version, []) if not file.is_wheel)
        return any(self._target.accepts(file.requires_python) for file in sources)

    def installs(self, version: Version) -> bool:
        return self.has_wheel(version) or self.has_source(version)

    def is_compiled(self, version: Version) -> bool:
        """By its wheels for Python 3: some backports compile only for Python 2."""
        return any(not re.search(r"-any\.whl$|-cp2\d-", n) for n in self._wheel_names(version))

    def is_built_for_this_os(self, version: Version) -> bool:
        word = _IN_WHEEL_NAMES[self._target.platform.os]
        return any(word in name for name in self._wheel_names(version))

    def newest_on(self, day: str) -> Version | None:
        def out_by_then(version: Version) -> bool:
            return any(file.uploaded and file.uploaded[:10] <= day for file in self._files[version])

        return max(filter(out_by_then, self.matching()), default=None)

    def _wheel_names(self, version: Version) -> list[str]:
        return [file.filename for file in self._files.get(version, []) if file.is_wheel]


def shared_numbers(one: Version, other: Version) -> int:
    """How many leading numbers two versions have in common."""
    pairs = zip((*one.release, 0, 0), (*other.release, 0, 0), strict=False)
    return next((place for place, (a, b) in enumerate(pairs) if a != b), len(one.release) + 2)


def by_nearness(wanted: Version, versions: Iterable[Version]) -> list[Version]:
    """The same series first; within it the next newer release, and then the next older."""
    ordered = sorted(versions)
    outwards = [v for v in ordered if v >= wanted] + [v for v in ordered[::-1] if v < wanted]
    return sorted(outwards, key=lambda version: -shared_numbers(wanted, version))
