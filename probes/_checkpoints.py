"""Things to save, and a description of them that is equal only if every bit is."""

import pickle
from typing import Any, Dict, Sequence, Tuple

from _harness import release
from _numbers import tensor

# What every torch from 1.0 on can hold.
COMMON_DTYPES = ("float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64")
FLOATS = [0.0, -0.0, 1 / 3, -2.5, 6e-8, 1e-40, 5e-324, float("inf"), float("-inf"), float("nan")]


def saving_options(torch: Any) -> Dict[str, Dict[str, bool]]:
    """Before 1.6 the legacy format is the default."""
    zipped = release(torch.__version__) >= (1, 6)
    return {"default": {}, "legacy": {"_use_new_zipfile_serialization": False} if zipped else {}}


def refused_as_untrusted(error: Exception) -> bool:
    """Policy rather than a fault: the newest releases load no legacy file under `weights_only`."""
    return isinstance(error, pickle.UnpicklingError) and "weights_only" in str(error)


def edge_values(torch: Any, names: Sequence[str]) -> Dict[str, Any]:
    tensors = {}
    for name in names:
        dtype = getattr(torch, name)
        if "int" in name:
            limits = torch.iinfo(dtype)
            lowest = 0 if name == "uint8" else -limits.max - 1
            tensors[name] = torch.tensor([lowest, 0, 1, limits.max], dtype=dtype)
        elif "complex" in name:
            tensors[name] = torch.tensor([complex(x, -x) for x in FLOATS], dtype=dtype)
        else:
            tensors[name] = torch.tensor(FLOATS, dtype=torch.float64).to(dtype)
    return tensors


def views(torch: Any) -> Dict[str, Any]:
    whole = tensor(torch, (4, 6), seed=1)
    return {"whole": whole, "row": whole[2], "turned": whole.t(), "scalar": whole[3, 5]}


def new_training(torch: Any, device: str = "cpu") -> Tuple[Any, Any]:
    nn = torch.nn
    module = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Linear(6, 2))
    return module.to(device), torch.optim.Adam(module.parameters(), lr=0.01)


def take_step(torch: Any, module: Any, optimizer: Any) -> None:
    """Exact gradients are given, so that equal states have to give equal steps."""
    module(tensor(torch, (5, 4), seed=2).to(next(module.parameters()).device))
    for seed, weight in enumerate(module.parameters()):
        weight.grad = tensor(torch, weight.shape, seed).to(weight.device)
    optimizer.step()


def fingerprint(torch: Any, value: Any) -> Any:
    """Plain JSON, the same on every torch and Python. Only a NaN's payload goes unseen."""
    if torch.is_tensor(value):
        data = value.detach().cpu()
        if "complex" in str(data.dtype):
            data = torch.view_as_real(data)
        exact = data.tolist() if "int" in str(data.dtype) else data.double().tolist()
        layout = [list(value.shape), list(value.stride()), value.storage_offset()]
        return [str(value.dtype), layout, fingerprint(torch, exact)]
    if isinstance(value, dict):
        return {str(key): fingerprint(torch, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [fingerprint(torch, item) for item in value]
    return value.hex() if isinstance(value, float) else repr(value)


def first_difference(actual: Any, expected: Any) -> str:
    """The keys that lead to where two fingerprints differ; empty if they don't."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        for key in sorted({*actual, *expected}):
            if actual.get(key) != expected.get(key):
                inner = first_difference(actual.get(key), expected.get(key))
                return key if inner == "the value" else f"{key}.{inner}"
    return "" if actual == expected else "the value"
