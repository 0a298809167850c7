"""A one-rank NCCL communicator on the first GPU. NCCL only makes it at the first collective."""

from typing import Any

from _collectives import communicate, join
from _gpus import needed_gpus
from _harness import OutcomeError, Report, main
from _nccl import loaded_version, need_nccl
from _ranks import patience, run_ranks


def check(torch: Any, report: Report) -> str:
    need_nccl(torch)
    gpus = needed_gpus(torch)
    report.step("init_process_group")
    join(torch, "nccl", gpus[0], rank=0, size=1, meeting_file="meeting")
    communicate(torch, report, "nccl", gpus[0])
    report.gpus_used = 1
    report.step("destroy_process_group")
    torch.distributed.destroy_process_group()
    if len(gpus) > 1 or (loaded_version(torch) or ()) < (2, 30):
        return ""

    # NCCL calls this mode experimental, and nobody trains in it: it is recorded, not judged.
    report.step("two ranks on one GPU")
    try:
        run_ranks("nccl", gpus * 2, patience(attempts=7), NCCL_MULTI_RANK_GPU_ENABLE="1")
    except OutcomeError as error:
        report.details["two_ranks_on_one_gpu"] = error.outcome
        return f"two ranks on one GPU, which is experimental, did not work: {error.reason}"
    report.details["two_ranks_on_one_gpu"] = "pass"
    return "two ranks on one GPU work too, which says nothing of links between GPUs"


if __name__ == "__main__":
    main(check)
