"""Regenerates the table that the wheel carries for `pick`, from envs/ and reports/."""

import gzip
from pathlib import Path

from torchproof._model.config import Mirrors
from torchproof._pick.shipped import SHIPPED, pack
from torchproof._records.locks import format_lock, read_all_locks
from torchproof._system.files import write_atomic
from torchproof._table.fold import load_table

REPOSITORY = Path(__file__).parents[1]


def packed(root: Path) -> bytes:
    locks = read_all_locks(root / "envs")
    table = load_table(locks, root / "envs", root / "reports", Mirrors())
    return pack(table, {lock.cell.id: format_lock(lock) for lock in locks})


if __name__ == "__main__":
    target = REPOSITORY / "src/torchproof/_pick" / SHIPPED.name
    write_atomic(target, gzip.compress(packed(REPOSITORY), mtime=0))
    print(f"Wrote {target.relative_to(REPOSITORY)}: {target.stat().st_size} bytes")
