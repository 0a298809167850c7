"""What `pick` found, as the terminal shows it."""

from collections import defaultdict
from collections.abc import Sequence

from packaging.version import Version

from torchproof._model.cell import Cell
from torchproof._pick.pick import Choice, Picked, Rejection

_MOST_ALTERNATIVES = 3
_MOST_NAMED = 3


def format_picked(picked: Picked, lock_command: str | None) -> str:
    if not picked.choices:
        reasons = _block("Why not", _reasons(picked.rejected))
        return "\n\n".join(["No build fits.", *reasons, *_block("Advice", picked.advice)])
    best = picked.choices[0]
    lines = [
        f"Best: {_describe(best.entry.cell)}",
        f"  Evidence: {best.evidence}. It {best.basis}.",
        *(f"  Note: {caveat}" for caveat in best.caveats),
        f"  Install: {best.entry.install}",
        f"  Hashed lock: {lock_command or 'add --output DIR to write it'}",
    ]
    newer = [each for each in picked.rejected if _torch(each) > _torch(best)]
    others = [f"{_describe(c.entry.cell)} ({c.evidence})" for c in _alternatives(picked.choices)]
    blocks = [*_block("Also fit", others), *_block("Why not newer", _reasons(newer))]
    return "\n\n".join(["\n".join(lines), *blocks])


def _alternatives(choices: Sequence[Choice]) -> list[Choice]:
    """The next best builds, and the newest if weaker evidence ranks it below those."""
    builds: dict[tuple[str, str, str], Choice] = {}
    for choice in choices:
        cell = choice.entry.cell
        builds.setdefault((cell.torch, cell.variant, cell.source), choice)
    shown = list(builds.values())[: 1 + _MOST_ALTERNATIVES]
    newest = max(builds.values(), key=_torch)
    return shown[1:] if newest in shown else [*shown[1:], newest]


def _reasons(rejected: Sequence[Rejection]) -> list[str]:
    releases: dict[str, dict[str, None]] = defaultdict(dict)
    with_cuda = {each.entry.cell.torch for each in rejected if each.entry.cell.cuda}
    for each in rejected:
        cell = each.entry.cell
        if cell.cuda or cell.torch not in with_cuda:  # else the CUDA build's reason is the answer
            releases[each.objection.text][cell.torch] = None
    return [f"{_span(list(versions))}: {reason}" for reason, versions in releases.items()]


def _span(newest_first: list[str]) -> str:
    if len(newest_first) <= _MOST_NAMED:
        return ", ".join(newest_first)
    return f"{len(newest_first)} releases, {newest_first[-1]} to {newest_first[0]}"


def _describe(cell: Cell) -> str:
    variant = f"CUDA {cell.cuda}" if cell.cuda else "CPU"
    return f"torch {cell.torch}, {variant}, Python {cell.python}, from {cell.source}"


def _torch(judged: Choice | Rejection) -> Version:
    return Version(judged.entry.cell.torch)


def _block(title: str, lines: Sequence[str]) -> list[str]:
    return ["\n  ".join([f"{title}:", *lines])] if lines else []
