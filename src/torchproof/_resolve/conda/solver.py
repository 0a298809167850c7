"""The program that conda-lock solves with: the user's, or else micromamba from conda-forge."""

import logging
import os
import shutil
import sys
from pathlib import Path

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._index.conda_records import pin_of
from torchproof._model.config import Mirrors
from torchproof._model.platform import CONDA_SUBDIRS, host_platform
from torchproof._resolve.conda.question import Ask, Question
from torchproof._resolve.conda.specs import parse_spec
from torchproof._resolve.conda.system import systems
from torchproof._resolve.conda.view import fetch_view
from torchproof._store import packages, slots
from torchproof._store.install_conda import install_conda_pins

log = logging.getLogger(__name__)


def solver_executable(mirrors: Mirrors) -> Path:
    # In a shell these are often functions, which leave the program's path in a variable.
    choices = ("micromamba", os.environ.get("MAMBA_EXE"), "mamba", os.environ.get("CONDA_EXE"))
    for choice in filter(None, (*choices, "conda")):
        if found := shutil.which(choice):
            return Path(found).absolute()
    slot = slots.Slot.named(slots.TOOLS, "micromamba", host_platform())
    root = slots.until_exit.enter_context(slot.use("micromamba", lambda at: _fetch(at, mirrors)))
    return root / ("Library/bin/micromamba.exe" if sys.platform == "win32" else "bin/micromamba")


def _fetch(root: Path, mirrors: Mirrors) -> None:
    log.info("conda-lock needs a solver; fetching micromamba from conda-forge")
    host, records = host_platform(), None
    if host in CONDA_SUBDIRS:
        view = fetch_view(conda.channel_url(mirrors), CONDA_SUBDIRS[host], ["micromamba"], None)
        wanted = Ask(parse_spec("micromamba >=1.5"), "micromamba")
        records = Question(view, systems(host, "cpu")[0], (wanted,)).trial()
    if not records:
        raise ToolError(
            f"conda-lock needs a solver, and the channel has no micromamba for {host}",
            remedy="Install micromamba, mamba or conda, and put it on PATH.",
        )
    with packages.installing():
        install_conda_pins(root, [pin_of(record) for record in records.values()], mirrors)
