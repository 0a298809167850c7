"""Runs a probe's GPU paths on the CPU. See `fake_torch.pretend_gpus`, which supplies COUNT."""

from types import SimpleNamespace

import torch

_to, _empty, _join = torch.Tensor.to, torch.empty, torch.distributed.init_process_group


def _is_gpu(target):
    return str(target).startswith("cuda")


def to(tensor, target, *more, **options):
    if target in (torch.float16, torch.bfloat16):  # rounded, but the CPU has few such kernels
        return _to(_to(tensor, target), torch.float32)
    return tensor.clone() if _is_gpu(target) else _to(tensor, target, *more, **options)


def empty(*shape, **options):
    if not _is_gpu(options.get("device")):
        return _empty(*shape, **options)
    return _empty(shape[0], 8, *shape[2:])  # all samples, and a small vocabulary


def join(backend, *, rank, world_size, store):
    _join("gloo", rank=rank, world_size=world_size, store=store)


torch.Tensor.to, torch.empty, torch.distributed.init_process_group = to, empty, join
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
