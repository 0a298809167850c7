"""Condenses a folder's runs to the results that still matter, so that no run pays for them all.

The runs stay the only record. What is condensed is kept in the cache, and is made again whenever
a file that it was made from has changed.
"""

import contextlib
import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from torchproof import __version__
from torchproof._model.config import Mirrors
from torchproof._model.host import Host
from torchproof._model.lock import Lock
from torchproof._model.result import CellResult, Run
from torchproof._probing.standalone.built_in import BUILT_IN
from torchproof._records.runs import in_order, is_ahead, read_if_sound, run_files
from torchproof._store.store import Store
from torchproof._system.files import work_dir, write_atomic
from torchproof._table.blame import as_it_counts
from torchproof._table.earlier_locks import judges_gpus, parts_of_torch
from torchproof._table.large_index import passes_of
from torchproof._table.merge import cards_of, is_measured, peers_of

# Beside each cell's present lock: enough for `diff`'s baseline, on each kind of host.
_LOCKS_KEPT = 2
_FILES_A_SWEEP = 20
_RULES = 2  # raised when what is kept changes, so that no history condensed otherwise is read


class _Kept(Struct):
    """The latest of some results that differ only in timings, words and the project's state."""

    run: str
    result: CellResult
    count: int = 1
    count_on_project: int = 1  # of those, the ones that saw the same state of the project


class _History(Struct):
    files: dict[str, tuple[int, int]] = {}  # size and time of change
    sizes: dict[str, int] = {}  # of each run, in cells
    runs: dict[str, Run] = {}  # without their cells
    kept: dict[str, _Kept] = {}  # by what is alike
    dropped: set[str] = set()  # the starts of the digests of locks that lost results
    pinned: set[str] = set()  # digests that came back, as after a revert
    misdated: set[str] = set()  # runs whose place in time is not their date's


def condensed_runs(
    reports: Path, locks: Iterable[Lock], *, set_aside_damaged: bool = False
) -> list[Run]:
    """Runs that give the same observations of these locks as all do, and the same baselines."""
    name = hashlib.sha256(f"{__version__} {_RULES} {reports.resolve()}".encode()).hexdigest()
    path, wanted = work_dir("history") / name[:32], {lock.digest for lock in locks}
    history = _History()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        history = msgspec.msgpack.decode(path.read_bytes(), type=_History)
    history = _still_true(history, reports, wanted)
    known = len(history.files)
    history = _updated(history, reports, wanted, set_aside_damaged)
    if len(history.files) != known:
        # A lock that was forgotten may have had the last word since.
        if (whole := _still_true(history, reports, _last_words(history))) is not history:
            history = _updated(whole, reports, wanted, set_aside_damaged)
        with contextlib.suppress(OSError):  # a read-only or full cache only costs time
            write_atomic(path, msgspec.msgpack.encode(history), durable=False)
    cells = defaultdict(list)
    for kept in history.kept.values():
        cells[kept.run].append(_with_repeats(kept))
    return in_order(replace(run, cells=tuple(cells[id])) for id, run in history.runs.items())


def _still_true(history: _History, reports: Path, wanted: set[str]) -> _History:
    returned = {digest for digest in wanted if digest[:12] in history.dropped} - history.pinned
    unchanged = all(_stamp(reports / "runs" / n) == stamp for n, stamp in history.files.items())
    if unchanged and not returned:
        return history
    return _History(pinned=history.pinned | returned, misdated=history.misdated)


def _updated(
    history: _History, reports: Path, wanted: set[str], set_aside_damaged: bool
) -> _History:
    fresh = [path for path in run_files(reports) if path.name not in history.files]
    store = Store(Mirrors())
    for number, path in enumerate(fresh, start=1):
        stamp, run = _stamp(path), read_if_sound(path, set_aside_damaged=set_aside_damaged)
        if not run:
            continue
        # A copy taken while the run was going has fewer cells than the final one.
        size = history.sizes.get(run.id, 0)
        history.sizes[run.id] = max(size, len(run.cells))
        is_fuller = run.id in history.runs and len(run.cells) > size
        moved = (set(run.follows) - history.misdated) & history.runs.keys()
        history.misdated |= {*run.follows, *([run.id] if is_ahead(run) else [])}
        if is_fuller or moved:
            anew = _History(sizes=history.sizes, pinned=history.pinned, misdated=history.misdated)
            return _updated(anew, reports, wanted, set_aside_damaged)
        history.files[path.name] = stamp
        if run.id not in history.runs and len(run.cells) >= size:
            _take_in(history, run, store.origin)
        if number % _FILES_A_SWEEP == 0 or number == len(fresh):
            _forget_old_locks(history, wanted)
    return history


def _take_in(history: _History, run: Run, origin: str) -> None:
    history.runs[run.id] = replace(run, cells=())
    # Only this cache's results can be reused, and each CI job has a cache of its own.
    own = run.origin.startswith(origin)
    setting = run.host.id, own and run.origin, run.id in history.misdated and run.id
    for result in map(as_it_counts, run.cells):
        probes = [
            (p.name, p.version, p.outcome, p.reused, p.gpus_used, p.details and sorted(peers_of(p)))
            for p in result.probes
        ]
        extremes = [(p.defect, passes_of(p), p.first_try) for p in result.probes]
        outcome = result.verdict, result.regressed, bool(result.packages), probes, extremes
        alike = setting, result.id, result.lock_digest, own and result.conditions, outcome
        key = hashlib.sha256(msgspec.msgpack.encode(alike)).hexdigest()[:24]
        if not (kept := history.kept.get(key)):
            history.kept[key] = _Kept(run.id, result)
            continue
        same_state = [p.project for p in result.probes] == [p.project for p in kept.result.probes]
        kept.count, kept.count_on_project = kept.count + 1, kept.count_on_project + same_state
        if (run.started, run.id) > (history.runs[kept.run].started, kept.run):
            kept.run, kept.result = run.id, result
            kept.count_on_project = kept.count_on_project if same_state else 1


def _forget_old_locks(history: _History, wanted: set[str]) -> None:
    needed = wanted | history.pinned | _last_words(history)
    latest: dict[object, set[str | None]] = defaultdict(set)
    for key, kept in _newest_first(history):
        host, result = history.runs[kept.run].host, kept.result
        cards = frozenset(gpu.name for gpu in host.gpus)
        digests = latest[result.id, cards, host.emulator, result.verdict == "untested"]
        digest = result.lock_digest
        if len(digests) < _LOCKS_KEPT:
            digests.add(digest)
        if digest and digest not in digests and digest not in needed:
            history.dropped.add(digest[:12])
            del history.kept[key]


def _newest_first(history: _History) -> list[tuple[str, _Kept]]:
    place = {run.id: number for number, run in enumerate(in_order(history.runs.values()))}
    return sorted(history.kept.items(), key=lambda item: -place[item[1].run])


def _last_words(history: _History) -> set[str]:
    """The locks that hold the latest answer to a question which outlives a lock."""
    locks: dict[object, str] = {}
    for _, kept in _newest_first(history):
        host, result = history.runs[kept.run].host, kept.result
        if result.lock_digest:
            setting = result.id, cards_of(host), host.emulator
            for question in _answered(host, result):
                locks.setdefault((setting, question), result.lock_digest)
    return set(locks.values())


def _answered(host: Host, result: CellResult) -> Iterator[object]:
    if judges_gpus(host, result):
        yield parts_of_torch(result.packages)
    for probe in result.probes:
        # `diff` asks whether it ever had a verdict, and a defect stays until it is withdrawn.
        if probe.name in BUILT_IN and is_measured(probe):
            yield probe.name, bool(probe.defect), passes_of(probe)


def _with_repeats(kept: _Kept) -> CellResult:
    if kept.count == 1:
        return kept.result
    probes = (
        replace(probe, repeats=(kept.count_on_project if probe.project else kept.count) - 1)
        for probe in kept.result.probes
    )
    return replace(kept.result, probes=tuple(probes))


def _stamp(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError:
        return -1, -1
    return status.st_size, status.st_mtime_ns
