"""The published table and its locks, carried in the wheel so that `pick` works offline."""

import gzip
from collections.abc import Mapping
from importlib.resources import files

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from torchproof._model.table import Table

SHIPPED = files(__package__).joinpath("shipped.json.gz")


class _TableOnly(Struct):
    table: Table


class _Shipped(_TableOnly):
    lines: list[str]  # of all the locks, each once: most pins recur in hundreds of them
    locks: dict[str, list[int]]


def pack(table: Table, locks: Mapping[str, str]) -> bytes:
    """JSON, to be compressed. `locks` are texts by cell id."""
    numbers: dict[str, int] = {}
    packed = {
        cell: [numbers.setdefault(line, len(numbers)) for line in locks[cell].split("\n")]
        for cell in sorted(locks)
    }
    cells = tuple(
        replace(
            entry,
            notes=(),
            history=(),
            observations=tuple(
                replace(seen, checks=tuple(replace(check, log="") for check in seen.checks))
                for seen in entry.current
            ),
        )
        for entry in table.cells
        if entry.lock_digest
    )
    slim = replace(table, cells=cells, no_build=(), checkpoints=())
    return msgspec.json.encode(_Shipped(slim, list(numbers), packed))


def shipped_table() -> Table:
    return msgspec.json.decode(gzip.decompress(SHIPPED.read_bytes()), type=_TableOnly).table


def shipped_lock(cell_id: str) -> str:
    shipped = msgspec.json.decode(gzip.decompress(SHIPPED.read_bytes()), type=_Shipped)
    return "\n".join(shipped.lines[number] for number in shipped.locks[cell_id])
