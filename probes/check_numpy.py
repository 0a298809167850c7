"""Tensor to array and back. A torch built for NumPy 1 imports beside NumPy 2, and fails here."""

import importlib.util
from typing import Any

from _harness import Report, main, release, require, skip_unless

DTYPES = ("float16", "float32", "float64", "uint8", "int16", "int32", "int64")
ROWS = [[0, 1, 2], [3, 100, 127]]


def check(torch: Any, report: Report) -> None:
    skip_unless(importlib.util.find_spec("numpy"), "NumPy is not installed")
    report.step("import numpy")
    import numpy

    report.details["numpy"] = numpy.__version__
    for dtype in DTYPES:
        report.step(f"{dtype} tensor to array, with NumPy {numpy.__version__}")
        array = torch.tensor(ROWS).to(getattr(torch, dtype)).numpy()
        require(str(array.dtype) == dtype, f"a {dtype} tensor became a {array.dtype} array")
        require(array.tolist() == ROWS, f"a {dtype} tensor became {array.tolist()}, not {ROWS}")
        report.step(f"{dtype} array to tensor, with NumPy {numpy.__version__}")
        back = torch.from_numpy(numpy.array(ROWS, dtype=dtype))
        require(back.dtype == getattr(torch, dtype), f"a {dtype} array became {back.dtype}")
        require(back.double().tolist() == ROWS, f"a {dtype} array changed on its way to torch")

    report.step("shared memory and strides")
    array = numpy.zeros((2, 3), dtype="float32")
    shared = torch.from_numpy(array)
    shared.t().numpy()[2, 0] = 5
    shared[1, 1] = 7
    require(array.tolist() == [[0, 0, 5], [0, 7, 0]], "an array and its tensor share no memory")
    copied = torch.tensor(array[:, ::2])
    require(copied.tolist() == [[0, 5], [0, 0]], "a strided array was copied wrongly")
    if release(torch.__version__) >= (1, 2):
        report.step("bool arrays")
        mask = torch.from_numpy(array > 0).numpy()
        require(mask.tolist() == (array > 0).tolist(), "a bool array changed on its round trip")


if __name__ == "__main__":
    main(check)
