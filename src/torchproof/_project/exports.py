"""Tells a tool's listing of a whole environment from a list that a person wrote."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from torchproof._project.document import Document
from torchproof._project.entries import CondaSpec
from torchproof._project.names import names

_PINNED_SHARE = 0.9
_TELLING_COUNT = 4


def mark_exported(document: Document, first: int, *, certain: bool) -> None:
    """Marks this file's own wants, from index `first` on, if a tool listed them."""
    wants = document.project.wants
    own = [n for n in range(first, len(wants)) if wants[n].line.file == document.label]
    pinned = [wants[n] for n in own if wants[n].exported or _is_pin(wants[n].specifier)]
    if (
        certain
        or any(w.exported for w in pinned)
        or _is_listing([w.name for w in pinned], len(own))
    ):
        for number in own:
            wants[number] = replace(wants[number], exported=True)


def is_conda_export(specs: Sequence[CondaSpec]) -> bool:
    pinned = [spec.name for spec in specs if re.fullmatch(r"(?:==)?\d[^,|]*", spec.version)]
    return _is_listing(pinned, len(specs))


def _is_pin(specifier: str) -> bool:
    return bool(re.fullmatch(r"===?[^,*]+", specifier))


def _is_listing(pinned: Sequence[str], total: int) -> bool:
    """Nearly all is pinned, down to packages that nobody asks for by name."""
    telling = sum(name in names().plumbing for name in pinned)
    return len(pinned) >= _PINNED_SHARE * total and telling >= _TELLING_COUNT
