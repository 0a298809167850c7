"""torch.compile of a small function and its gradient, against eager, on the CPU and every GPU."""

import os
import re
from typing import Any, Callable, List

from _gpus import capability, select, usable_gpus
from _harness import OutcomeError, Report, describe, main, require, skip_unless
from _numbers import require_close, tensor

MISSING = (
    (r"([\w./+-]+\.h)'?: No such file|'([\w./+-]+\.h)' file not found", "the header {} is missing"),
    (r"Cannot open include file: '([\w./+-]+)'", "the header {} is missing"),
    (r"No working C\+\+ compiler|InvalidCxxCompiler|Compiler: \S+ is not found", "no C++ compiler"),
    (r"Failed to find C compiler", "no C compiler, which Triton needs"),
    (r"working triton installation|No module named 'triton'", "Triton is missing"),
)


def check(torch: Any, report: Report) -> str:
    skip_unless(hasattr(torch, "compile"), "this torch has no torch.compile")
    # Kernels from an earlier run would hide a missing compiler.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("inductor")
    os.environ["TRITON_CACHE_DIR"] = os.path.abspath("triton")
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    compare(torch, report, "cpu")
    too_old = []
    for device in usable_gpus(torch):
        if capability(torch, device) < (7, 0):
            too_old.append(device)
            continue
        select(torch, device)
        compare(torch, report, device)
        report.gpus_used = 1
    return f"left out {', '.join(too_old)}: Triton needs capability 7.0" if too_old else ""


def compare(torch: Any, report: Report, device: str) -> None:
    def function(x: Any, weight: Any) -> Any:
        return ((x @ weight).tanh() * x.sum(1, keepdim=True)).sin()

    report.step(f"torch.compile on {device}")
    expected = _value_and_gradient(torch, function, device)
    try:
        import torch._dynamo as dynamo

        dynamo.reset()
        dynamo.config.suppress_errors = False  # or a failure would quietly run eager
        dynamo.utils.counters.clear()
        actual = _value_and_gradient(torch, torch.compile(function, fullgraph=True), device)
    except Exception as error:
        for pattern, cause in MISSING:
            found = re.search(pattern, describe(error))
            if found:
                cause = cause.format(*filter(None, found.groups()))
                raise OutcomeError("fail", f"{report.current}: {cause}: {found.group()}") from error
        raise
    compiled = dynamo.utils.counters["stats"]["unique_graphs"]
    require(compiled, "nothing was compiled; is TORCHDYNAMO_DISABLE or TORCH_COMPILE_DISABLE set?")
    for what, got, wanted in zip(("value", "gradient"), actual, expected):
        require_close(got, wanted, 1e-3, f"the compiled {what} on {device}")


def _value_and_gradient(torch: Any, function: Callable[..., Any], device: str) -> List[Any]:
    weight = tensor(torch, (16, 16), seed=2).to(device).requires_grad_()
    value = function(tensor(torch, (8, 16), seed=1).to(device), weight)
    value.sum().backward()
    return [value, weight.grad]


if __name__ == "__main__":
    main(check)
