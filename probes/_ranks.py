"""Starts one process a rank, and watches them."""

import contextlib
import faulthandler
import json
import multiprocessing
import os
import sys
import tempfile
import time
from typing import Any, Dict, List, Sequence

from _collectives import communicate, join
from _harness import OutcomeError, Report, outcome_of

LONGEST_SECONDS = 120
STARTING = "import torch"


class HangError(OutcomeError):
    def __init__(self, seconds: float, steps: List[str]) -> None:
        places = ", ".join(f"rank {rank} in {step}" for rank, step in enumerate(steps))
        super().__init__("timeout", f"hung for {seconds:.0f} s: {places}")
        self.started = STARTING not in steps


def patience(attempts: int) -> float:
    """Seconds for each attempt, so that all fit into the probe's own time."""
    allowed = float(os.environ.get("TORCHPROOF_TIMEOUT", "inf"))
    return min(LONGEST_SECONDS * 4 / (attempts + 1), allowed / (attempts + 0.5))


def run_ranks(backend: str, devices: Sequence[str], seconds: float, **variables: str) -> None:
    """Raises the outcome of the first rank that goes wrong. A variable may hold `{rank}`."""
    # Forking saves an import a rank, but CUDA doesn't survive it, nor do macOS's libraries.
    can_fork = sys.platform == "linux" and backend == "gloo"
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    folder = os.path.basename(tempfile.mkdtemp(dir=os.curdir))
    deadline = time.time() + seconds
    ranks = [
        context.Process(target=_rank, args=(backend, devices, rank, folder, deadline, variables))
        for rank in range(len(devices))
    ]
    for process in ranks:
        process.start()
    try:
        # Printing a busy rank's stack can crash it, so from then on only the hang counts.
        while time.time() > deadline - len(ranks) / 20 or not _finished(ranks, folder):
            if time.time() > deadline + 1:  # by now each has printed its stack
                steps = [_read(folder, rank).get("step", STARTING) for rank in range(len(ranks))]
                raise HangError(seconds, steps)
            time.sleep(0.02)
    finally:
        for process in ranks:
            process.terminate()
        for process in ranks:
            process.join(10)


def _finished(ranks: Sequence[Any], folder: str) -> bool:
    codes = [process.exitcode for process in ranks]
    # A crash comes first: the others' errors only follow from it.
    reports = [_read(folder, rank) for rank in range(len(ranks))]
    for rank, (code, report) in enumerate(zip(codes, reports)):
        if code is not None and "outcome" not in report and (code or report.get("step") != "exit"):
            step = report.get("step", STARTING)
            raise OutcomeError("crash", f"rank {rank} died with exit code {code} (during: {step})")
    for rank, report in enumerate(reports):
        if "outcome" in report:
            raise OutcomeError(report["outcome"], f"rank {rank}: {report['reason']}")
    return None not in codes


def _rank(
    backend: str,
    devices: Sequence[str],
    rank: int,
    folder: str,
    deadline: float,
    variables: Dict[str, str],
) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(deadline - time.time() - rank / 20, 0.01))
    os.environ.update({name: value.format(rank=rank) for name, value in variables.items()})
    report = Report(os.path.join(folder, f"{rank}.json"))
    try:
        report.step(STARTING)
        import torch

        report.step("init_process_group")
        join(torch, backend, devices[rank], rank, len(devices), os.path.join(folder, "meeting"))
        communicate(torch, report, backend, devices[rank])
        # A rank that left early would cut the connections of one that is still receiving.
        report.step("waiting for the others")
        os.mkdir(os.path.join(folder, f"{rank}.done"))
        while sum(name.endswith(".done") for name in os.listdir(folder)) < len(devices):
            time.sleep(0.01)
        report.step("destroy_process_group")
        torch.distributed.destroy_process_group()
        report.step("exit")
    except Exception as error:
        outcome, reason = outcome_of(error, report.current)
        report.write(outcome=outcome, reason=reason)
        time.sleep(max(deadline - time.time(), 0))  # to be stopped, so that no other rank fails too


def _read(folder: str, rank: int) -> Dict[str, Any]:
    with contextlib.suppress(OSError), open(os.path.join(folder, f"{rank}.json")) as file:
        return dict(json.load(file))
    return {}
