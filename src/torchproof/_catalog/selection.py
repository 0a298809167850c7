"""Narrows a list of cells: by `[[exclude]]`, or to one shard."""

import itertools
from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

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


def shard(cells: Iterable[Cell], number: int, count: int) -> list[Cell]:
    """Shard `number` of `count`, from 1. Every machine computes the same split."""
    ordered = sorted(cells, key=lambda cell: (_downloads(cell), cell.sort_key))
    groups = [list(group) for _, group in itertools.groupby(ordered, _downloads)]
    left = len(ordered)
    for shards_left in range(count, count - number, -1):
        # Neighbouring releases often share CUDA libraries too, so a shard is one stretch.
        taken: list[Cell] = []
        while groups and (not taken or _fits(taken, groups, left, shards_left)):
            taken += groups.pop(0)
        left -= len(taken)
    return taken


def _downloads(cell: Cell) -> tuple[str, str, Version, Version]:
    """What sets a cell's large downloads. All Pythons of a build share its CUDA libraries."""
    return str(cell.platform), cell.source, Version(cell.cuda or "0"), Version(cell.torch)


def _fits(taken: list[Cell], groups: list[list[Cell]], left: int, shards_left: int) -> bool:
    enough_for_the_rest = len(groups) >= shards_left
    return enough_for_the_rest and len(taken) + len(groups[0]) / 2 <= left / shards_left
