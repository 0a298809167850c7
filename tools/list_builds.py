"""Rebuilds what torchproof knows offline of the PyTorch index's builds, or of PyPI's.

    python tools/list_builds.py                       # from the index itself
    python tools/list_builds.py --index PAGES/whl --date DAY --source TEXT    # from saved pages
    python tools/list_builds.py --pypi

The index's pages give no GPU architectures. Those, and the releases after the pages, come from a
summary (`--summary`), or else stay as they are.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from torchproof._catalog.catalog import MALFORMED, Catalog, Offer
from torchproof._errors import InputError, TorchproofError
from torchproof._index.index import Index, pypi_index, pytorch_index
from torchproof._knowledge.companions import paired_packages
from torchproof._knowledge.hardware import arch_name
from torchproof._knowledge.listing import (
    EVERY_VARIANT,
    LISTING,
    UNTAGGED,
    Builds,
    Listing,
    listing,
    python_ranges,
)
from torchproof._knowledge.pypi_builds import PYPI_BUILDS, PypiBuild, required_parts
from torchproof._model.config import PYTORCH_INDEX, Mirrors
from torchproof._model.platform import CONDA_SUBDIRS, PLATFORM_NAMES, Platform
from torchproof._model.spelling import OLDEST_PYTHON
from torchproof._model.variant import CPU, variant_in_tag
from torchproof._model.wheels import DistFile, Target, file_version, wheel_pythons
from torchproof._system.files import read_text, write_atomic

KNOWLEDGE = Path(__file__).parents[1] / "src/torchproof/_knowledge"
OLDEST_TORCH = Version("1.0")
# A summary's other kinds of evidence are guesses from release notes and stray addresses.
LISTED = ("index_page", "tracker")


class _Variant(msgspec.Struct):
    platforms: dict[str, list[str] | None]
    pythons_any_platform: list[str] = []
    no_local_tag_on: list[str] = []
    linux_x86_64_archs: list[str] | None = None  # "8.6", "12.0+PTX"


class _Release(msgspec.Struct):
    evidence: str
    variants: dict[str, _Variant]


class _Summary(msgspec.Struct):
    releases: dict[str, _Release]


def builds_on_page(index: Index, package: str) -> Builds:
    files = index.files(package)
    if not files:
        raise InputError(f"it has no page for {package}", remedy="The address ends in /whl.")
    pythons: dict[tuple[Version, str, str], set[str]] = defaultdict(set)
    untagged = set()
    for target in _targets(files):
        for file in target.wheels(files):
            version, variant = file_version(file), _variant_of(file, package)
            if version and variant and _is_release(version, package):
                key = Version(version.public), variant, str(target.platform)
                pythons[key].add(target.python)
                untagged |= set() if version.local else {key}
    builds: Builds = defaultdict(dict)
    for key in sorted(pythons):
        builds[f"{key[0]}+{key[1]}"][key[2]] = _entry(pythons[key], key in untagged)
    return dict(builds)


def _targets(files: Sequence[DistFile]) -> Iterator[Target]:
    pythons = {python for file in files for python in wheel_pythons(file)}
    for platform in CONDA_SUBDIRS:
        for python in sorted(pythons, key=Version):
            if Version(python) >= OLDEST_PYTHON:
                yield Target(python, platform)


def _variant_of(file: DistFile, package: str) -> str | None:
    """The folder's, since old wheels have no tag. None for special builds: cpu-cxx11-abi."""
    folder, version = file.url.rsplit("/", 2)[-2], file_version(file)
    if version and version.local not in (None, folder):
        return None
    if variant_in_tag(f"+{folder}") and folder.replace(".", "").isalnum():
        return folder
    # torch's own wheels in the index's top folder are those for Arm, which have no CUDA.
    return None if folder != "whl" else str(CPU) if package == "torch" else EVERY_VARIANT


def _is_release(version: Version, package: str = "torch") -> bool:
    return version.public == version.base_version and (
        package != "torch" or version >= OLDEST_TORCH
    )


def _entry(pythons: set[str], untagged: bool) -> str:
    return python_ranges(pythons) + f" {UNTAGGED}" * untagged


def read_summary(path: Path) -> tuple[Builds, dict[str, str]]:
    """Its builds and their architectures."""
    builds: Builds = {}
    archs = {}
    for torch, release in msgspec.json.decode(read_text(path), type=_Summary).releases.items():
        if release.evidence not in LISTED or not _is_release(Version(torch)):
            continue
        for name, variant in release.variants.items():
            builds[f"{torch}+{name}"] = {
                platform: _entry(
                    {p for p in pythons or variant.pythons_any_platform if p[-1].isdigit()},
                    platform in variant.no_local_tag_on,
                )
                for platform, pythons in variant.platforms.items()
                if platform in PLATFORM_NAMES
            }
            if compiled := variant.linux_x86_64_archs:
                cubins = [arch_name(each.removesuffix("+PTX")) for each in compiled]
                ptx = [c for c, each in zip(cubins, compiled, strict=True) if "+PTX" in each]
                ptx = [cubin.replace("sm", "compute") for cubin in ptx]
                archs[f"{torch}+{name}"] = " ".join(cubins + ptx)
    return builds, archs


def rebuilt(args: argparse.Namespace) -> Listing:
    address = args.index if "://" in args.index else Path(args.index).absolute().as_uri()
    index = pytorch_index(Mirrors(pytorch=address), refresh=True)
    packages = {name: builds_on_page(index, name) for name in ("torch", *paired_packages())}
    if args.summary:
        (summarised, archs), about = read_summary(Path(args.summary[0])), args.summary[1:]
    else:
        old = listing()
        summarised, archs, about = old.summarised, old.archs, [old.summary_date, old.summary_source]
    newest = max(_release(key) for key in packages["torch"])
    later = {key: platforms for key, platforms in summarised.items() if _release(key) > newest}
    return Listing(str(args.date), args.source, packages, about[0], about[1], later, archs)


def _release(key: str) -> Version:
    return Version(key.partition("+")[0])


def builds_on_pypi() -> dict[str, dict[str, PypiBuild]]:
    catalog, index = Catalog(Mirrors()), pypi_index(Mirrors())
    offers: dict[Platform, dict[str, list[Offer]]] = defaultdict(lambda: defaultdict(list))
    for target in _targets(index.files("torch")):
        for offer in catalog.offers("pypi", target.platform, target.python, "all"):
            if _is_release(Version(offer.torch)):
                offers[target.platform][offer.torch].append(offer)
    builds: dict[str, dict[str, PypiBuild]] = defaultdict(dict)
    for platform, releases in offers.items():
        for torch in sorted(releases, key=Version):
            first = releases[torch][0]
            if (variant := catalog.variant("pypi", first)) != MALFORMED:
                metadata = index.metadata(first.file) if variant != str(CPU) else ""
                builds[str(platform)][torch] = PypiBuild(
                    variant,
                    python_ranges(offer.python for offer in releases[torch]),
                    required_parts(metadata, Target(first.python, platform)),
                )
    return builds


def as_lines(value: Any) -> str:
    """JSON with one build a line, so that a new listing gives a readable diff."""
    is_table = isinstance(value, Mapping) and (
        any(isinstance(inner, Mapping) for inner in value.values())
        or all(key[0].isdigit() for key in value)
    )
    if not is_table:
        return json.dumps(value)
    rows = (f"{json.dumps(key)}: {as_lines(inner)}" for key, inner in value.items())
    return "{\n" + ",\n".join(rows) + "\n}"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--index", default=PYTORCH_INDEX, help="its address, or a saved whl folder")
    parser.add_argument("--date", type=date.fromisoformat, help="the day that pages were saved")
    parser.add_argument("--source", default="the index's own pages", help="where they came from")
    parser.add_argument("--summary", nargs=3, metavar=("FILE", "DATE", "SOURCE"))
    parser.add_argument("--pypi", action="store_true", help="read PyPI's wheels instead")
    parser.add_argument("--output", type=Path, help="default: the file that is shipped")
    args = parser.parse_args(arguments)
    if not args.date and "://" not in args.index:
        parser.error("saved pages need the --date on which they were saved")
    args.date = args.date or date.today()
    facts = builds_on_pypi() if args.pypi else rebuilt(args)
    output = args.output or KNOWLEDGE / (PYPI_BUILDS if args.pypi else LISTING).name
    write_atomic(output, as_lines(msgspec.to_builtins(facts)) + "\n")
    print(f"Wrote {output}")


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except TorchproofError as error:
        sys.exit(f"error: {error}")
