"""Matrix products on every GPU, against the same in float64 on the CPU."""

import sys
from typing import Any, Callable, Dict, List, Tuple

from _gpus import cuda_version, has_bfloat16, needed_gpus, select
from _harness import Report, main, release
from _numbers import require_close, tensor

# A few roundings of the result's own type; a wrong kernel is off by far more.
TOLERANCES = {"float32": 1e-5, "float16": 1e-2, "bfloat16": 5e-2}
Product = Tuple[Callable[..., Any], List[Tuple[int, ...]]]


def check(torch: Any, report: Report) -> str:
    left_out = set()
    for device in needed_gpus(torch):
        report.step(f"start {device}")
        select(torch, device)
        dtypes = ["float32", "float16"]
        if has_bfloat16(torch, device):
            dtypes.append("bfloat16")
        else:
            left_out.add("bf16 needs torch 1.8, CUDA 11 and an Ampere or newer GPU")
        multiply(torch, report, device, dtypes)
        if not _through_cublaslt(torch, report, device, dtypes):
            left_out.add("this torch never calls cuBLASLt itself")
    return "; ".join(sorted(left_out))


def multiply(torch: Any, report: Report, device: str, dtypes: List[str], via: str = "") -> None:
    # Multiples of 8 reach the tensor cores; odd sizes reach the general kernels.
    products: Dict[str, Product] = {
        "product": (torch.mm, [(256, 192), (192, 128)]),
        "transposed product": (lambda a, b: torch.mm(a.t(), b.t()), [(67, 45), (33, 67)]),
        "batched product": (torch.bmm, [(6, 48, 64), (6, 64, 40)]),
        "product with bias": (torch.nn.functional.linear, [(64, 128), (96, 128), (96,)]),
    }
    for name, (product, shapes) in products.items():
        inputs = [tensor(torch, shape, seed) for seed, shape in enumerate(shapes)]
        expected = product(*[each.double() for each in inputs])
        for dtype in dtypes:
            what = f"{dtype} {name} on {device}{via}"
            report.step(what)
            actual = product(*[each.to(device).to(getattr(torch, dtype)) for each in inputs])
            actual = actual.float().cpu()
            report.gpus_used = int(device != "cpu")
            error = require_close(actual, expected, TOLERANCES[dtype], what)
            errors = report.details.setdefault("largest_error", {})
            errors[dtype] = max(errors.get(dtype, 0.0), round(error, 7))


def _through_cublaslt(torch: Any, report: Report, device: str, dtypes: List[str]) -> bool:
    choose = getattr(torch.backends.cuda, "preferred_blas_library", None)
    if choose is None or sys.platform == "win32":
        # From 1.12 with CUDA 11.4, torch gives the product with bias to cuBLASLt by itself.
        new_enough = release(torch.__version__) >= (1, 12) and release(cuda_version(torch)) >= (
            11,
            4,
        )
        return new_enough and sys.platform != "win32"
    before = choose()
    choose("cublaslt")
    multiply(torch, report, device, dtypes, via=" through cuBLASLt")
    choose(before)
    return True


if __name__ == "__main__":
    main(check)
