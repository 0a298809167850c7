"""The layout of the PyTorch index: one folder a variant, and one page that lists them all."""

import re
from http import HTTPStatus

from msgspec.structs import replace

from torchproof._errors import NetworkError
from torchproof._index import net, settings
from torchproof._index.index import pytorch_index
from torchproof._model.config import Mirrors
from torchproof._model.distribution import DistFile
from torchproof._model.wheels import file_version

_VARIANT = r"cpu|cu\d{2,3}"
_OTHER_FOLDER = re.compile(r"rocm[\d.]+|xpu|(?:cpu|cu\d+)[-_][\w-]+")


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
            where=f"{settings.pytorch_url(mirrors)}/",
            remedy="Check `pytorch` under [indexes]; it usually ends in /whl. "
            "If it doesn't list its folders, name the variants under `cuda`.",
        )
    # The index's upload times are those of its last migration, not of the releases.
    unique = {file.url: replace(file, uploaded="") for file in files if _is_plain_build(file)}
    return list(unique.values())


def dated_like(files: list[DistFile], pypi_files: list[DistFile]) -> list[DistFile]:
    """Each wheel with the time at which its release reached PyPI; others are left out."""
    released = {
        version.public: file.uploaded
        for file in sorted(pypi_files, key=lambda file: file.uploaded, reverse=True)
        if (version := file_version(file))
    }
    return [
        replace(file, uploaded=released[version.public])
        for file in files
        if (version := file_version(file)) and version.public in released
    ]


def variant_in_address(file: DistFile) -> str | None:
    """None for an untagged wheel: one in a CUDA folder can be a CPU build, so it must be read."""
    version = file_version(file)
    return version.local if version else None


def _is_plain_build(file: DistFile) -> bool:
    tag = variant_in_address(file)
    folder = file.url.rsplit("/", 2)[-2]
    return not _OTHER_FOLDER.fullmatch(folder) and (not tag or bool(re.fullmatch(_VARIANT, tag)))


def _page(mirrors: Mirrors, variant: str, refresh: bool) -> list[DistFile]:
    return pytorch_index(mirrors, variant, refresh=refresh).files("torch")


def _folders(mirrors: Mirrors) -> list[str]:
    root = settings.pytorch_url(mirrors)
    if folder := settings.local_path(root):
        listing = " ".join(f"{child.name}/" for child in folder.glob("*"))
    else:
        try:
            listing = net.get(f"{root}/").body.decode(errors="replace")
        except net.RefusedError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            listing = ""
    return sorted(set(re.findall(rf"\b({_VARIANT})/", listing)))
