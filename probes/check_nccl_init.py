"""A one-rank NCCL communicator on the first GPU. NCCL only makes it at the first collective."""

from typing import Any

from _collectives import communicate, join
from _gpus import needed_gpus
from _harness import Report, main
from _nccl import need_nccl


def check(torch: Any, report: Report) -> None:
    need_nccl(torch)
    gpus = needed_gpus(torch)
    report.step("init_process_group")
    join(torch, "nccl", gpus[0], rank=0, size=1, meeting_file="meeting")
    communicate(torch, report, "nccl", gpus[0])
    report.gpus_used = 1
    report.step("destroy_process_group")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(check)
