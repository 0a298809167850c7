"""The user's index, and the further ones that the files name."""

import functools
import os
import re
from collections.abc import Callable
from datetime import date
from urllib.parse import urlsplit

from torchproof._errors import NetworkError
from torchproof._index import net
from torchproof._index.index import Index
from torchproof._model.distribution import DistFile
from torchproof._model.wheels import Target
from torchproof._project.entries import Draft, IndexHint, Line, Project
from torchproof._project.releases import Releases
from torchproof._project.wishes import applies
from torchproof._system.redact import without_credentials
from torchproof._system.threads import each

_NO_CREDENTIALS = "the lock holds no credentials; to install it, put them in a netrc file"


class Indexes:
    """A file's index is asked only for what the user's lacks, so it can't shadow a package."""

    def __init__(self, project: Project, index: Index, as_of: date | None) -> None:
        self._index, self._as_of = index, as_of
        own = {without_credentials(url) for url in index.urls}
        self._hints = [
            hint
            for hint in project.indexes
            if hint.kind != "pytorch" and without_credentials(hint.url) not in own
        ]
        self._failures: dict[str, str] = {}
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
                draft.omit(want.line, trouble, without_credentials(want.url))
        for hint in self._hints:
            if applies(hint.marker, hint.line, target):
                self._connect(draft, hint)

    def _connect(self, draft: Draft, hint: IndexHint) -> None:
        line = Line(hint.line.file, hint.line.number, "index" if hint.kind == "index" else "links")
        url = expanded(hint.url)
        if urlsplit(url).scheme not in ("http", "https"):
            draft.drop(line, "a lock can't point at one machine's folder")
        elif hint.kind == "links" and (trouble := self._trouble(url)):
            draft.omit(line, f"{trouble}, so its wheels are not in the lock")
        elif hint.kind == "links":
            draft.find_links.append(url)
        elif hint.url in self._failures:
            retry = "`torchproof lock --upgrade` asks it again for what was left out"
            draft.drop(line, f"{self._failures[hint.url]}; {retry}")
        else:
            draft.extra_indexes.append(url)
            draft.notes.append(line.note("asked only for packages that your own index lacks"))
            if without_credentials(url) != url:
                draft.notes.append(line.note(_NO_CREDENTIALS))

    def _find_files(self, name: str) -> list[DistFile]:
        files = self._index.files(name)
        for hint in self._hints:
            usable = hint.kind == "index" and hint.url.startswith("http")
            if usable and not files and hint.url not in self._failures:
                try:
                    files = Index([expanded(hint.url)]).files(name)
                except NetworkError as error:
                    self._failures[hint.url] = error.cause
        return files


def expanded(url: str) -> str:
    """pip fills in `${TOKEN}` from the environment."""
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda found: os.environ.get(found[1], found[0]), url)


def _trouble_with(url: str) -> str:
    try:
        return net.request(url, lambda _: "")
    except NetworkError as error:
        return error.cause
