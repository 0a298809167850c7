"""conda's packages as a solution in which single ones can be moved. It takes only trials."""

import functools
from collections.abc import Callable, Mapping, Sequence

from rattler import RepoDataRecord

from torchproof._index import conda
from torchproof._model.config import Mirrors
from torchproof._resolve.conda.asks import parse_spec
from torchproof._resolve.conda.demands import of_record, of_records
from torchproof._resolve.conda.question import Ask, Question, Records
from torchproof._resolve.conda.view import View
from torchproof._resolve.demands import Demand
from torchproof._resolve.upgrade import Bounds, Offer, conflicting

Listing = Callable[[str], tuple[View, View]]  # a package's files of any date: all, and the cell's


def listing(mirrors: Mirrors, subdir: str, python: str) -> Listing:
    @functools.cache
    def files(package: str) -> tuple[View, View]:
        records = conda.query(conda.channel_url(mirrors), [subdir, "noarch"], [package, "python"])
        view = View(subdir, records)
        return view, view.for_python(python)

    return files


class SolvedRecords:
    """`outer` are the demands that no record makes: the user's, the cell's, limits, wheels."""

    def __init__(
        self, question: Question, records: Records, outer: Sequence[Demand], files: Listing
    ) -> None:
        self._question, self._outer, self._files = question, outer, files
        self.records = records
        self.demands = [*outer, *of_records(records)]
        self.versions: Mapping[str, str] = {name: str(r.version) for name, r in records.items()}

    def offers(self, package: str) -> list[Offer]:
        everything, own = self._files(package)
        usable = {record.version for record in own.named(package)}
        in_time = {record.version for record in self._question.view.named(package)}
        versions = {record.version: str(record.version) for record in everything.named(package)}
        if locked := self.records.get(package):
            versions[locked.version] = self.versions[package]
        return [Offer(versions[v], v in usable, v in in_time) for v in sorted(versions)]

    def admits(self, demand: Demand, version: str) -> bool:
        return any(map(parse_spec(demand.specifier).matches, self._builds(demand.package, version)))

    def needs(self, package: str, version: str) -> list[Demand]:
        # Builds of one version differ, so only a package that every one of them needs counts.
        builds = [of_record(record) for record in sorted(self._builds(package, version))]
        named = [{demand.package for demand in build} for build in builds]
        needs = [d for d in builds[-1] if all(d.package in names for names in named)]
        return [d for d in needs if not any(self._met(d.package, build) for build in builds)]

    def _met(self, package: str, demands: Sequence[Demand]) -> bool:
        specs = (parse_spec(demand.specifier) for demand in demands if demand.package == package)
        return package not in self.records or all(s.matches(self.records[package]) for s in specs)

    def _builds(self, package: str, version: str) -> list[RepoDataRecord]:
        return self._files(package)[1].matching(parse_spec(f"{package} =={version}"))

    def within(self, bounds: Bounds, moving: str) -> "SolvedRecords | str":
        texts = [f"{name} >={version}" for name, version in bounds.at_least.items()]
        texts += [f"{name} =={version}" for name, version in bounds.exactly.items()]
        texts += [demand.specifier for demand in self._outer if demand.kind == "package"]
        asks = (Ask(parse_spec(text), text, installs=False) for text in texts)
        kept = [record for name, record in self.records.items() if name != moving]
        found = self._question.adding(*asks).trial(kept)
        if found is None or moving not in found:
            return conflicting((), moving)
        return SolvedRecords(self._question, found, self._outer, self._files)
