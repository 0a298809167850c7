"""What one rank does, the same for Gloo on CPUs and NCCL on GPUs."""

import inspect
import os
import sys
from typing import Any, Callable, Dict, List

from _gpus import has_bfloat16, select, usable_gpus
from _harness import Report, release, require
from _nccl import compiled_version

# NCCL changes its protocol and algorithm with the size.
SIZES = {"gloo": (1, 1000, 2**16 + 1, 2**20), "nccl": (1, 1000, 2**16 + 1, 2**20, 2**23)}
# The first torch in which a back end has each exercise, where that isn't 1.0.
SINCE = {
    "gloo": {"bfloat16": (2, 2), "reduce-scatter": (2, 3)},
    "nccl": {"bfloat16": (1, 11), "reduce-scatter": (1, 2), "send and receive": (1, 8)},
}
NCCL_SINCE = {"bfloat16": (2, 10), "send and receive": (2, 7)}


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


def left_out(torch: Any, backend: str) -> List[str]:
    """The exercises that this build lacks on this machine. Every rank gets the same answer."""
    lacks = {name for name, since in SINCE[backend].items() if release(torch.__version__) < since}
    if backend == "nccl":
        lacks.update(name for name, since in NCCL_SINCE.items() if compiled_version(torch) < since)
        lacks.update("bfloat16" for gpu in usable_gpus(torch) if not has_bfloat16(torch, gpu))
    elif sys.platform == "win32":  # torch promises only the collectives there
        lacks.add("send and receive")
    return sorted(lacks)


def remark_on(lacks: List[str]) -> str:
    return f"left out {', '.join(lacks)}, which this build doesn't offer here" if lacks else ""


def communicate(torch: Any, report: Report, backend: str, device: str) -> None:
    rank = _Rank(torch, report, device)
    for count in SIZES[backend]:
        report.step(f"all_reduce of {count} values")
        rank.add_up(count, "float32", period=251)
    exercises: Dict[str, Callable[[], None]] = {
        "all_reduce to the maximum": rank.take_the_maximum,
        "broadcast": rank.broadcast,
        "all_gather": rank.gather,
        "float16": lambda: rank.add_up(2**16 + 1, "float16", period=13),
        "bfloat16": lambda: rank.add_up(2**16 + 1, "bfloat16", period=3),
        "reduce-scatter": rank.reduce_scatter,
        "send and receive": rank.pass_along,
        "a DistributedDataParallel step": rank.train,
    }
    lacks = left_out(torch, backend)
    for name, exercise in exercises.items():
        if name not in lacks:
            report.step(f"all_reduce in {name}" if "float" in name else name)
            exercise()


class _Rank:
    """All values are small whole numbers, so that a sum is exact in any order."""

    def __init__(self, torch: Any, report: Report, device: str) -> None:
        self.torch, self.report, self.device = torch, report, device
        self.dist = torch.distributed
        self.rank, self.size = self.dist.get_rank(), self.dist.get_world_size()
        self.total = self.size * (self.size + 1) // 2  # of each rank's number plus one
        self.pattern = torch.arange(1000).long()

    def expect(self, actual: Any, expected: Any) -> None:
        wrong = int((actual.detach().cpu().double() != expected.double()).sum())
        step = self.report.current
        require(not wrong, f"{step}: {wrong} of {expected.numel()} values are wrong")

    def add_up(self, count: int, dtype: str, period: int) -> None:
        """A prime period shows any shift. Half precision is exact only while the sum is small."""
        pattern = (self.torch.arange(count) % period + 1).float()
        shares = [rank + 1 if dtype == "float32" else rank % 2 + 1 for rank in range(self.size)]
        values = (pattern * shares[self.rank]).to(self.device).to(getattr(self.torch, dtype))
        self.dist.all_reduce(values)
        self.expect(values, pattern * sum(shares))

    def take_the_maximum(self) -> None:
        values = (self.pattern + self.rank).to(self.device)
        self.dist.all_reduce(values, op=self.dist.ReduceOp.MAX)
        self.expect(values, self.pattern + self.size - 1)

    def broadcast(self) -> None:
        values = (self.pattern + self.rank).to(self.device)
        self.dist.broadcast(values, src=self.size - 1)
        self.expect(values, self.pattern + self.size - 1)

    def gather(self) -> None:
        values = (self.pattern + self.rank).to(self.device)
        gathered = [self.torch.zeros_like(values) for _ in range(self.size)]
        self.dist.all_gather(gathered, values)
        for sender, received in enumerate(gathered):
            self.expect(received, self.pattern + sender)

    def reduce_scatter(self) -> None:
        parts = [(self.pattern + owner).float() for owner in range(self.size)]
        mine = [(part * (self.rank + 1)).to(self.device) for part in parts]
        received = self.torch.zeros_like(mine[0])
        if hasattr(self.dist, "reduce_scatter_tensor"):  # the form that FSDP uses
            self.dist.reduce_scatter_tensor(received, self.torch.cat(mine))
        else:
            self.dist.reduce_scatter(received, mine)
        self.expect(received, parts[self.rank] * self.total)

    def pass_along(self) -> None:
        """From each rank to the next, as between the stages of a pipeline."""
        values = self.pattern.float().to(self.device)
        if self.rank:
            self.dist.recv(values, self.rank - 1)
            self.expect(values, self.pattern + self.rank)
        if self.rank + 1 < self.size:
            self.dist.send(values + 1, self.rank + 1)

    def train(self) -> None:
        """The ranks start from different weights, and have to end with the same."""
        torch, parallel = self.torch, self.torch.nn.parallel
        model = torch.nn.Linear(4, 1, bias=False)
        model.weight.data.fill_(self.rank + 1)
        model.to(self.device)
        if self.device != "cpu":
            wrapped = parallel.DistributedDataParallel(model, [torch.device(self.device).index])
        elif release(torch.__version__) >= (1, 2):
            wrapped = parallel.DistributedDataParallel(model)
        else:
            wrapped = parallel.DistributedDataParallelCPU(model)
        inputs = torch.ones(1, 4) * (self.size * (self.rank + 1))
        wrapped(inputs.to(self.device)).sum().backward()
        torch.optim.SGD(model.parameters(), lr=1).step()
        # The mean over the ranks is a division, which needn't be exact.
        self.expect(model.weight.round(), torch.ones(1, 4) - self.total)
