"""Says which defects a build is known to have, of those measured outside a stored run."""

from functools import cache

import msgspec

from torchproof._model.cell import Cell, Source
from torchproof._system.files import read_data


class KnownDefect(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    torch: str
    variant: str
    platform: str
    index: Source = msgspec.field(name="from")
    probe: str
    text: str
    seen_on: str
    source: str


@cache
def all_defects() -> tuple[KnownDefect, ...]:
    return read_data(__package__, "defects.toml", dict[str, tuple[KnownDefect, ...]])["defect"]


def defects_of(cell: Cell) -> list[KnownDefect]:
    build = cell.torch, cell.variant, str(cell.platform), cell.source
    return [d for d in all_defects() if (d.torch, d.variant, d.platform, d.index) == build]
