"""Collectives between all GPUs, one rank each, or between two ranks that share the only one.

A hang between GPUs is retried, only to name its cause.
"""

from typing import Any, List

from _collectives import left_out, remark_on
from _gpus import is_exclusive, needed_gpus
from _harness import OutcomeError, Report, dotted, main, short_of_memory, skip_unless
from _nccl import compiled_version, loaded_version, need_nccl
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
# NCCL refuses two ranks with one host id and one card. With two ids, it talks over sockets.
AS_TWO_HOSTS = {
    "NCCL_HOSTID": "torchproof-{rank}",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",  # for releases that don't know NCCL_NET
}
HOST_ID_SINCE = (2, 7)  # the name is in the library of 2.7.8, and not in that of 2.4.8


def check(torch: Any, report: Report) -> str:
    need_nccl(torch)
    gpus = needed_gpus(torch)
    remarks = [remark_on(left_out(torch, "nccl"))]
    if len(gpus) > 1:
        _across_cards(report, gpus)
    else:
        _on_one_card(torch, report, gpus[0])
        remarks.insert(0, "two ranks shared one GPU, which tests sockets and no link between GPUs")
    return "; ".join(filter(None, remarks))


def _on_one_card(torch: Any, report: Report, gpu: str) -> None:
    version = loaded_version(torch) or compiled_version(torch)
    too_old = f"NCCL {dotted(version)} can't put two ranks on one GPU"
    skip_unless(version >= HOST_ID_SINCE, f"needs 2 GPUs: {too_old}")
    skip_unless(not is_exclusive(0), "needs 2 GPUs: this one's compute mode is exclusive")
    report.step("two ranks on one GPU")
    try:
        run_ranks("nccl", [gpu, gpu], patience(attempts=1), **AS_TWO_HOSTS)
    except OutcomeError as error:
        if "out of memory" in error.reason:
            reason = "needs 2 GPUs: this one has too little free memory for two ranks"
            raise short_of_memory(report, reason) from None
        raise
    report.gpus_used = 1
    report.details["transport"] = "sockets"


def _across_cards(report: Report, gpus: List[str]) -> None:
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
