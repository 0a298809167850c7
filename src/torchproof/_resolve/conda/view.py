"""The part of a channel that a solver may use.

conda-lock has no option for a date, a constraint or a preferred version. It is given a local
channel that lists only what is allowed, and so needs none.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache, cached_property

import msgspec
from rattler import Channel, MatchSpec, RepoDataRecord, Subdir
from rattler.exceptions import GatewayError

from torchproof._index import conda
from torchproof._index.conda import pin_of

_ADDRESS_KEYS = ("url", "channel", "fn")


class View:
    def __init__(self, subdir: str, records: Iterable[RepoDataRecord]) -> None:
        self.subdir = subdir
        self._by_name: defaultdict[str, list[RepoDataRecord]] = defaultdict(list)
        for record in records:
            self._by_name[record.name.normalized].append(record)

    def named(self, name: str) -> list[RepoDataRecord]:
        return self._by_name.get(name, [])

    def matching(self, spec: MatchSpec) -> list[RepoDataRecord]:
        return [record for record in self.named(spec.name.normalized) if spec.matches(record)]

    def where(self, names: Iterable[str], keep: Callable[[RepoDataRecord], bool]) -> "View":
        """The view without those records of these names that fail `keep`."""
        examined = set(names)
        return View(
            self.subdir,
            (
                record
                for name, records in self._by_name.items()
                for record in records
                if name not in examined or keep(record)
            ),
        )

    def narrowed(self, specs: Iterable[MatchSpec]) -> "View":
        rules = defaultdict(list)
        for spec in specs:
            rules[spec.name.normalized].append(spec)
        return self.where(
            rules, lambda record: all(s.matches(record) for s in rules[record.name.normalized])
        )

    def for_python(self, python: str) -> "View":
        """The view without other Pythons' builds, which are most of a channel and slow solvers."""
        pythons = self.matching(MatchSpec(f"python {python}.*"))

        @cache
        def allows(wanted: str) -> bool:
            if abi := re.match(r"python_abi (\d+\.\d+)", wanted):
                return abi[1] == python
            return not wanted.startswith("python ") or any(map(MatchSpec(wanted).matches, pythons))

        return self.where(self._by_name, lambda record: all(map(allows, record.depends)))

    @cached_property
    def repodata(self) -> dict[str, bytes]:
        """The content of `repodata.json`, for each subdir."""
        listings: dict[str, dict[str, dict[str, object]]] = {
            subdir: {"info": {"subdir": subdir}, "packages": {}, "packages.conda": {}}
            for subdir in (self.subdir, "noarch")
        }
        for records in self._by_name.values():
            for record in records:
                pin, entry = pin_of(record), msgspec.json.decode(record.to_json(), type=dict)
                for key in _ADDRESS_KEYS:
                    entry.pop(key, None)
                section = "packages.conda" if pin.filename.endswith(".conda") else "packages"
                listings[pin.subdir][section][pin.filename] = entry | {"subdir": pin.subdir}
        return {subdir: msgspec.json.encode(listing) for subdir, listing in listings.items()}


def fetch_view(url: str, subdir: str, names: Iterable[str], as_of: date | None) -> View:
    """These packages and all that they may depend on."""
    channels, wanted = [Channel(url)], sorted(set(names))
    subdirs = [Subdir(subdir), Subdir("noarch")]
    try:
        found = conda.wait(lambda: conda.gateway(url).query(channels, subdirs, wanted), url)
    except GatewayError as error:
        raise conda.unreachable(url, error) from None
    records = (record for records in found for record in records)
    # A file with no hash can't be locked.
    return View(subdir, (r for r in records if r.sha256 and _existed(r, as_of)))


def _existed(record: RepoDataRecord, day: date | None) -> bool:
    # Records with no time are from before conda-build wrote one.
    return day is None or record.timestamp is None or record.timestamp.date() <= day
