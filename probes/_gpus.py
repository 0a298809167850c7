"""Which GPUs a probe has to run on."""

import os
import shutil
import subprocess
from typing import Any, List, Optional, Tuple

from _harness import OutcomeError, describe, require, skip_unless


def cuda_version(torch: Any) -> Optional[str]:
    version = getattr(getattr(torch, "version", None), "cuda", None)
    return ".".join(version.split(".")[:2]) if version else None


def usable_gpus(torch: Any) -> List[str]:
    """Devices such as "cuda:0". A GPU that is there and that a CUDA build can't use fails."""
    if not cuda_version(torch):
        return []
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    present = int(os.environ.get("TORCHPROOF_GPUS") or count or _listed_by_the_driver())
    if present and not count:
        try:
            torch.cuda.init()  # is_available() keeps the reason to itself
        except Exception as error:
            reason = f"this host has a GPU, and CUDA can't start: {describe(error)}"
            raise OutcomeError("fail", reason) from error
    require(count >= present, f"this host has {present} GPU(s), and torch can use {count}")
    return [f"cuda:{index}" for index in range(count)]


def needed_gpus(torch: Any, fewest: int = 1) -> List[str]:
    skip_unless(cuda_version(torch), "this is a CPU build")
    gpus = usable_gpus(torch)
    skip_unless(gpus, "no GPU")
    skip_unless(len(gpus) >= fewest, f"needs {fewest} GPUs, and this host has {len(gpus)}")
    return gpus


def select(torch: Any, device: str) -> None:
    """Make a device the current one, and keep its fp32 arithmetic at full precision."""
    if device == "cpu":
        return
    torch.cuda.set_device(torch.device(device).index)
    # From Ampere on, TF32 rounds fp32 inputs to 10 bits, which would look like a wrong result.
    if hasattr(torch.backends.cudnn, "allow_tf32"):
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False


def capability(torch: Any, device: str) -> Tuple[int, ...]:
    return tuple(torch.cuda.get_device_capability(torch.device(device).index))


def _listed_by_the_driver() -> int:
    """For a probe that is run by hand, where nobody has counted the GPUs."""
    program = shutil.which("nvidia-smi")
    if program is None or "CUDA_VISIBLE_DEVICES" in os.environ:
        return 0
    listing = subprocess.run([program, "-L"], stdout=subprocess.PIPE).stdout
    return sum(line.startswith(b"GPU ") for line in listing.splitlines())
