"""NCCL's versions: the one that torch was compiled for, and the one that it loaded."""

from typing import Any, Optional, Tuple

from _harness import skip_unless
from _libraries import ask_number, provider


def has_nccl(torch: Any) -> bool:
    distributed = getattr(torch, "distributed", None)
    # Builds without the distributed package, as on old Windows and macOS, lack the function.
    return bool(getattr(distributed, "is_nccl_available", bool)())


def need_nccl(torch: Any) -> None:
    skip_unless(has_nccl(torch), "this build has no NCCL")


def compiled_version(torch: Any) -> Tuple[int, ...]:
    return decode(torch._C._nccl_version())


def loaded_version(torch: Any) -> Optional[Tuple[int, ...]]:
    """None where NCCL is linked in with its symbols hidden."""
    path = provider(torch, "ncclGetVersion")
    return decode(ask_number(path, "ncclGetVersion")) if path else None


def decode(code: int) -> Tuple[int, int, int]:
    if code >> 32:  # torch's own packing, from 1.10 on
        return code >> 32, code >> 16 & 0xFFFF, code & 0xFFFF
    major, rest = divmod(code, 10000 if code >= 20000 else 1000)  # NCCL 2.9 added a digit
    return major, rest // 100, rest % 100
