"""A question for a conda solver, and quick trials of it.

Trials run in this process, with py-rattler. They find what can be asked together and why the
rest can't; the lock itself always comes from conda-lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rattler import Channel, MatchSpec, RepoDataRecord, SparseRepoData, solve_with_sparse_repodata
from rattler.exceptions import SolverError

from torchproof._index import conda
from torchproof._resolve.conda.system import System
from torchproof._resolve.conda.view import View

Records = dict[str, RepoDataRecord]  # by name


@dataclass(frozen=True)
class Ask:
    spec: MatchSpec
    text: str  # as it was written
    installs: bool = True  # a constraint holds only if something else needs the package
    reason: str = ""  # for what the user did not ask

    @property
    def name(self) -> str:
        return self.spec.name.normalized


@dataclass(frozen=True)
class Question:
    view: View
    system: System
    asks: tuple[Ask, ...]

    def asking(self, asks: Sequence[Ask]) -> "Question":
        return replace(self, asks=tuple(asks))

    def adding(self, *asks: Ask) -> "Question":
        return self.asking([*self.asks, *asks])

    def trial(self, preferred: Sequence[RepoDataRecord] = ()) -> Records | None:
        try:
            return self._solve(preferred)
        except SolverError:
            return None

    def complaint(self) -> str:
        """The solver's own account of why there is no answer."""
        try:
            self._solve(())
        except SolverError as error:
            return str(error)
        return ""

    def fitting(self, asks: Sequence[Ask]) -> list[Ask]:
        """As many as can be added, the earlier ones first. Halving keeps the trials few."""
        if not asks or self.adding(*asks).trial() is not None:
            return list(asks)
        if len(asks) == 1:
            return []
        first = self.fitting(asks[: len(asks) // 2])
        return first + self.adding(*first).fitting(asks[len(asks) // 2 :])

    def _solve(self, preferred: Sequence[RepoDataRecord]) -> Records:
        listings = [
            SparseRepoData.from_bytes(Channel(conda.CONDA_FORGE), subdir, content)
            for subdir, content in self.view.repodata.items()
        ]
        found = conda.wait(
            lambda: solve_with_sparse_repodata(
                [ask.spec for ask in self.asks if ask.installs],
                listings,
                locked_packages=preferred,
                virtual_packages=self.system.virtual_packages(),
                constraints=[ask.spec for ask in self.asks if not ask.installs],
            )
        )
        return {record.name.normalized: record for record in found}
