"""Takes torch's own packages from the PyTorch index, and nothing else, so it shadows nothing."""

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._index.index import Index
from torchproof._knowledge.companions import companion_version
from torchproof._model.cell import Cell
from torchproof._model.wheels import Target, file_version
from torchproof._resolve.finder import Release
from torchproof._resolve.verify import applicable, name_of, requires_of

# Built once a variant, against that variant's torch.
OWN_PACKAGES = frozenset(
    [
        "fbgemm-gpu",
        "pytorch-triton",
        "torchao",
        "torchaudio",
        "torchcodec",
        "torchdata",
        "torchrec",
        "torchtext",
        "torchvision",
        "triton",
        "xformers",
    ]
)
_MOST_TRIED = 40


def choose_own(
    name: str, wanted: SpecifierSet, cell: Cell, torch: Version, index: Index
) -> Release | None:
    """The newest wheel in the variant's folder that suits both the request and this torch."""
    target = Target(cell.python, cell.platform)
    best_files = {}
    for file in reversed(target.wheels(index.files(name))):
        version = file_version(file)
        if version and version.local in (None, cell.variant) and not file.yanked:
            best_files[version] = file
    pair = companion_version(name, torch.base_version)
    versions = sorted(wanted.filter(best_files), key=lambda v: (v.base_version == pair, v))
    for version in reversed(versions[-_MOST_TRIED:]):
        needs = applicable(requires_of(index.metadata(best_files[version])), target)
        if all(r.specifier.contains(torch, True) for r in needs if name_of(r.name) == "torch"):
            return Release(name, version, (best_files[version],), index, by_address=True)
    return None
