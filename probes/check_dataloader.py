"""Under each start method, each sample arrives once and intact, and the workers exit."""

import argparse
import functools
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from typing import Any, List, Optional, Tuple

from _gpus import usable_gpus
from _harness import Report, describe, main, release, require

BATCH, BATCHES_A_WORKER = 4, 6
SAMPLE_VALUES = 768  # small, so that a container's 64 MB of /dev/shm is plenty
EXIT_SECONDS = 60


class Samples:
    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Tuple[int, Any, int]:
        import torch

        return index, torch.arange(SAMPLE_VALUES).float() * 2 + index, os.getpid()


def check(torch: Any, report: Report, workers: Optional[int], epochs: Optional[int]) -> None:
    data = importlib.import_module("torch.utils.data")
    gpus = usable_gpus(torch)
    thread_errors: List[str] = []
    _collect_thread_errors(thread_errors)
    if sys.platform == "linux":
        methods = ["fork", "spawn", "forkserver"]
        _start_forkserver()
    else:  # macOS can't safely fork once its frameworks are loaded
        methods = [name for name in multiprocessing.get_all_start_methods() if name != "fork"]
    for method in methods:
        multiprocessing.set_start_method(method, force=True)
        # Each worker that isn't forked from a loaded torch has to import it, which takes seconds.
        cheap = sys.platform == "linux" and method != "spawn"
        count, rounds = workers or (4 if cheap else 2), epochs or (3 if cheap else 2)
        # Windows and macOS spawn anew each epoch by default, so there that is what is tried.
        by_default = method == "spawn" and sys.platform != "linux"
        keep = not cheap and not by_default and release(torch.__version__) >= (1, 8)
        options = {"persistent_workers": True} if keep else {}
        loader = data.DataLoader(
            Samples(count * BATCHES_A_WORKER * BATCH),
            batch_size=BATCH,
            shuffle=True,
            num_workers=count,
            pin_memory=bool(gpus),
            **options,
        )
        seen = set()
        for epoch in range(rounds):
            report.step(f"{method}, epoch {epoch + 1}")
            seen.update(_epoch(torch, report, loader, gpus))
        if cheap:
            report.step(f"{method}, an epoch that is abandoned")
            next(iter(loader))
        report.step(f"{method}, stopping the workers")
        del loader
        _require_exit(list(seen) + multiprocessing.active_children(), method)
        require(not thread_errors, f"under {method}, a thread died: {''.join(thread_errors[:1])}")
        report.details[method] = {"workers": count, "epochs": rounds}


def _start_forkserver() -> None:
    """It imports torch while the other methods are tried."""
    multiprocessing.set_forkserver_preload(["_worker_start", "torch"])
    searched = [os.environ.get("PYTHONPATH"), os.path.dirname(os.path.abspath(__file__))]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, searched))
    importlib.import_module("multiprocessing.forkserver").ensure_running()


def _epoch(torch: Any, report: Report, loader: Any, gpus: List[str]) -> List[Any]:
    """Returns the worker processes."""
    where = report.current
    arrived, senders = [], set()
    processes: List[Any] = []
    for indexes, values, pids in loader:
        processes = processes or multiprocessing.active_children()
        if gpus:
            require(values.is_pinned(), f"{where}: a batch is not in pinned memory")
            values = values.to(gpus[0], non_blocking=True).neg().cpu().neg()
            report.gpus_used = 1
        expected = torch.stack([loader.dataset[index][1] for index in indexes.tolist()])
        require(torch.equal(values, expected), f"{where}: samples {indexes.tolist()} are corrupt")
        arrived += indexes.tolist()
        senders.update(pids.tolist())
    missing = len(set(range(len(loader.dataset))).difference(arrived))
    repeated = len(arrived) - len(set(arrived))
    require(not missing + repeated, f"{where}: {missing} samples lost, and {repeated} repeated")
    working = len(senders - {os.getpid()})
    require(
        working == loader.num_workers, f"{where}: {working} of {loader.num_workers} workers ran"
    )
    return processes


def _require_exit(processes: List[Any], method: str) -> None:
    gc.collect()  # a loader stops its workers when it is collected
    deadline = time.monotonic() + EXIT_SECONDS
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
    codes = [process.exitcode for process in processes]
    for process in multiprocessing.active_children():
        process.terminate()
    require(None not in codes, f"under {method}, workers were still alive after {EXIT_SECONDS} s")
    # torch itself terminates a worker that is slow to leave, as on a busy machine.
    bad = [code for code in codes if code not in (0, -signal.SIGTERM)]
    require(not bad, f"under {method}, workers ended with exit codes {bad}")


def _collect_thread_errors(errors: List[str]) -> None:
    """The pinning thread can die as an epoch ends, and nothing else would notice."""
    if hasattr(threading, "excepthook"):
        print_it = threading.excepthook

        def record(failure: Any) -> None:
            errors.append(describe(failure.exc_value))
            print_it(failure)

        threading.excepthook = record


if __name__ == "__mp_main__":
    import _worker_start  # noqa: F401
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="to match the load of your own training")
    parser.add_argument("--epochs", type=int)
    main(functools.partial(check, **vars(parser.parse_args())))
