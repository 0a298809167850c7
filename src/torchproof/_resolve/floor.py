"""Decides the oldest glibc or macOS that a lock runs on."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._knowledge.companions import paired_packages
from torchproof._model.lock import Note
from torchproof._model.wheels import BASELINES, NEWEST_SYSTEMS, Target, file_version, system_floor
from torchproof._resolve.demands import BY_ADDRESS, Demand
from torchproof._resolve.finder import Finder, Release
from torchproof._resolve.problem import ConflictError, LockJob

# The most that a package goes back, to keep to the baseline or to spare a compiler.
LONGEST_STEP_BACK = timedelta(days=365)


class Floor:
    """The baseline, raised as far as the wheels need; or else the config's, which never moves."""

    def __init__(self, job: LockJob, torch: Release | None, finder: Finder) -> None:
        self._job, self._finder = job, finder
        self.lowest = job.glibc or BASELINES[job.cell.os]
        if torch and self.needed_by(torch) != self.lowest and job.glibc:
            raise ConflictError(
                f"torch {torch.version} needs glibc {self.needed_by(torch)}, and {self.setting}",
                packages=("torch",),
            )
        self.lowest = self.needed_by(torch) if torch else self.lowest
        self.highest = job.glibc or NEWEST_SYSTEMS[job.cell.os]
        self.allowed = self.highest  # to the resolver
        self.needed = self.lowest  # by its latest answer

    @property
    def setting(self) -> str:
        return f"`glibc` is set to {self._job.glibc}"

    @property
    def stored(self) -> str:
        """The lock's field, which is empty for the baseline."""
        is_raised = self._job.cell.os == "linux" and self.needed != BASELINES["linux"]
        return self.needed if is_raised or self._job.glibc else ""

    def needed_by(self, *releases: Release) -> str:
        if not self.lowest:  # Windows
            return ""
        floors = (min((system_floor(f) or "0" for f in r.files), key=Version) for r in releases)
        return max([self.lowest, *floors], key=Version)

    def raisers(self, releases: Mapping[str, Release]) -> list[str]:
        return [name for name, each in releases.items() if self.needed_by(each) != self.lowest]

    def is_small_step(self, current: Mapping[str, Release], older: Mapping[str, Release]) -> bool:
        """Whether the baseline's answer is as good: wheels, of about the same time."""
        kept = self._job.previous.packages if self._job.previous else {}
        for name, release in older.items():
            other = current.get(name)
            if not release.best.is_wheel and (not other or other.best.is_wheel):
                return False
            if other and release.version < other.version:
                if kept.get(name) == str(other.version) or not (other.day and release.day):
                    return False
                if other.day - release.day > LONGEST_STEP_BACK:
                    return False
        return True

    def notes(self, releases: Mapping[str, Release], demands: Sequence[Demand]) -> Iterator[Note]:
        cell = self._job.cell
        if self._job.glibc:
            yield from self._held(releases, demands)
        elif self.needed != BASELINES[cell.os]:
            system = "glibc" if cell.os == "linux" else "macOS"
            names = [
                n for n in self.raisers(releases) if self.needed_by(releases[n]) == self.needed
            ]
            why = f", for {', '.join(names)}" if names else ""
            way = "; `glibc` or --glibc keeps to an older one" * (cell.os == "linux")
            yield Note(f"needs {system} {self.needed} or newer{why}{way}")

    def _held(self, releases: Mapping[str, Release], demands: Sequence[Demand]) -> Iterator[Note]:
        cell = self._job.cell
        for name, release in releases.items():
            if release.by_address or name in paired_packages():  # something else holds these
                continue
            files = self._finder.available(name)
            here, anywhere = (
                {file_version(f) for f in Target(cell.python, cell.platform, system).wheels(files)}
                for system in (self.lowest, "")
            )
            asked = (
                d.specifier for d in demands if d.package == name and d.specifier != BY_ADDRESS
            )
            allowed = SpecifierSet(",".join(asked)).filter(filter(None, anywhere))
            later = [version for version in allowed if version >= release.version]
            if later and max(later) not in here:
                lack = f"the wheel of {max(later)} needs a later glibc, and {self.setting}"
                yield Note(f"{name} is at {release.version}: {lack}", name)
