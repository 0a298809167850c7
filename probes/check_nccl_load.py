"""The NCCL that torch loaded binds every symbol, and is no older than the one compiled for."""

import os
from typing import Any

from _harness import OutcomeError, Report, dotted, main, require
from _libraries import mapped_libraries, provider, require_binding
from _nccl import compiled_version, loaded_version, need_nccl

ESSENTIAL = ("ncclGetUniqueId", "ncclCommInitRank", "ncclAllReduce", "ncclCommDestroy")


def check(torch: Any, report: Report) -> str:
    need_nccl(torch)
    report.step("ask for the versions")
    compiled, loaded = compiled_version(torch), loaded_version(torch)
    report.details["compiled"] = dotted(compiled)
    path = provider(torch, "ncclGetVersion")
    if loaded is None or path is None:
        reason = "NCCL is linked statically with its symbols hidden, so can't be examined"
        raise OutcomeError("skipped", reason)
    static = "nccl" not in os.path.basename(path)
    report.details.update(loaded=dotted(loaded), static=static)
    comparison = f"torch was compiled for NCCL {dotted(compiled)}, and loaded {dotted(loaded)}"
    # Within a major version NCCL only adds functions, and only in minor releases.
    require(loaded[0] == compiled[0] and loaded[1] >= compiled[1], f"{comparison} from {path}")

    report.step("bind every symbol")
    for symbol in ESSENTIAL:
        source = provider(torch, symbol) or "nowhere"
        require(source == path, f"{symbol} comes from {source}, and ncclGetVersion from {path}")
    if static:
        return f"NCCL {dotted(loaded)} is linked statically, into {os.path.basename(path)}"
    require_binding([path])
    unused = [other for other in mapped_libraries().get("nccl", []) if other != path]
    remarks = [comparison] if loaded != compiled else []
    return "; ".join(remarks + [f"{other} is loaded too, and not used" for other in unused])


if __name__ == "__main__":
    main(check)
