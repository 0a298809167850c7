"""Runs a probe's GPU paths on the CPU. See `fake_torch.pretend_gpus`, which supplies COUNT."""

import sys
from types import SimpleNamespace

import torch

_to, _empty, _join = torch.Tensor.to, torch.empty, torch.distributed.init_process_group
_parallel = torch.nn.parallel.DistributedDataParallel


def _is_gpu(target):
    return str(target).startswith("cuda")


def to(tensor, target, *more, **options):
    if target in (torch.float16, torch.bfloat16):  # rounded, but the CPU has few such kernels
        return _to(_to(tensor, target), torch.float32)
    return tensor.clone() if _is_gpu(target) else _to(tensor, target, *more, **options)


def empty(*shape, **options):
    return _empty(*shape, **({} if _is_gpu(options.get("device")) else options))


def join(backend, *, rank, world_size, store):
    _join("gloo", rank=rank, world_size=world_size, store=store)


def reduce_scatter(received, parts):
    torch.distributed.all_reduce(parts)
    received.copy_(parts.split(len(received))[torch.distributed.get_rank()])


if "GUARD" in vars(sys.modules["__main__"]):  # large-index, at a size that a test can afford
    vars(sys.modules["__main__"]).update(CLASSES=8, GUARD=1000)
torch.Tensor.to, torch.empty, torch.distributed.init_process_group = to, empty, join
torch.distributed.reduce_scatter_tensor = reduce_scatter
torch.nn.parallel.DistributedDataParallel = lambda model, devices=None: _parallel(model)
torch.Tensor.is_pinned = lambda tensor: hasattr(tensor, "pinned")
torch.Tensor.pin_memory = lambda tensor, device=None: setattr(tensor, "pinned", True) or tensor
torch.cuda.current_device = lambda: 0
torch.cuda.is_available = lambda: True
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.device_count = lambda: COUNT  # noqa: F821
torch.cuda.set_device = lambda index: None
torch.cuda.get_device_capability = lambda index: (8, 6)
torch.cuda.get_device_properties = lambda index: SimpleNamespace(
    name="A10", major=8, minor=6, total_memory=24 * 2**30
)
