"""What a channel's record of a package says."""

import re
from typing import TYPE_CHECKING

from torchproof._index.conda import CONDA_FORGE
from torchproof._model.cell import variant_of_cuda
from torchproof._model.lock import CondaPin
from torchproof._system.redact import without_credentials

if TYPE_CHECKING:
    from rattler import RepoDataRecord

# conda-forge has the first; older and private builds name one of the others.
CUDA_RUNTIMES = ("cuda-version", "cudatoolkit", "pytorch-cuda")


def pin_of(record: "RepoDataRecord") -> CondaPin:
    subdir = record.url.rsplit("/", 2)[1]  # the record's own field is wrong in some old packages
    return CondaPin(CONDA_FORGE, subdir, record.file_name, (record.sha256 or b"").hex())


def public_url(url: str) -> str:
    """With no password, and without the `/t/TOKEN` that conda puts before a channel's name."""
    return re.sub(r"(://[^/]+)/t/[^/]+", r"\1", without_credentials(url))


def variant_of(record: "RepoDataRecord") -> str:
    """The CUDA that a build of pytorch or libtorch was compiled with."""
    if found := re.search(r"cuda(\d+)\.?(\d)(?![\d.])", str(record.build)):
        return f"cu{found[1]}{found[2]}"
    return variant_of_cuda(_lowest_version(record, CUDA_RUNTIMES))


def python_of(record: "RepoDataRecord") -> str | None:
    """The Python that a package was built for; None for PyPy and free-threaded builds."""
    if any(re.match(r"python_abi .*(pypy|_cp\d+t)", wanted) for wanted in record.depends):
        return None
    return _lowest_version(record, ("python_abi", "python"))


def _lowest_version(record: "RepoDataRecord", names: tuple[str, ...]) -> str | None:
    for name in names:
        for wanted in record.depends:
            if found := re.match(rf"{name}(?: +|(?=[>=]))[>=]*(\d+\.\d+)", wanted):
                return found[1]
    return None
