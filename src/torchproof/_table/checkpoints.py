"""Which torch loads which torch's checkpoints, from the `checkpoint-exchange` probe."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec
from packaging.version import Version

from torchproof._model.table import Exchange, ExchangeState
from torchproof._table.merge import Recorded

PROBE = "checkpoint-exchange"
_LOADED = {"ok", "loads only with weights_only=False"}  # the probe's words; all else is an error


class _Peer(msgspec.Struct):
    torch: str
    formats: dict[str, str]


def checkpoint_grid(results: Iterable[Recorded]) -> tuple[Exchange, ...]:
    # Each cell's results come oldest first, and the latest word on a pair of cells stands.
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


def _loaded(seen: Recorded) -> dict[str, tuple[Version, dict[str, str]]]:
    details = next((probe.details for probe in seen.result.probes if probe.name == PROBE), {})
    try:
        peers = msgspec.convert(details.get("loaded", {}), dict[str, _Peer])
        return {name: (Version(Version(p.torch).public), p.formats) for name, p in peers.items()}
    except (msgspec.ValidationError, ValueError):  # a user's own probe of the same name
        return {}


def _exchange(reader: Version, writer: Version, formats: dict[str, set[str]]) -> Exchange:
    return Exchange(
        str(reader),
        str(writer),
        _state(set().union(*formats.values())),
        {name: tuple(sorted(formats[name])) for name in sorted(formats)},
    )


def _state(outcomes: set[str]) -> ExchangeState:
    if outcomes <= _LOADED:
        return "loads" if outcomes == {"ok"} else "if-trusted"
    return "partly" if outcomes & _LOADED else "fails"
