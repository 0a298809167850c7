"""Imports torch, and records what the build says of itself and what it really loaded."""

import importlib.util
import platform
from typing import Any, Dict, List, Optional

from _gpus import cuda_version
from _harness import Report, describe, dotted, main
from _libraries import mapped_libraries
from _nccl import compiled_version, has_nccl


def check(torch: Any, report: Report) -> str:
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
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [
        {
            "name": card.name,
            "capability": f"{card.major}.{card.minor}",
            "memory_mib": card.total_memory // 2**20,
        }
        for card in map(torch.cuda.get_device_properties, range(count))
    ]


if __name__ == "__main__":
    main(check)
