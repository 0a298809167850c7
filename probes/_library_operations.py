"""An everyday operation through each CUDA library. Each takes a device, and gives a tensor."""

import functools
import importlib
import re
from typing import Any, Callable, Dict, List, NamedTuple

from _harness import release
from _numbers import tensor


class Operation(NamedTuple):
    on: Callable[[str], Any]
    tolerance: float = 1e-3


class NotForThisGpuError(Exception):
    """torch has no such kernel for this GPU, and would choose another by itself."""


def operations(torch: Any) -> Dict[str, Operation]:
    plain = {
        "convolution": _convolution,
        "LSTM": _lstm,
        "FFT": _fft,
        "inverse": _inverse,
        "singular values": _singular_values,
        "sparse product": _sparse_product,
        "a kernel compiled at run time": _compiled_kernel,
    }
    chosen = {name: Operation(functools.partial(each, torch)) for name, each in plain.items()}
    for backend in _attention_backends(torch):
        attend = functools.partial(_attention, torch, backend)
        chosen[f"{backend} attention"] = Operation(attend, tolerance=1e-2)  # in float16
    return chosen


def _convolution(torch: Any, device: str) -> Any:
    images = tensor(torch, (4, 8, 12, 12), seed=1).to(device).requires_grad_()
    kernel = tensor(torch, (16, 8, 3, 3), seed=2).to(device).requires_grad_()
    return _with_gradients(torch, torch.nn.functional.conv2d(images, kernel), images, kernel)


def _lstm(torch: Any, device: str) -> Any:
    lstm = torch.nn.LSTM(32, 32)
    for seed, weight in enumerate(lstm.parameters()):
        weight.data.copy_(tensor(torch, weight.shape, seed) / 4)
    steps = tensor(torch, (12, 4, 32), seed=9).to(device).requires_grad_()
    return _with_gradients(torch, lstm.to(device)(steps)[0], steps)


def _with_gradients(torch: Any, result: Any, *inputs: Any) -> Any:
    """cuDNN 8 keeps the backward passes in libraries of their own."""
    (result * result).sum().backward()
    parts = [result.detach(), *(each.grad for each in inputs)]
    return torch.cat([part.contiguous().view(-1) / part.abs().max() for part in parts])


def _square(torch: Any, device: str) -> Any:
    return tensor(torch, (64, 64), seed=3).to(device)


def _fft(torch: Any, device: str) -> Any:
    if release(torch.__version__) < (1, 8):
        return torch.rfft(_square(torch, device), 1)
    return torch.view_as_real(torch.fft.fft(_square(torch, device)))


def _inverse(torch: Any, device: str) -> Any:
    return torch.inverse(_square(torch, device) + 20 * torch.eye(64).to(device))


def _singular_values(torch: Any, device: str) -> Any:
    return torch.svd(_square(torch, device))[1]


def _sparse_product(torch: Any, device: str) -> Any:
    square = _square(torch, device)
    return torch.sparse.mm(square.clamp(min=0).to_sparse(), square)


def _compiled_kernel(torch: Any, device: str) -> Any:
    values = _square(torch, device)[:, :3] + 3
    if release(torch.__version__) >= (1, 12):
        return values.prod(1)  # torch ships its source, and NVRTC compiles it

    def pointwise(x: Any) -> Any:
        return (x * x + x).tanh() * x

    # Before that only TorchScript uses NVRTC, to fuse what it has seen run a few times.
    traced = torch.jit.trace(pointwise, (values,)) if device != "cpu" else pointwise
    return [traced(values) for _ in range(4)][-1]


def _attention_backends(torch: Any) -> List[str]:
    since = {"math": (2, 0), "flash": (2, 0), "efficient": (2, 0), "cuDNN": (2, 5)}
    return [name for name in since if release(torch.__version__) >= since[name]]


def _attention(torch: Any, backend: str, device: str) -> Any:
    inputs = [tensor(torch, (1, 2, 128, 64), seed) for seed in range(3)]
    attend = torch.nn.functional.scaled_dot_product_attention
    if device == "cpu":
        return attend(*inputs)
    try:
        with _only(torch, backend):
            return attend(*[each.to(device).to(torch.float16) for each in inputs]).float()
    except RuntimeError as error:
        if re.search("No available kernel|No viable backend|not compiled with", str(error)):
            raise NotForThisGpuError from None
        raise


def _only(torch: Any, backend: str) -> Any:
    if release(torch.__version__) < (2, 3):
        return torch.backends.cuda.sdp_kernel(
            enable_math=backend == "math",
            enable_flash=backend == "flash",
            enable_mem_efficient=backend == "efficient",
        )
    attention = importlib.import_module("torch.nn.attention")
    name = "MATH" if backend == "math" else f"{backend.upper()}_ATTENTION"
    return attention.sdpa_kernel(getattr(attention.SDPBackend, name))
