"""Which GPUs a probe has to run on."""

import ctypes
import os
import shutil
import subprocess
from typing import Any, List, Optional, Tuple

from _harness import OutcomeError, describe, release, require, skip_unless

_COMPUTE_MODE = 20  # CU_DEVICE_ATTRIBUTE_COMPUTE_MODE in cuda.h; its default is 0


def cuda_version(torch: Any) -> Optional[str]:
    version = getattr(getattr(torch, "version", None), "cuda", None)
    return ".".join(version.split(".")[:2]) if version else None


def gpu_count(torch: Any) -> int:
    if not torch.cuda.is_available():
        return 0
    if miscounts_uuids(torch):
        torch.cuda.device_count = torch._C._cuda_getDeviceCount  # torch itself asks it too
    return int(torch.cuda.device_count())


def miscounts_uuids(torch: Any) -> bool:
    """torch 1.13 takes every entry of CUDA_VISIBLE_DEVICES for a number (pytorch issue 95784)."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    return release(torch.__version__)[:2] == (1, 13) and ("GPU-" in visible or "MIG-" in visible)


def usable_gpus(torch: Any) -> List[str]:
    """Devices such as "cuda:0". A GPU that is there and that a CUDA build can't use fails."""
    if not cuda_version(torch):
        return []
    count = gpu_count(torch)
    present = int(os.environ.get("TORCHPROOF_GPUS") or count or _listed_by_the_driver())
    if present and not count:
        try:
            torch.cuda.init()  # is_available() keeps the reason to itself
        except Exception as error:
            reason = f"this host has a GPU, and CUDA can't start: {describe(error)}"
            raise OutcomeError("fail", reason) from error
    require(count >= present, f"this host has {present} GPU(s), and torch can use {count}")
    return [f"cuda:{index}" for index in range(count)]


def needed_gpus(torch: Any) -> List[str]:
    skip_unless(cuda_version(torch), "this is a CPU build")
    gpus = usable_gpus(torch)
    skip_unless(gpus, "no GPU")
    return gpus


def select(torch: Any, device: str) -> None:
    """Make a device the current one, and keep its fp32 arithmetic at full precision."""
    if device == "cpu":
        return
    gpu_count(torch)  # a rank is a process of its own
    torch.cuda.set_device(torch.device(device).index)
    # From Ampere on, TF32 rounds fp32 inputs to 10 bits, which would look like a wrong result.
    if hasattr(torch.backends.cudnn, "allow_tf32"):
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def capability(torch: Any, device: str) -> Tuple[int, ...]:
    return tuple(torch.cuda.get_device_capability(torch.device(device).index))


def has_bfloat16(torch: Any, device: str) -> bool:
    build = release(torch.__version__) >= (1, 8) and release(cuda_version(torch)) >= (11,)
    return build and capability(torch, device) >= (8, 0)


def is_exclusive(device: int) -> bool:
    """Whether the GPU's compute mode lets only one process use it."""
    mode = ctypes.c_int()
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    driver.cuInit(0)
    driver.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, device)
    return mode.value != 0


def _listed_by_the_driver() -> int:
    """For a probe that is run by hand, where nobody has counted the GPUs."""
    program = shutil.which("nvidia-smi")
    if program is None or "CUDA_VISIBLE_DEVICES" in os.environ:
        return 0
    listing = subprocess.run([program, "-L"], stdout=subprocess.PIPE).stdout
    return sum(line.startswith(b"GPU ") for line in listing.splitlines())
