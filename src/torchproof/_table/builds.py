"""What a build's facts amount to. `pick` asks this, and loads nothing that folds runs."""

from torchproof._knowledge.gpu_fit import CudaBuild, build_of
from torchproof._model.cell import Cell
from torchproof._model.result import Evidence
from torchproof._model.table import Build
from torchproof._model.variant import variant_of_cuda


def evidence_without_runs(build: Build | None) -> Evidence:
    return "inspected" if build and build.source == "inspected" else "locked"


def cuda_build(cell: Cell, build: Build | None) -> CudaBuild | None:
    """A cell's CUDA build. Its own word outranks its name: a CUDA index has stray CPU wheels."""
    if not build:
        return build_of(cell)
    if not build.has_cuda or not (cuda := build.cuda or cell.cuda):
        return None
    return CudaBuild(variant_of_cuda(cuda).version, cell.os, build.archs or ())
