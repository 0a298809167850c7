"""Collectives between all GPUs, one rank each. A hang is retried, only to name its cause."""

from typing import Any

from _gpus import needed_gpus
from _harness import OutcomeError, Report, main
from _nccl import need_nccl
from _ranks import HangError, patience, run_ranks

RETRIES = (
    (
        {"NCCL_P2P_DISABLE": "1"},
        "direct GPU-to-GPU transfers hang, as PCIe ACS or an IOMMU can make them",
    ),
    (
        {"NCCL_P2P_DISABLE": "1", "NCCL_SHM_DISABLE": "1"},
        "transfers through shared memory hang",
    ),
)


def check(torch: Any, report: Report) -> None:
    need_nccl(torch)
    gpus = needed_gpus(torch, fewest=2)
    seconds = patience(attempts=1 + len(RETRIES))
    report.step(f"{len(gpus)} ranks")
    try:
        run_ranks("nccl", gpus, seconds)
    except HangError as error:
        if not error.started:
            raise
        hang = error.reason
    else:
        report.gpus_used = len(gpus)
        return
    retries = report.details["retries"] = {}
    for variables, cause in RETRIES:
        setting = " ".join(f"{name}={value}" for name, value in variables.items())
        report.step(f"after a hang, again with {setting}")
        try:
            run_ranks("nccl", gpus, seconds, **variables)
        except OutcomeError as error:
            retries[setting] = error.outcome
            continue
        retries[setting] = "pass"
        report.gpus_used = len(gpus)
        raise OutcomeError("timeout", f"hangs, and works with {setting}: {cause}; {hang}")
    raise OutcomeError("timeout", f"{hang}; turning off P2P and shared memory doesn't help")


if __name__ == "__main__":
    main(check)
