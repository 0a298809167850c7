"""The variables of an activated environment."""

import os
from collections.abc import Mapping
from pathlib import Path

from torchproof._system.programs import own_library_folders

# Each makes a result describe the user's shell rather than the lock. PYTHONOPTIMIZE would even
# remove the assertions from a user's script.
_SCRUBBED = (
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONHOME",
    "PYTHONINSPECT",
    "PYTHONOPTIMIZE",
    "PYTHONPATH",
    "PYTHONPYCACHEPREFIX",
    "PYTHONSAFEPATH",
    "PYTHONUSERBASE",
    "PYTHONWARNINGS",
)
# What `conda activate` puts on the path on Windows, where it is also how DLLs are found.
_CONDA_WINDOWS = ("", "Library/mingw-w64/bin", "Library/usr/bin", "Library/bin", "Scripts", "bin")
_TOOLKIT_LIBRARIES = ("libcudart", "libcublas", "libcudnn", "libnccl", "libnvJitLink", "libc.so")


def activated(
    inherited: Mapping[str, str], root: Path, python: Path, kind: str, *, scrub: bool
) -> dict[str, str]:
    untouched = {**inherited, "PYTHONDONTWRITEBYTECODE": "1"}
    variables = _scrubbed(inherited, python) if scrub else untouched
    variables.pop("__PYVENV_LAUNCHER__", None)  # on macOS it would name torchproof's own Python
    folders = [python.parent]
    if python.suffix.lower() == ".exe" and kind != "venv":
        parts = _CONDA_WINDOWS if kind == "conda" else ("", "Scripts")
        folders = [root / part for part in parts]
    inherited_path = variables.get("PATH") or os.defpath
    variables["PATH"] = os.pathsep.join([*map(str, folders), inherited_path])
    if kind == "venv":
        variables["VIRTUAL_ENV"] = str(root)
    else:
        variables.pop("VIRTUAL_ENV", None)
    if kind == "conda":
        variables["CONDA_PREFIX"] = str(root)
    return variables


def _scrubbed(inherited: Mapping[str, str], python: Path) -> dict[str, str]:
    variables = {
        name: value
        for name, value in inherited.items()
        if name not in (*_SCRUBBED, "CONDA_PREFIX") and not name.startswith("DYLD_")
    }
    variables["PYTHONNOUSERSITE"] = "1"
    searched = inherited.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    driver = [folder for folder in searched if folder and _holds_only_the_driver(Path(folder))]
    kept = [*own_library_folders(python, inherited), *driver]
    if kept:
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(kept)
    return variables


def _holds_only_the_driver(folder: Path) -> bool:
    # Some container runtimes supply the driver through this variable alone.
    try:
        names = [entry.name for entry in folder.iterdir()]
    except OSError:
        return False
    return "libcuda.so.1" in names and not any(n.startswith(_TOOLKIT_LIBRARIES) for n in names)
