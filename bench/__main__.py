"""Runs the chosen parts, and prints a Markdown table."""

import argparse
import tempfile
from pathlib import Path

from bench import doctor, history, real_cells, scaling
from torchproof._system.files import cache_dir

PARTS = {
    "matrix": real_cells.matrix,
    "doctor": doctor.doctor,
    "lock": real_cells.locking,
    "disk": real_cells.space,
    "scale": scaling.scaling,
    "history": history.history,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="nox -s bench --", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of: {', '.join(PARTS)}")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}; choose from {', '.join(PARTS)}")
    print("| work | torchproof | against | result |\n|---|---|---|---|", flush=True)
    cache_dir().mkdir(parents=True, exist_ok=True)
    # Beside the cache, since /tmp is often small or in memory.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=cache_dir()) as scratch:
        for part in parts:
            for row in PARTS[part](Path(scratch)):
                print(f"| {' | '.join(row)} |", flush=True)


main()
