"""What one rank does, the same for Gloo on CPUs and NCCL on GPUs."""

import inspect
import os
import sys
from typing import Any

from _gpus import select
from _harness import Report, require

# NCCL changes its protocol and algorithm with the size.
SIZES = {"gloo": (1, 1000, 2**16 + 1, 2**20), "nccl": (1, 1000, 2**16 + 1, 2**20, 2**23)}


def join(torch: Any, backend: str, device: str, rank: int, size: int, meeting_file: str) -> None:
    if sys.platform != "win32":  # by default Gloo uses the host's name, which may not resolve
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    os.environ.setdefault("NCCL_DEBUG", "WARN")  # or its errors don't give their cause
    select(torch, device)
    dist = torch.distributed
    if "store" in inspect.signature(dist.init_process_group).parameters:
        meeting = {"store": dist.FileStore(meeting_file, size)}
    else:
        meeting = {"init_method": f"file:{meeting_file}"}
    dist.init_process_group(backend, rank=rank, world_size=size, **meeting)


def communicate(torch: Any, report: Report, backend: str, device: str) -> None:
    dist = torch.distributed
    rank, size = dist.get_rank(), dist.get_world_size()

    def expect(actual: Any, expected: Any) -> None:
        wrong = int((actual.cpu() != expected).sum())
        require(not wrong, f"{report.current}: {wrong} of {expected.numel()} values are wrong")

    for count in SIZES[backend]:
        # Small whole numbers, so the sum is exact in any order; a prime period shows any shift.
        pattern = (torch.arange(count) % 251 + 1).float()
        report.step(f"all_reduce of {count} values")
        values = (pattern * (rank + 1)).to(device)
        dist.all_reduce(values)
        expect(values, pattern * (size * (size + 1) // 2))

    pattern = torch.arange(1000).long()
    report.step("all_reduce to the maximum")
    values = (pattern + rank).to(device)
    dist.all_reduce(values, op=dist.ReduceOp.MAX)
    expect(values, pattern + size - 1)
    report.step("broadcast")
    values = (pattern + rank).to(device)
    dist.broadcast(values, src=size - 1)
    expect(values, pattern + size - 1)
    report.step("all_gather")
    gathered = [torch.zeros_like(values) for _ in range(size)]
    dist.all_gather(gathered, (pattern + rank).to(device))
    for sender, values in enumerate(gathered):
        expect(values, pattern + sender)
