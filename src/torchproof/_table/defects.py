"""Gathers each build's known defects, from runs on any of its Pythons and from shipped facts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from torchproof._knowledge.defects import defects_of
from torchproof._model.cell import Cell
from torchproof._model.table import Defect, Entry
from torchproof._table.large_index import PROBE, standing_defect
from torchproof._table.merge import Recorded, cards_of


def with_defects(entries: Iterable[Entry], results: Iterable[Recorded]) -> Iterator[Entry]:
    """Each cell's results come oldest first. Any lock's count, since the defect is torch's own."""
    series = defaultdict(list)
    for seen in results:
        if seen.result.lock_digest and not seen.run.host.emulator:
            series[seen.result.cell, cards_of(seen.run.host)].append(seen)
    reported: dict[Cell, list[Defect]] = defaultdict(list)
    for (cell, _), alike in series.items():
        reported[_build(cell)] += _reported(alike)
    for entry in entries:
        known = [Defect(d.probe, d.text, (d.seen_on,), (d.source,)) for d in defects_of(entry.cell)]
        latest_last = sorted(reported[_build(entry.cell)], key=lambda defect: defect.sources)
        defects = _one_a_probe([*known, *latest_last])
        yield replace(entry, defects=defects) if defects else entry


def _build(cell: Cell) -> Cell:
    return replace(cell, python="", name="")


def _reported(results: Sequence[Recorded]) -> list[Defect]:
    attempts = [(p, seen.run) for seen in results for p in seen.result.probes if p.name == PROBE]
    found = standing_defect([probe for probe, _ in attempts])
    return [
        Defect(PROBE, probe.defect, tuple(gpu.name for gpu in run.host.gpus), (f"run {run.id}",))
        for probe, run in attempts
        if probe is found
    ][-1:]


def _one_a_probe(defects: Sequence[Defect]) -> tuple[Defect, ...]:
    """In the words of the last, with the hardware and the sources of all."""
    by_probe = defaultdict(list)
    for defect in defects:
        by_probe[defect.probe].append(defect)
    return tuple(
        replace(
            alike[-1],
            seen_on=tuple(sorted({card for defect in alike for card in defect.seen_on})),
            sources=tuple(dict.fromkeys(source for defect in alike for source in defect.sources)),
        )
        for alike in by_probe.values()
    )
