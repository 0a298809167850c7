"""Applies `[[exclude]]`."""

from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from torchproof._model.cell import Absent, Cell
from torchproof._model.config import Exclusion
from torchproof._model.platform import Platform
from torchproof._model.spelling import is_exact


def is_excluded(entry: Cell | Absent, exclusions: Sequence[Exclusion]) -> bool:
    variant = entry.variant if isinstance(entry, Cell) else entry.cuda
    return any(
        _in_ranges(entry.python, exclusion.python)
        and _in_ranges(entry.torch, exclusion.torch)
        and _among(variant, exclusion.variants)
        and _among(Platform(entry.os, entry.arch), exclusion.platforms)
        and _among(entry.source, exclusion.sources)
        for exclusion in exclusions
    )


def _among(value: object, listed: Sequence[object]) -> bool:
    return not listed or value in listed


def _in_ranges(version: str, ranges: Sequence[str]) -> bool:
    if not ranges:
        return True
    return is_exact(version) and any(
        SpecifierSet(text).contains(version, prereleases=True) for text in ranges
    )
