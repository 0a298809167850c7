"""Lists the torch builds that each source holds. No list of versions is kept in the code."""

import functools
import re
import threading
import time
from http import HTTPStatus

from msgspec import Struct
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from torchproof._errors import NetworkError, ToolError
from torchproof._index import conda, net, settings
from torchproof._index.conda import pin_of, public_url, python_of, variant_of
from torchproof._index.index import (
    PAGE_LIFETIME_SECONDS,
    DeadLinkError,
    Index,
    pypi_index,
    pytorch_index,
)
from torchproof._index.remote_zip import open_zip, read_entry
from torchproof._model.cell import Source
from torchproof._model.config import Mirrors
from torchproof._model.platform import CONDA_SUBDIRS, Platform
from torchproof._model.variant import (
    VARIANT,
    build_strings,
    names_probed_variant,
    variant_of_build,
)
from torchproof._model.wheels import DistFile, Target, file_version, release_times, wheel_pythons
from torchproof._system.memo import remembered

# In place of a variant, for a wheel that no installer accepts, such as 1.7.0 for Windows.
MALFORMED = "malformed"
# And for one that had to be read, and that the PyTorch index lists and does not serve.
DEAD = "dead"

_VARIANT_FOLDER = re.compile(rf"(?:{VARIANT})(?:[-_][\w-]+)?")  # as in cpu-cxx11-abi


class Offer(Struct, frozen=True):
    """One torch build that a source holds for some platform."""

    python: str
    torch: str  # with no local tag
    variant: str | None  # None until the wheel itself has been read
    file: DistFile


class Catalog:
    def __init__(self, mirrors: Mirrors, *, refresh: bool = False, dated: bool = False) -> None:
        # `dated` promises that each offer's upload time is that of its release.
        self._mirrors, self._refresh, self._dated = mirrors, refresh, dated
        self._files = functools.cache(self._find_files)
        self._offers: dict[tuple[object, ...], list[Offer]] = {}
        self._outages = net.Outages()
        self._turn = threading.Lock()

    def offers(self, source: Source, platform: Platform, python: str, cuda: str) -> list[Offer]:
        """The builds for one Python, the file that pip would take first. `cuda` is only a hint."""
        key = (source, platform, python, cuda if source == "pytorch" else "")
        with self._turn:
            if key not in self._offers:
                with self._outages.asking(source):
                    self._offers[key] = self._list(source, platform, python, cuda)
        return self._offers[key]

    def pythons(self, source: Source, platform: Platform, cuda: str) -> set[str]:
        """Every Python that some build names."""
        with self._outages.asking(source):
            if source == "conda-forge":
                return {offer.python for offer in self._conda(platform)}
            return {python for file in self._files(source, cuda) for python in wheel_pythons(file)}

    def variant(self, source: Source, offer: Offer) -> str:
        """The variant, read from the wheel itself where its name and folder don't tell."""
        if offer.variant:
            return offer.variant

        def read() -> str:
            index = self._index(source)
            with index.reading(offer.file) as address, open_zip(address) as (archive, _):
                names = archive.namelist()
                if not any(name.endswith(".dist-info/METADATA") for name in names):
                    return MALFORMED
                if "torch/version.py" not in names:
                    raise ToolError("it holds no torch/version.py", where=offer.file.filename)
                return str(variant_of_build(build_strings(read_entry(archive, "torch/version.py"))))

        try:
            return remembered("accelerators", offer.file.sha256 or offer.file.url, str, read)
        except DeadLinkError:
            if source != "pytorch":
                raise
            return DEAD

    def _list(self, source: Source, platform: Platform, python: str, cuda: str) -> list[Offer]:
        if source == "conda-forge":
            return [offer for offer in self._conda(platform) if offer.python == python]
        offers = []
        for file in Target(python, platform).wheels(self._files(source, cuda)):
            version = file_version(file)
            variant = variant_in_address(file) if source == "pytorch" else None
            if version:
                offers.append(Offer(python, version.public, variant, file))
        return offers

    def _find_files(self, source: Source, cuda: str) -> list[DistFile]:
        if source == "pytorch":
            files = pytorch_files(self._mirrors, cuda, refresh=self._refresh)
            return dated_like(files, self._files("pypi", "all")) if self._dated else files
        index = self._index(source)
        files, page = index.files("torch"), f"{index.urls[0]}/torch/"
        if not files:
            remedy = "Check its address, which usually ends in /simple."
            raise NetworkError("this index has no page for torch", where=page, remedy=remedy)
        if self._dated and not any(file.uploaded for file in files):
            remedy = "Locking as of a date needs an index that gives them."
            raise ToolError("this index gives no upload times", where=page, remedy=remedy)
        return files

    def _index(self, source: Source) -> Index:
        return (pytorch_index if source == "pytorch" else pypi_index)(
            self._mirrors, refresh=self._refresh
        )

    def _conda(self, platform: Platform) -> list[Offer]:

        key = ("conda-forge", platform)
        if key not in self._offers:
            self._offers[key] = conda_offers(platform, self._mirrors, refresh=self._refresh)
        return self._offers[key]


def pytorch_files(mirrors: Mirrors, cuda: str, *, refresh: bool) -> list[DistFile]:
    """The CPU and CUDA wheels of torch. A mirror may hold only the variants' own pages."""
    files = _page(mirrors, "", refresh)
    if cuda != "all":
        files = [*_page(mirrors, cuda, refresh), *files]
    if not files:
        # With no list of its folders, the CPU page still tells a live mirror from a wrong address.
        folders = _folders(mirrors) or ([] if cuda == "all" else ["cpu"])
        files = [file for folder in folders for file in _page(mirrors, folder, refresh)]
    if not files:
        raise NetworkError(
            "this index has no page for torch",
            where=f"{settings.pytorch_address(mirrors)}/",
            remedy="Check `pytorch` under [indexes]; it usually ends in /whl. "
            "If it doesn't list its folders, name the variants under `cuda`.",
        )
    # The index's upload times are those of its last migration, not of the releases.
    unique = {file.url: replace(file, uploaded="") for file in files if _is_plain_build(file)}
    return list(unique.values())


def dated_like(files: list[DistFile], pypi_files: list[DistFile]) -> list[DistFile]:
    """Each wheel with the time at which its release reached PyPI; others are left out."""
    released = release_times(pypi_files)
    return [
        replace(file, uploaded=uploaded)
        for file in files
        if (version := file_version(file)) and (uploaded := released.get(Version(version.public)))
    ]


def variant_in_address(file: DistFile) -> str | None:
    # None for an untagged wheel: one in a CUDA folder can be a CPU build, so it must be read.
    version = file_version(file)
    return version.local if version else None


def _is_plain_build(file: DistFile) -> bool:
    tag = variant_in_address(file)
    folder = file.url.rsplit("/", 2)[-2]
    names = [tag, folder if _VARIANT_FOLDER.fullmatch(folder) else None]
    return all(map(names_probed_variant, filter(None, names)))


def _page(mirrors: Mirrors, variant: str, refresh: bool) -> list[DistFile]:
    return pytorch_index(mirrors, variant, refresh=refresh).files("torch")


def _folders(mirrors: Mirrors) -> list[str]:
    root = settings.pytorch_address(mirrors)
    if folder := settings.local_path(root):
        listing = " ".join(f"{child.name}/" for child in folder.glob("*"))
    else:
        try:
            listing = net.get(f"{root}/").body.decode(errors="replace")
        except net.RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            listing = ""
    return sorted(set(filter(names_probed_variant, re.findall(rf"\b({VARIANT})/", listing))))


def conda_offers(platform: Platform, mirrors: Mirrors, *, refresh: bool = False) -> list[Offer]:
    """One offer a file: a cell often has several, such as rebuilds and other BLAS libraries."""
    if platform not in CONDA_SUBDIRS:
        return []
    url, subdir = conda.channel_url(mirrors), CONDA_SUBDIRS[platform]
    return remembered(
        "conda-offers",
        f"{url}/{subdir}",
        list[Offer],
        lambda: _read_offers(url, subdir),
        newer_than=time.time() - (0 if refresh else PAGE_LIFETIME_SECONDS),
    )


def _read_offers(url: str, subdir: str) -> list[Offer]:
    offers = []
    # Every channel has noarch, so a wrong address fails there instead of looking empty.
    for record in conda.query(url, [subdir, "noarch"], ["pytorch"]):
        python, torch = python_of(record), _public_version(str(record.version))
        if python and torch:
            file = DistFile(
                record.file_name,
                public_url(record.url),
                pin_of(record).sha256,
                record.size or 0,
                f"{record.timestamp:%Y-%m-%dT%H:%M:%SZ}" if record.timestamp else "",
            )
            offers.append(Offer(python, torch, variant_of(record), file))
    return sorted(offers, key=lambda offer: (Version(offer.torch), offer.file.filename))


def _public_version(version: str) -> str | None:
    try:
        return Version(version).public
    except InvalidVersion:
        return None
