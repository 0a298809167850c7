"""Looks up a package's releases for one target, on the user's index and those that files name."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._errors import NetworkError
from torchproof._index import net
from torchproof._index.index import Index
from torchproof._model.wheels import DistFile, Target, existed_on, file_version
from torchproof._project.document import expanded
from torchproof._project.entries import Draft, IndexHint, Line, Project
from torchproof._project.wishes import applies
from torchproof._system.process import each
from torchproof._system.redact import without_credentials

_IN_WHEEL_NAMES = {"linux": "linux", "windows": "-win", "macos": "macosx"}

_NO_CREDENTIALS = "the lock holds no credentials; to install it, put them in a netrc file"


class Releases:
    def __init__(self, files: Iterable[DistFile], target: Target, as_of: date | None) -> None:
        self._target = target
        self._files: defaultdict[Version, list[DistFile]] = defaultdict(list)
        self._as_of = as_of
        self._too_late: set[Version] = set()
        for file in files:
            if (version := file_version(file)) and existed_on(file, as_of):
                self._files[version].append(file)
            elif version:
                self._too_late.add(version)

    def lack_of(self, kind: str, specifier: str = "") -> str:
        """Why nothing matches: the index has none, or had none yet."""
        if any(SpecifierSet(specifier).filter(self._too_late)):
            return f"the index had no such {kind} on {self._as_of}, the as-of date"
        return f"the index has no such {kind}"

    def matching(self, specifier: str = "") -> list[Version]:
        """The releases that match, oldest first. As with pip, only a pin finds a yanked one."""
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
        # By its wheels for Python 3: some backports compile only for Python 2.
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
    """Orders versions: the same series first; within it the next newer, then the next older."""
    ordered = sorted(versions)
    outwards = [v for v in ordered if v >= wanted] + [v for v in ordered[::-1] if v < wanted]
    return sorted(outwards, key=lambda version: -shared_numbers(wanted, version))


class Indexes:
    """The user's indexes, then a file's: only for what those lack, so it can't shadow a package."""

    def __init__(self, project: Project, index: Index, as_of: date | None) -> None:
        self._index, self._as_of = index, as_of
        own = {without_credentials(url) for url in index.urls}
        self._hints = [
            hint
            for hint in project.indexes
            if hint.kind != "pytorch" and without_credentials(hint.url) not in own
        ]
        self._outages = net.Outages()
        self._files = functools.cache(self._find_files)
        self._trouble = functools.cache(_trouble_with)

    def lookup(self, target: Target) -> Callable[[str], Releases]:
        return functools.cache(lambda name: Releases(self._files(name), target, self._as_of))

    def connect(self, draft: Draft, target: Target) -> None:
        """Adds the indexes that answer, and leaves out the wheels that don't."""
        each(self._files, {w.name for w in draft.wants if not (w.url or w.by_conda)})
        for want in [want for want in draft.wants if want.url]:
            if trouble := self._trouble(want.url):
                draft.wants.remove(want)
                draft.omit(want, trouble, without_credentials(want.url))
        for hint in self._hints:
            if applies(hint.marker, hint.line, target):
                self._connect(draft, hint)

    def _connect(self, draft: Draft, hint: IndexHint) -> None:
        line = Line(hint.line.file, hint.line.number, "index" if hint.kind == "index" else "links")
        url = expanded(hint.url)
        if urlsplit(url).scheme not in ("http", "https"):
            draft.drop(line, "a lock can't point at one machine's folder")
        elif hint.kind == "links" and (trouble := self._trouble(url)):
            draft.omitted.append(line.note(f"{trouble}, so its wheels are not in the lock"))
        elif hint.kind == "links":
            draft.find_links.append(url)
        elif outage := self._outages.errors.get(hint.url):
            retry = "`torchproof lock --upgrade` asks it again for what was left out"
            draft.drop(line, f"{outage.cause}; {retry}")
        else:
            draft.extra_indexes.append(url)
            draft.notes.append(line.note("asked only for packages that your own index lacks"))
            if urlsplit(url).username is not None:
                draft.notes.append(line.note(_NO_CREDENTIALS))

    def _find_files(self, name: str) -> list[DistFile]:
        files = self._index.files(name)
        for hint in self._hints:
            if hint.kind == "index" and hint.url.startswith("http") and not files:
                with contextlib.suppress(NetworkError), self._outages.asking(hint.url):
                    files = Index([expanded(hint.url)]).files(name)
        return files


def _trouble_with(url: str) -> str:
    try:
        return net.request(url, lambda _: "")
    except NetworkError as error:
        return error.cause
