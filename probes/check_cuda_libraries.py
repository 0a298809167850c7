"""Every library that torch loads late is there, binds, and is the environment's own.

With a GPU, an operation goes through each, and is compared with the CPU's result.
"""

import os
import re
import sys
from typing import Any, List

from _gpus import capability, cuda_version, select, usable_gpus
from _harness import Report, main, require, skip_unless
from _late_libraries import LateLibraries
from _libraries import mapped_files
from _library_operations import NotForThisGpuError, operations
from _numbers import require_close


def check(torch: Any, report: Report) -> str:
    skip_unless(cuda_version(torch), "this is a CPU build")
    early = mapped_files()
    # The operations come first, so that they find the libraries as a user's program would.
    try:
        remarks = _operate(torch, report)
    except Exception:
        step = report.current
        _examine(torch, report, early)  # a library that is gone says more than its error
        report.step(step)
        raise
    return "; ".join(remarks + _examine(torch, report, early))


def _operate(torch: Any, report: Report) -> List[str]:
    os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"  # an earlier run's kernel would hide a lost NVRTC
    gpus = usable_gpus(torch)
    if not gpus:
        return ["no GPU, so nothing was computed"]
    errors, left_out = report.details.setdefault("largest_error", {}), []
    for device in {capability(torch, gpu): gpu for gpu in reversed(gpus)}.values():
        select(torch, device)
        for name, operation in operations(torch).items():
            report.step(f"{name} on cpu")
            expected = operation.on("cpu")
            report.step(f"{name} on {device}")
            try:
                actual = operation.on(device).cpu()
                report.gpus_used = 1
                error = require_close(actual, expected, operation.tolerance, report.current)
            except NotForThisGpuError:
                left_out.append(report.current)
                continue
            except Exception as failure:
                if not re.search("out of memory|ALLOC_FAILED", str(failure)):
                    report.details["failed_operation"] = name
                raise
            errors[name] = max(errors.get(name, 0.0), round(error, 7))
    return [f"left out {', '.join(left_out)}: no kernel for that GPU"] if left_out else []


def _examine(torch: Any, report: Report, early: List[str]) -> List[str]:
    late = LateLibraries(torch, report)
    borrowed = late.borrowed()
    report.details["libraries"] = sorted(map(os.path.basename, late.needed.difference(early)))
    troubles = {"missing": late.missing, "cut_off": late.cut_off, "broken": late.broken}
    troubles["borrowed"] = borrowed
    report.details.update({kind: found for kind, found in troubles.items() if found})
    callers = {name: os.path.basename(path) for name, path in late.missing.items()}
    faults = [
        *(f"{name} is missing, and {callers[name]} needs it" for name in late.missing),
        *(f"{path} is cut off, or is no library" for path in late.cut_off),
        *late.broken.values(),
        *(f"the environment lacks {name}, and borrows {borrowed[name]}" for name in borrowed),
    ]
    require(not faults, "; ".join(faults))
    skip_unless(
        late.needed or report.gpus_used, "no GPU, and none of this build's libraries was found"
    )
    remarks = {
        "not bound, for lack of a driver or of its newer calls: {}": late.need_the_driver,
        "from outside the environment: {}": late.outsiders(),
    }
    unbound = ["on Windows they are found, and not bound"] if sys.platform == "win32" else []
    return [text.format(", ".join(names)) for text, names in remarks.items() if names] + unbound


if __name__ == "__main__":
    main(check)
