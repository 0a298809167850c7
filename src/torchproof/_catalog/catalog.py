"""Asks each source once, and remembers which ones can't be reached."""

import functools
import re
import threading
from collections.abc import Callable
from typing import TypeVar

from torchproof._catalog.pytorch import dated_like, pytorch_files, variant_in_address
from torchproof._errors import NetworkError, ToolError
from torchproof._index.index import Index, pypi_index, pytorch_index
from torchproof._index.remote_zip import open_zip, read_entry
from torchproof._model.cell import Source, variant_of_cuda
from torchproof._model.config import Mirrors
from torchproof._model.distribution import MALFORMED, DistFile, Offer
from torchproof._model.platform import Platform
from torchproof._model.wheels import Target, file_version, wheel_pythons
from torchproof._system.memo import remembered

Value = TypeVar("Value")

_CUDA_LINE = re.compile(r"""^cuda\b[^=\n]*=\s*(?:None|['"]([\d.]*)['"])""", re.MULTILINE)


class Catalog:
    def __init__(self, mirrors: Mirrors, *, refresh: bool = False, dated: bool = False) -> None:
        """`dated` promises that each offer's upload time is that of its release."""
        self._mirrors, self._refresh, self._dated = mirrors, refresh, dated
        self._files = functools.cache(self._find_files)
        self._offers: dict[tuple[object, ...], list[Offer]] = {}
        self._failures: dict[Source, NetworkError] = {}
        self._turn = threading.Lock()

    def offers(self, source: Source, platform: Platform, python: str, cuda: str) -> list[Offer]:
        """The builds for one Python, the file that pip would take first. `cuda` is only a hint."""
        key = (source, platform, python, cuda if source == "pytorch" else "")
        with self._turn:
            if key not in self._offers:
                self._offers[key] = self._asking(
                    source, lambda: self._list(source, platform, python, cuda)
                )
        return self._offers[key]

    def pythons(self, source: Source, platform: Platform, cuda: str) -> set[str]:
        """Every Python that some build names."""
        if source == "conda-forge":
            return {offer.python for offer in self._asking(source, lambda: self._conda(platform))}
        files = self._asking(source, lambda: self._files(source, cuda))
        return {python for file in files for python in wheel_pythons(file)}

    def variant(self, source: Source, offer: Offer) -> str:
        """The variant, read from the wheel itself where its name and folder don't tell."""
        if offer.variant:
            return offer.variant

        def read() -> str:
            with open_zip(self._index(source).address(offer.file)) as (archive, _):
                names = archive.namelist()
                if not any(name.endswith(".dist-info/METADATA") for name in names):
                    return MALFORMED
                if "torch/version.py" not in names:
                    raise ToolError("it holds no torch/version.py", where=offer.file.filename)
                found = _CUDA_LINE.search(read_entry(archive, "torch/version.py"))
            return variant_of_cuda(found[1] if found else None)

        return remembered("variants", offer.file.sha256 or offer.file.url, str, read)

    def _asking(self, source: Source, ask: Callable[[], Value]) -> Value:
        # Without this, each of a thousand requests would wait out its own retries.
        if source not in self._failures:
            try:
                return ask()
            except NetworkError as error:
                self._failures[source] = error
        raise self._failures[source]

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
        from torchproof._catalog.conda import conda_offers  # rattler is slow to import

        key = ("conda-forge", platform)
        if key not in self._offers:
            self._offers[key] = conda_offers(platform, self._mirrors, refresh=self._refresh)
        return self._offers[key]
