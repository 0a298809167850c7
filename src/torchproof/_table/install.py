"""The commands that install a cell."""

import re

from torchproof._knowledge.limits import limits_for
from torchproof._model.lock import Lock
from torchproof._system.redact import without_credentials
from torchproof._system.shell import command_line

_CONDA_NUMBERS = re.compile(r"\d+(\.\d+)*")  # conda's versions need not be PEP 440's


def install_command(lock: Lock, pytorch_index: str) -> str:
    """Installs torch for someone who has no copy of the lock."""
    cell = lock.cell
    if cell.source == "conda-forge":
        channel = ["--override-channels", "--channel", "conda-forge"]
        words = ["conda", "create", "--name", f"torch-{cell.torch}", *channel]
        words += [f"python={cell.python}", _conda_build(lock), *_companions(lock)]
    else:
        words = ["pip", "install", *_wheel(lock, pytorch_index), *_companions(lock)]
    return command_line(words, cell.os)


def lock_command(lock: Lock, path: str) -> str:
    """The command that installs a lock; empty for a conda lock, which has to be exported first."""
    if lock.cell.source == "conda-forge":
        return ""
    # A pin may need a source, which pip would look for in vain.
    flags = ["--require-hashes", *["--no-deps"] * bool(lock.sources)]
    return command_line(["pip", "install", *flags, "-r", path])


def _wheel(lock: Lock, pytorch_index: str) -> list[str]:
    pin = next((pin for pin in lock.pins if pin.name == "torch"), None)
    if not pin or not pin.url:
        return [f"torch=={pin.version if pin else lock.cell.torch}"]
    if "+" not in pin.version:  # with no local tag, pip could take PyPI's wheel of that version
        return [f"torch @ {without_credentials(pin.url)}"]
    index = f"{without_credentials(pytorch_index)}/{lock.cell.variant}"
    return ["--extra-index-url", index, f"torch=={pin.version}"]


def _conda_build(lock: Lock) -> str:
    pin = next((pin for pin in lock.conda_pins if pin.name == "pytorch"), None)
    if not pin:
        return f"pytorch={lock.cell.torch}"
    build = pin.filename.rpartition("-")[2].partition(".")[0]
    return f"pytorch={pin.version}={build}"


def _companions(lock: Lock) -> list[str]:
    """NumPy where it is locked, and each limit that the lock keeps."""
    packages = lock.packages
    wanted = {"numpy": ""} if "numpy" in packages else {}
    for limit in limits_for(lock.cell, packages):
        version = _CONDA_NUMBERS.match(packages.get(limit.package, ""))
        if version and limit.admits(version[0]):
            wanted[limit.package] = limit.specifier or wanted.get(limit.package, "")
    return [name + specifier for name, specifier in wanted.items()]
