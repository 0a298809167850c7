"""How `plan` and `report` grow, on generated tables of one and ten times the full one."""

import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from bench.rig import Rig, Row
from torchproof._records.locks import format_lock, lock_filename, read_all_locks
from torchproof._records.runs import read_runs, write_run

REPOSITORY = Path(__file__).parents[1]
_PYTHONS = ("3.9", "3.10", "3.11", "3.12")
_TAGS = ("manylinux2014_x86_64", "manylinux2014_aarch64", "win_amd64", "macosx_11_0_arm64")
_MINORS = 32

# Runs a command, then prints the process's peak memory in kilobytes.
MEASURED = """
import resource, sys
from torchproof._cli.main import main
code = main(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
sys.exit(code)
"""


def scaling(scratch: Path) -> Iterator[Row]:
    yield _growth(scratch, "plan", _write_index)
    yield _growth(scratch, "report", _copy_table)


def _growth(scratch: Path, command: str, prepare: Callable[[Path, int], None]) -> Row:
    figures = []
    for times in (10, 1):
        with Rig(scratch / command, []) as rig:
            prepare(rig.folder, times)
            done = rig.timed([sys.executable, "-c", MEASURED, command])
            figures.append((done.seconds, int(done.stdout.split()[-1]) / 1000))
    (time, memory), (base_time, base_memory) = figures
    return Row(
        f"{command} at 10x the cells",
        f"{time:.1f} s, {memory:.0f} MB",
        f"at 1x: {base_time:.1f} s, {base_memory:.0f} MB",
        f"{time / base_time:.1f}x the time, {memory / base_memory:.1f}x the memory",
    )


def _write_index(folder: Path, times: int) -> None:
    page = folder / "index" / "torch"
    page.mkdir(parents=True)
    names = [
        f"torch-2.{minor}.0-cp{short}-cp{short}-{tag}.whl"
        for minor in range(_MINORS * times)
        for short in (python.replace(".", "") for python in _PYTHONS)
        for tag in _TAGS
    ]
    for name in names:
        with zipfile.ZipFile(page / name, "w") as archive:
            archive.writestr("torch/version.py", "cuda = None")
            archive.writestr("torch.dist-info/METADATA", "")
    (page / "index.html").write_text("".join(f'<a href="{name}">{name}</a>' for name in names))
    (folder / "torchproof.toml").write_text(
        f'[matrix]\npython = {list(_PYTHONS)}\ntorch = ">=2"\n'
        'os = ["linux", "linux-aarch64", "windows", "macos"]\n[indexes]\npypi = "index"'
    )


def _copy_table(folder: Path, times: int) -> None:
    locks = [lock for lock in read_all_locks(REPOSITORY / "envs") if not lock.conda_pins]
    runs = read_runs(REPOSITORY / "reports")
    (folder / "envs").mkdir()
    for name in map(str, range(times)):
        for lock in locks:
            copy = replace(lock, cell=replace(lock.cell, name=name))
            (folder / "envs" / lock_filename(copy.cell)).write_text(format_lock(copy))
        for run in runs:
            cells = [(result, replace(result.cell, name=name)) for result in run.cells]
            renamed = tuple(replace(result, id=cell.id, cell=cell) for result, cell in cells)
            write_run(folder / "reports", replace(run, id=run.id + name, cells=renamed))
    facts = "reports/inspected.json"
    (folder / facts).write_bytes((REPOSITORY / facts).read_bytes())
    (folder / "torchproof.toml").write_text('[matrix]\ntorch = "latest"')
