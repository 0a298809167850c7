"""The builds of pytorch that conda-forge holds."""

import time

from packaging.version import InvalidVersion, Version

from torchproof._index import conda
from torchproof._index.conda_records import pin_of, public_url, python_of, variant_of
from torchproof._index.index import PAGE_LIFETIME_SECONDS
from torchproof._model.config import Mirrors
from torchproof._model.distribution import DistFile, Offer
from torchproof._model.platform import CONDA_SUBDIRS, Platform
from torchproof._system.memo import remembered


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
        python, torch = python_of(record), _release(str(record.version))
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


def _release(version: str) -> str | None:
    try:
        return Version(version).public
    except InvalidVersion:
        return None
