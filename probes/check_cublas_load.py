"""The cuBLAS and cuBLASLt that torch resolves bind every symbol, and are of one release."""

import ctypes
import glob
import os
import sys
from typing import Any, List

from _gpus import cuda_version
from _harness import Report, dotted, main, release, require, skip_unless
from _libraries import ask_number, mapped_libraries, provider, require_binding

LIBRARIES = ("cublasLt", "cublas")  # cuBLASLt first: cuBLAS then binds to that very copy


def check(torch: Any, report: Report) -> str:
    cuda = cuda_version(torch)
    skip_unless(cuda, "this is a CPU build")
    report.step("find cuBLAS")
    files = [(name, path) for name in LIBRARIES for path in _files(torch, name)]
    skip_unless(files, "cuBLAS is linked statically with its symbols hidden, so can't be examined")
    shared = [path for _, path in files if "cublas" in os.path.basename(path)]
    report.details["static"] = not shared
    if shared:
        report.step("bind every symbol")
        require_binding(shared)

    report.step("ask for the versions")
    versions = {}
    for name, path in files:
        version = dotted(ask_number(path, f"{name}GetProperty", part) for part in range(3))
        report.details[name] = versions[name, path] = version
    listing = ", ".join(f"{name} {version} ({path})" for (name, path), version in versions.items())
    require(len(set(versions.values())) == 1, f"different releases are loaded together: {listing}")
    same_major = release(version)[0] == release(cuda)[0]
    require(same_major, f"torch was built for CUDA {cuda}, and loaded {listing}")
    home = os.path.basename(files[-1][1])
    return "" if shared else f"cuBLAS {version} is linked statically, into {home}"


def _files(torch: Any, name: str) -> List[str]:
    if sys.platform == "win32" and name not in mapped_libraries():
        # Some builds put off loading a DLL until its first use.
        beside_torch = glob.escape(os.path.join(os.path.dirname(torch.__file__), "lib"))
        conda = glob.escape(os.path.join(sys.prefix, "Library", "bin"))
        found = [
            glob.glob(os.path.join(place, f"{name}64_*.dll")) for place in (beside_torch, conda)
        ]
        for path in found[0] or found[1]:
            ctypes.CDLL(path)
    resolved = provider(torch, f"{name}GetProperty")
    others = [path for path in mapped_libraries().get(name, []) if path != resolved]
    return [resolved, *others] if resolved else others


if __name__ == "__main__":
    main(check)
