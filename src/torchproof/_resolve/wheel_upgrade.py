"""A cell's wheels as a solution in which single packages can be moved."""

from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._model.lock import Lock
from torchproof._model.wheels import DistFile, existed_on, file_version
from torchproof._resolve.demands import BY_ADDRESS, Demand, of_package
from torchproof._resolve.finder import needs_compiler, suitable
from torchproof._resolve.problem import ConflictError, LockJob
from torchproof._resolve.upgrade import Bounds, Offer, conflicting, holds, upgraded
from torchproof._resolve.verify import applicable, requires_of
from torchproof._resolve.wheel_lock import WheelLocking


def lock_wheels(
    job: LockJob, locking: Callable[[LockJob], WheelLocking]
) -> tuple[Lock, Sequence[Demand]]:
    """The job's lock, with the packages that it names upgraded, and who asks for each pin."""
    solved = upgraded(SolvedWheels(job, locking), job.upgrade)
    return replace(solved.lock, holds=tuple(holds(solved, job.upgrade, job))), solved.demands


class SolvedWheels:
    def __init__(self, job: LockJob, locking: Callable[[LockJob], WheelLocking]) -> None:
        self._job, self._start, self._locking = job, locking, locking(job)
        self.lock = self._locking.lock()
        self.demands = self._locking.demands
        self.versions: Mapping[str, str] = self.lock.packages

    def offers(self, package: str) -> list[Offer]:
        locked = Version(self.versions[package]) if package in self.versions else None
        offers = []
        releases = self._releases(package)
        for version in sorted({*releases, *filter(None, [locked])}):
            if version == locked:
                offers.append(Offer(self.versions[package], True, True))
            elif not version.is_prerelease or (locked and locked.is_prerelease):
                files = suitable(releases[version], version, self._locking.target, None)
                in_time = any(existed_on(file, self._job.as_of) for file in files)
                offers.append(Offer(str(version), bool(files), in_time))
        return offers

    def _releases(self, package: str) -> dict[Version, list[DistFile]]:
        releases: dict[Version, list[DistFile]] = {}
        for file in self._locking.files(package):
            if (version := file_version(file)) and not file.yanked:
                releases.setdefault(version, []).append(file)
        return releases

    def admits(self, demand: Demand, version: str) -> bool:
        if demand.specifier == BY_ADDRESS:
            return version == self.versions.get(demand.package)
        return SpecifierSet(demand.specifier).contains(version, prereleases=True)

    def needs(self, package: str, version: str) -> list[Demand]:
        target, wanted = self._locking.target, Version(version)
        best = suitable(self._releases(package)[wanted], wanted, target, None)[0]
        index = self._locking.releases[package].index
        declared = requires_of(index.metadata(best)) if best.is_wheel else []
        return [of_package(package, version, r) for r in applicable(declared, target)]

    def within(self, bounds: Bounds, moving: str) -> "SolvedWheels | str":
        limits = [f"{name}>={Version(v).public}" for name, v in bounds.at_least.items()]
        limits += [f"{name}=={v}" for name, v in bounds.exactly.items()]
        # uv would rather take a pre-release than move another pin.
        offered = {Version(offer.version) for offer in self.offers(moving)}
        limits += [f"{moving}!={v}" for v in sorted(self._releases(moving).keys() - offered)]
        previous = replace(
            self.lock,
            pins=tuple(pin for pin in self.lock.pins if pin.name != moving),
            sources=tuple(source for source in self.lock.sources if source.name != moving),
        )
        try:
            job = replace(self._job, previous=previous, bounds=tuple(limits))
            found = SolvedWheels(job, self._start)
        except ConflictError as conflict:
            return conflicting(conflict.packages, moving)
        return self._loss(found._locking, moving) or found

    def _loss(self, new: WheelLocking, moving: str) -> str:
        """What a bound cost that a lock made anew would not have paid."""
        old = self._locking
        if new.target.system != old.target.system:
            system = "glibc" if self._job.cell.os == "linux" else "macOS"
            return f"needs {system} {new.target.system}, and this lock {old.target.system}"
        for name, release in new.releases.items():
            before = old.releases.get(name)
            was_built = before and not before.best.is_wheel
            if not release.best.is_wheel and not was_built and needs_compiler(release):
                which = "has" if name == moving else f"needs {name} {release.version}, which has"
                return f"{which} no wheel for this cell, and its source needs a compiler"
            if before and before.by_address and not release.by_address:
                return f"would take {name} from another index"
        return ""
