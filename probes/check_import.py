"""Imports torch, and records what the build says of itself and what it really loaded."""

import importlib.util
import os
import platform
from typing import Any, Dict, List, Optional

from _forking import leave_a_copy
from _gpus import cuda_version, gpu_count, miscounts_uuids
from _harness import Report, describe, dotted, main
from _libraries import mapped_libraries
from _nccl import compiled_version, has_nccl


def check(torch: Any, report: Report) -> str:
    if "TORCHPROOF_FORKS" in os.environ:
        leave_a_copy(os.environ.pop("TORCHPROOF_FORKS"))  # before anything starts CUDA
    report.step("read the build's facts")
    cuda = cuda_version(torch)
    has = {
        "compile": hasattr(torch, "compile"),
        "cuda": cuda,
        "nccl": has_nccl(torch),
        "numpy": importlib.util.find_spec("numpy"),
    }
    facts = report.details
    facts.update(torch=str(torch.__version__), python=platform.python_version(), cuda=cuda)
    facts.update(cudnn=None, nccl=None, archs=None if cuda else [], gpus=[])
    facts["has"] = [name for name in has if has[name]]
    remarks = []
    questions = {"archs": _archs, "cudnn": _cudnn, "nccl": _nccl, "gpus": _gpus} if cuda else {}
    for name, question in questions.items():
        # The import itself worked. Failing it would skip the probes that show what doesn't.
        try:
            facts[name] = question(torch)
        except Exception as error:
            remarks.append(f"{name}: {describe(error)}")
    if facts["gpus"] and miscounts_uuids(torch):
        remarks.append(
            "torch.cuda.device_count() gives 0 in torch 1.13 while CUDA_VISIBLE_DEVICES holds a "
            "UUID; the probes count as CUDA does, and your own code needs indexes there"
        )
    facts["mapped"] = mapped_libraries()
    return "; ".join(remarks)


def _archs(torch: Any) -> Optional[List[str]]:
    # torch.cuda.get_arch_list() gives nothing where there is no GPU.
    flags = getattr(torch._C, "_cuda_getArchFlags", str)()
    return flags.split() if flags else None


def _cudnn(torch: Any) -> Optional[str]:
    code = torch.backends.cudnn.version()
    if not code:
        return None
    major, rest = divmod(code, 10000 if code >= 90000 else 1000)  # cuDNN 9 added a digit
    return dotted((major, *divmod(rest, 100)))


def _nccl(torch: Any) -> Optional[str]:
    return dotted(compiled_version(torch)) if has_nccl(torch) else None


def _gpus(torch: Any) -> List[Dict[str, Any]]:
    return [
        {
            "name": card.name,
            "capability": f"{card.major}.{card.minor}",
            "memory_mib": card.total_memory // 2**20,
        }
        for card in map(torch.cuda.get_device_properties, range(gpu_count(torch)))
    ]


if __name__ == "__main__":
    main(check)
