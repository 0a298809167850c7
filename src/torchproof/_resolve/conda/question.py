"""A question for a conda solver, the machine that it is for, and quick trials of it.

Trials run in this process, with py-rattler. They find what can be asked together and why the
rest can't; the lock itself always comes from conda-lock.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rattler import (
    BuildString,
    Channel,
    GenericVirtualPackage,
    MatchSpec,
    PackageName,
    PackageRecord,
    RepoDataRecord,
    SparseRepoData,
    Version,
    solve_with_sparse_repodata,
)
from rattler.exceptions import SolverError

from torchproof._index import conda
from torchproof._model.platform import Os, Platform
from torchproof._model.variant import variant_named
from torchproof._model.wheels import BASELINES
from torchproof._resolve.conda.view import View

# Oldest first: a later one is assumed only where nothing resolves on an earlier one.
_RELEASES: dict[Os, tuple[str, tuple[str, ...]]] = {
    "linux": ("__glibc", (BASELINES["linux"], "2.34", "2.39")),
    "macos": ("__osx", (BASELINES["macos"], "15.0")),
    "windows": ("__win", ("10.0",)),
}
_ALWAYS: dict[Os, dict[str, str]] = {
    "linux": {"__unix": "0", "__linux": "5.10"},
    "macos": {"__unix": "0"},
    "windows": {},
}
_LABELS = {"__glibc": "glibc", "__osx": "macOS", "__win": "Windows"}

Records = dict[str, RepoDataRecord]  # by name


@dataclass(frozen=True)
class System:
    packages: dict[str, str]  # the version, and after a space any build string
    release: str  # "glibc 2.28"

    def virtual_packages(self) -> list[GenericVirtualPackage]:
        found = []
        for name, value in self.packages.items():
            version, _, build = value.partition(" ")
            found.append(
                GenericVirtualPackage(
                    PackageName(name), Version(version), BuildString(build or "0")
                )
            )
        return found


def systems(platform: Platform, variant: str, glibc: str = "") -> list[System]:
    """The systems to solve for. Never this host's, so a lock is the same wherever it is made."""
    common = {**_ALWAYS[platform.os], "__archspec": f"1 {platform.arch}"}
    if cuda := variant_named(variant).cuda:
        common["__cuda"] = cuda
    name, releases = _RELEASES[platform.os]
    only = [glibc] if glibc else []
    return [System({**common, name: v}, f"{_LABELS[name]} {v}") for v in only or releases]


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
        """As many asks as can be added, the earlier ones first. Halving keeps the trials few."""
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


def installed(records: Records, question: Question) -> dict[str, PackageRecord]:
    """The records by name, with the virtual packages, which dependencies name like any other."""
    found: dict[str, PackageRecord] = dict(records)
    for virtual in question.system.virtual_packages():
        found[virtual.name.normalized] = PackageRecord(
            virtual.name, str(virtual.version), virtual.build_string, 0, question.view.subdir
        )
    return found
