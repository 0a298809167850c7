"""Which torch loads which torch's checkpoints, from the `checkpoint-exchange` probe."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from packaging.version import Version

from torchproof._model.table import Exchange
from torchproof._stages.results.merge import Seen

PROBE = "checkpoint-exchange"


class _Peer(msgspec.Struct):
    torch: str
    formats: dict[str, str]


def checkpoint_grid(results: Iterable[Seen]) -> tuple[Exchange, ...]:
    """Each cell's results come oldest first, and the latest word on a pair of cells stands."""
    latest = {}
    for seen in results:
        for name, (writer, formats) in _loaded(seen).items():
            pair = Version(seen.result.cell.torch), writer
            latest[seen.result.id, seen.host, name] = pair, formats
    grid: dict[tuple[Version, Version], dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for pair, formats in latest.values():
        for name, outcome in formats.items():
            grid[pair][name].add(outcome)
    return tuple(_exchange(*pair, grid[pair]) for pair in sorted(grid))


def _loaded(seen: Seen) -> dict[str, tuple[Version, dict[str, str]]]:
    details = next((probe.details for probe in seen.result.probes if probe.name == PROBE), {})
    try:
        peers = msgspec.convert(details.get("loaded", {}), dict[str, _Peer])
        return {name: (Version(Version(p.torch).public), p.formats) for name, p in peers.items()}
    except (msgspec.ValidationError, ValueError):  # a user's own probe of the same name
        return {}


def _exchange(reader: Version, writer: Version, formats: dict[str, set[str]]) -> Exchange:
    outcomes = set().union(*formats.values())
    return Exchange(
        str(reader),
        str(writer),
        "loads" if outcomes == {"ok"} else "partly" if "ok" in outcomes else "fails",
        {name: tuple(sorted(formats[name])) for name in sorted(formats)},
    )
