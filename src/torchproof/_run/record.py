"""Writes each result to disk as it arrives, in one run for each host."""

from pathlib import Path

from msgspec.structs import replace

from torchproof._model.host import Host
from torchproof._model.result import CellResult, Run
from torchproof._records.runs import new_run, write_run


class Recorder:
    def __init__(self, reports: Path, origin: str) -> None:
        self._reports, self._origin = reports, origin
        self.runs: dict[str, Run] = {}
        self.paths: dict[Path, None] = {}
        self.results: dict[str, tuple[Host, CellResult]] = {}

    @property
    def main_run(self) -> Run | None:
        """That of the host which gave the most verdicts."""

        def verdicts(run: Run) -> int:
            return sum(cell.verdict != "untested" for cell in run.cells)

        return max(self.runs.values(), key=verdicts, default=None)

    def record(self, host: Host, result: CellResult) -> None:
        """A later result for a cell replaces its earlier one in the same run."""
        run = self.runs.get(host.id) or new_run(host, self._origin)
        cells = {cell.id: cell for cell in run.cells} | {result.id: result}
        self.runs[host.id] = run = replace(run, cells=tuple(cells.values()))
        self.paths[write_run(self._reports, run)] = None
        self.results[result.id] = host, result
