"""Finds the GPU passes of earlier locks that had the present lock's torch and libraries."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from torchproof._knowledge.companions import is_part_of_torch
from torchproof._model.host import Host
from torchproof._model.lock import Lock, package_moves
from torchproof._model.result import CellResult, strength
from torchproof._model.table import Observation
from torchproof._table.merge import Recorded, cards_of, observe


def earlier_gpu_passes(
    lock: Lock, results: Sequence[Recorded], versions: Mapping[str, str]
) -> Iterator[Observation]:
    """For each set of cards that has not judged the present lock, its last word, if a pass."""
    judged = [seen for seen in results if judges_gpus(seen.run.host, seen.result)]
    # conda rebuilds a release under the same version, and a run records only versions.
    if not judged or lock.conda_pins:
        return
    digest, packages = lock.digest, lock.releases
    parts = parts_of_torch(packages)
    settled = {cards_of(seen.run.host) for seen in judged if seen.result.lock_digest == digest}
    latest = {
        cards_of(seen.run.host): seen
        for seen in judged
        if seen.result.packages and parts_of_torch(seen.result.packages) == parts
    }
    for last in (latest[cards] for cards in sorted(latest.keys() - settled)):
        then = last.result.lock_digest
        alike = [s for s in results if (s.host, s.result.lock_digest) == (last.host, then)]
        for seen in observe(alike, then, versions):
            if seen.verdict == "pass" and strength(seen.evidence) >= strength("gpu"):
                moved = package_moves(last.result.packages, packages)
                yield replace(seen, standing="earlier-lock", moved=moved)


def judges_gpus(host: Host, result: CellResult) -> bool:
    """Whether it says how a lock fares on this host's cards: a pass that used one, or a failure."""
    if not (host.gpus and result.lock_digest) or host.emulator:
        return False
    on_gpu = strength(result.evidence) >= strength("gpu")
    return result.verdict == "fail" or (result.verdict == "pass" and on_gpu)


def parts_of_torch(packages: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(pin for pin in packages.items() if is_part_of_torch(pin[0]))
