"""Runs conda-lock from an environment of its own, with the user's solver or micromamba."""

import json
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from ruamel.yaml import YAML

from torchproof._errors import ToolError
from torchproof._index import conda
from torchproof._index.conda import CONDA_FORGE, pin_of
from torchproof._model.config import Mirrors
from torchproof._model.lock import CondaPin
from torchproof._model.platform import CONDA_SUBDIRS, host_platform
from torchproof._resolve.conda.asks import parse_spec
from torchproof._resolve.conda.question import Ask, Question, System, systems
from torchproof._resolve.conda.view import View, fetch_view
from torchproof._store import packages, slots
from torchproof._store.install_conda import install_conda_pins
from torchproof._store.install_wheels import tool_python
from torchproof._system import process
from torchproof._system.redact import hide_secrets

CONDA_LOCK = "conda-lock>=4,<5"
TIMEOUT_SECONDS = 1800
_DROPPED = ("CONDA", "MAMBA", "PYTHONPATH", "PYTHONHOME")

log = logging.getLogger(__name__)


def run_conda_lock(
    view: View, wanted: Sequence[str], system: System, mirrors: Mirrors
) -> list[CondaPin]:
    # `wanted` are bare names: the view holds only the versions that are allowed.
    python, solver = tool_python([CONDA_LOCK], mirrors), solver_executable(mirrors)
    with tempfile.TemporaryDirectory(prefix="torchproof-") as temporary:
        folder = Path(temporary)
        _write_inputs(folder, view, wanted, system)
        done = process.run(
            [
                *(python, "-m", "conda_lock", "lock", "--conda", solver, "--log-level", "ERROR"),
                *("--file", "environment.yml", "--lockfile", "conda-lock.yml"),
                *("--virtual-package-spec", "virtual-packages.yml"),
                # Without a local map of names, it would download one from GitHub.
                *("--pypi_to_conda_lookup_file", folder / "names.json"),
            ],
            env=_environment(folder, solver),
            cwd=folder,
            timeout=TIMEOUT_SECONDS,
            merge_stderr=True,
        )
        if not done.ok:
            raise ToolError(
                f"conda-lock {'timed out' if done.timed_out else 'failed'}, with {solver}, on "
                f"requirements that have a solution:\n{hide_secrets(_cause(done.stdout))}",
                remedy="Update that program, or take it off PATH so that torchproof uses its own.",
            )
        packages = YAML(typ="safe").load(folder / "conda-lock.yml")["package"]
    return [_pin(package["url"], package["hash"].get("sha256", "")) for package in packages]


def _cause(output: str) -> str:
    """The solver's message, which conda-lock buries in JSON, or else the last line."""
    if found := re.search(r'"message": (".*")', output):
        return str(json.loads(found[1]))[:1000]
    return output.strip().rpartition("\n")[2][:1000]


def _pin(url: str, sha256: str) -> CondaPin:
    _, subdir, filename = unquote(url).rsplit("/", 2)
    return CondaPin(CONDA_FORGE, subdir, filename, sha256)


def _write_inputs(folder: Path, view: View, wanted: Sequence[str], system: System) -> None:
    channel = folder / "channel"
    for subdir, content in view.repodata.items():
        (channel / subdir).mkdir(parents=True)
        (channel / subdir / "repodata.json").write_bytes(content)
    if "pytorch" in wanted:  # it brings Python, and naming that makes micromamba insist on pip
        wanted = [name for name in wanted if name != "python"]
    documents = {  # JSON is YAML too
        "environment.yml": {
            "channels": [channel.as_uri()],
            "platforms": [view.subdir],
            "dependencies": wanted,
        },
        "virtual-packages.yml": {"subdirs": {view.subdir: {"packages": system.packages}}},
        "names.json": {},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document), encoding="utf-8")


def _environment(folder: Path, solver: Path) -> dict[str, str]:
    """conda-lock's variables, less the user's pinned or default packages, which would slip in."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)}
    env |= {"MAMBA_ROOT_PREFIX": str(folder / "root"), "MAMBA_NO_RC": "true"}
    env |= {"CONDA_NOTIFY_OUTDATED_CONDA": "false"}
    if "mamba" not in solver.name:
        env["CONDA_FLAGS"] = "--no-default-packages --no-pin"
    return env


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
