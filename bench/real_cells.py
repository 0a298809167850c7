"""The comparisons that download real torch builds."""

from collections.abc import Iterator
from pathlib import Path

from bench.rig import Rig, Row, faster
from torchproof._config.load import load_config
from torchproof._lock.plan import stored_plan
from torchproof._model.config import Mirrors
from torchproof._model.spelling import format_size
from torchproof._store.install_wheels import tool_python
from torchproof._store.pythons import find_interpreter
from torchproof._system import disk

_PLAN = stored_plan(load_config(Path(__file__).parents[1] / "matrix" / "default.toml"))
CELLS = [(cell.python, cell.torch) for cell in _PLAN.cells]
ONE_TORCH = [(python, "2.1.2") for python in ("3.8", "3.9", "3.10", "3.11")]
PIP_COMPILE_SECONDS = 120


def matrix(scratch: Path) -> Iterator[Row]:
    with Rig(scratch / "ours", CELLS) as rig:
        cold = rig.torchproof("run")
        unchanged = rig.torchproof("run", offline=True)
        forced = rig.torchproof("run", "--force", offline=True)
    with Rig(scratch / "uv", CELLS) as rig:
        uv_cold, uv_reused = rig.nox("uv"), rig.nox("uv", "-R")
    yield faster("cold matrix", cold, uv_cold, "nox + uv")
    yield faster("unchanged rerun", unchanged, uv_reused, "nox + uv, reused")
    yield faster("forced rerun", forced, uv_reused, "nox + uv, reused")
    with Rig(scratch / "pip", CELLS) as rig:
        yield faster("cold matrix", cold, rig.nox("pip"), "nox + pip")


def locking(scratch: Path) -> Iterator[Row]:
    python, torch = CELLS[-1]
    tools = tool_python(["pip-tools"], Mirrors(), interpreter=find_interpreter(python, Mirrors()))
    with Rig(scratch / "lock", CELLS[-1:]) as rig:
        ours = rig.torchproof("lock")
        (rig.folder / "wanted.in").write_text(f"torch=={torch}\nnumpy\n")
        compile_it = ["-m", "piptools", "compile", "--quiet", "--generate-hashes", "wanted.in"]
        temporary = {"TMPDIR": str(rig.folder)}  # it is killed with gigabytes in there
        done = rig.timed([tools, *compile_it], temporary, PIP_COMPILE_SECONDS)
    yield faster("locking a cell", ours, done.seconds, "pip-compile", stopped=done.timed_out)


def space(scratch: Path) -> Iterator[Row]:
    """Our whole cache against their environments alone, without pip's cache."""
    with Rig(scratch / "ours", ONE_TORCH, probes=False) as rig:
        rig.torchproof("run")
        ours = disk.usage([rig.folder / "cache"])
    with Rig(scratch / "pip", ONE_TORCH, probes=False) as rig:
        rig.nox("pip")
        theirs = disk.usage([rig.folder / ".nox"])
    their_size = f"nox + pip: {format_size(theirs)}"
    yield Row("disk, four Pythons", format_size(ours), their_size, f"{ours / theirs:.2f} of it")
