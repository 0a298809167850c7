"""The cuBLAS and cuBLASLt that torch resolves bind every symbol, and are of one release."""

import ctypes
import glob
import os
import re
import sys
from typing import Any, List, Optional

from _gpus import cuda_version
from _harness import OutcomeError, Report, dotted, main, release, require, skip_unless
from _libraries import ask_number, in_new_process, mapped_libraries, provider, require_binding

LIBRARIES = ("cublasLt", "cublas")  # cuBLASLt first: cuBLAS then binds to that very copy
_FULL_NAME = re.compile(r"\.so\.(\d+\.\d+\.\d+)\.\d+$")
_ASK_LT = """
import ctypes, sys
library, parts = ctypes.CDLL(sys.argv[1]), [ctypes.c_int() for _ in range(3)]
for index, part in enumerate(parts):
    library.cublasLtGetProperty(index, ctypes.byref(part))
print(*(part.value for part in parts), sep=".")
"""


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
        if name == "cublas" and shared and files[0][0] == "cublasLt":
            version = _own_version(path, files[0][1]) or version
        report.details[name] = versions[name, path] = version
    listing = ", ".join(f"{name} {version} ({path})" for (name, path), version in versions.items())
    require(len(set(versions.values())) == 1, f"different releases are loaded together: {listing}")
    same_major = release(version)[0] == release(cuda)[0]
    require(same_major, f"torch was built for CUDA {cuda}, and loaded {listing}")
    home = os.path.basename(files[-1][1])
    return "" if shared else f"cuBLAS {version} is linked statically, into {home}"


def _own_version(cublas: str, loaded_lt: str) -> Optional[str]:
    """None where the two came together.

    Asked for its version, cuBLAS passes the question on to whichever cuBLASLt is loaded. So it has
    to be read from the file's name, or from the cuBLASLt that was installed beside it.
    """
    named, named_lt = (_FULL_NAME.search(path) for path in (cublas, loaded_lt))
    if named and named_lt:
        return named.group(1) if named.group(1) != named_lt.group(1) else None
    folder, name = os.path.split(cublas)
    if os.path.samefile(folder, os.path.dirname(loaded_lt)):
        return None
    beside = os.path.join(folder, name.replace("cublas", "cublasLt"))
    if os.path.exists(beside):
        return in_new_process(_ASK_LT, beside)
    if named:
        return named.group(1)
    raise OutcomeError("skipped", f"can't tell whether {cublas} and {loaded_lt} are of one release")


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
