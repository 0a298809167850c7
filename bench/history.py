"""What a year of nightly runs costs a one-cell `run`, and the page."""

import statistics
import sys
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from msgspec.structs import replace

from bench.rig import Rig, Row
from bench.scaling import MEASURED, REPOSITORY
from torchproof._model.spelling import format_size
from torchproof._records.locks import read_all_locks
from torchproof._records.runs import read_runs, write_run

_CELLS, _NIGHTS, _TIMINGS = 100, 365, 5


def history(scratch: Path) -> Iterator[Row]:
    """The cells are generated wheels, so that no real probe's time hides the history's."""
    with Rig(scratch / "history", []) as rig:
        _write_project(rig.folder)
        rig.torchproof("lock")
        new = _one_cell(rig, _TIMINGS)
        _write_nights(rig.folder)
        first, later = _one_cell(rig, 1), _one_cell(rig, _TIMINGS)
        for work, figures in (("", later), (", the first in a cache", first)):
            yield Row(
                f"one-cell `run` after {_NIGHTS} nights of {_CELLS} cells{work}",
                "{:.1f} s, {:.0f} MB".format(*figures),
                "a new project: {:.1f} s, {:.0f} MB".format(*new),
                f"{figures[0] / new[0]:.1f}x the time, {figures[1] / new[1]:.1f}x the memory",
            )
        seconds = rig.torchproof("report")
        page = (rig.folder / "reports/site/index.html").stat().st_size
        yield Row(
            "`report` on that history", f"{seconds:.1f} s", "", f"the page is {format_size(page)}"
        )


def _one_cell(rig: Rig, times: int) -> tuple[float, float]:
    command = [sys.executable, "-c", MEASURED, "run", "--only", "*torch2.0.0-*"]
    runs = [rig.timed(command) for _ in range(times)]
    memory = max(int(done.stdout.split()[-1]) for done in runs) / 1000
    return statistics.median(done.seconds for done in runs), memory


def _write_project(folder: Path) -> None:
    page = folder / "index" / "torch"
    page.mkdir(parents=True)
    for version in (f"2.{minor}.0" for minor in range(_CELLS)):
        info = f"torch-{version}.dist-info"
        with zipfile.ZipFile(page / f"torch-{version}-py3-none-any.whl", "w") as archive:
            archive.writestr("torch/__init__.py", "")
            archive.writestr("torch/version.py", "cuda = None")
            archive.writestr(
                f"{info}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}"
            )
            archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            archive.writestr(f"{info}/RECORD", "")
    links = (f'<a href="{wheel.name}">{wheel.name}</a>' for wheel in page.glob("*.whl"))
    (page / "index.html").write_text("".join(links))
    (folder / "check.py").write_text("import torch")
    (folder / "torchproof.toml").write_text(
        'limits = false\n[matrix]\ntorch = ">=2"\nprobes = ["check.py"]\n[indexes]\npypi = "index"'
    )


def _write_nights(folder: Path) -> None:
    """Writes real results of this repository's. Locks move weekly; each night has a new cache."""
    real = [
        r for run in read_runs(REPOSITORY / "reports") for r in run.cells if r.verdict == "pass"
    ]
    own, locks = read_runs(folder / "reports")[0], read_all_locks(folder / "envs")
    for night in range(1, _NIGHTS + 1):
        cells = tuple(
            replace(
                real[number % len(real)],
                id=lock.cell.id,
                cell=lock.cell,
                lock_digest=f"{night // 7:04}{lock.digest[4:]}" if night >= 7 else lock.digest,
            )
            for number, lock in enumerate(locks)
        )
        started = own.started - timedelta(days=night)
        name = f"{started:%Y%m%dT%H%M%SZ}-{night:08x}"
        write_run(
            folder / "reports", replace(own, id=name, started=started, cells=cells, origin=name)
        )
