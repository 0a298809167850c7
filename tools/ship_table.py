"""Regenerates what the wheel carries of envs/ and reports/: the table and the architectures."""

import gzip
import json
from collections import defaultdict
from pathlib import Path

from torchproof._knowledge.gpu_fit import INSPECTED, build_key
from torchproof._model.config import Mirrors
from torchproof._model.table import Table
from torchproof._pick.shipped import SHIPPED, pack, shipped_table
from torchproof._records.locks import format_lock, read_all_locks
from torchproof._system.files import write_atomic
from torchproof._table.fold import load_table

REPOSITORY = Path(__file__).parents[1]


def packed(root: Path) -> bytes:
    locks = read_all_locks(root / "envs")
    table = load_table(locks, root / "envs", root / "reports", Mirrors())
    return pack(table, {lock.cell.id: format_lock(lock) for lock in locks})


def inspected_archs(table: Table) -> dict[str, str]:
    """A build whose Pythons' wheels differ is left out."""
    found = defaultdict(set)
    for entry in table.cells:
        if (build := entry.build) and build.source == "inspected" and build.cuda and build.archs:
            key = build_key(entry.cell.torch, build.cuda, entry.cell.platform)
            found[key].add(" ".join(build.archs))
    return {key: archs.pop() for key, archs in found.items() if len(archs) == 1}


if __name__ == "__main__":
    target = REPOSITORY / "src/torchproof/_pick" / SHIPPED.name
    write_atomic(target, gzip.compress(packed(REPOSITORY), mtime=0))
    archs = REPOSITORY / "src/torchproof/_knowledge" / INSPECTED.name
    write_atomic(archs, json.dumps(inspected_archs(shipped_table()), indent=0) + "\n")
    print(f"Wrote {archs.relative_to(REPOSITORY)}")
    print(f"Wrote {target.relative_to(REPOSITORY)}: {target.stat().st_size} bytes")
