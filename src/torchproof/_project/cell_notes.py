"""Says where a cell is not what the files asked for, and why."""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchproof._model.cell import Cell
from torchproof._model.config import Request
from torchproof._model.lock import Note
from torchproof._model.spelling import OLDEST_PYTHON
from torchproof._project.entries import Draft, Project
from torchproof._project.ranges import anchor
from torchproof._project.releases import shared_numbers
from torchproof._project.wishes import Wishes, allows_minor


def note_cell(draft: Draft, project: Project, wishes: Wishes, request: Request, cell: Cell) -> None:
    """Notes how the cell differs from the wishes. These go first, since they matter most."""
    draft.notes[:0] = [
        *_python_notes(wishes, request, cell),
        *_torch_notes(draft, wishes, request, cell),
        *_source_notes(project, wishes, request, cell),
        *_variant_notes(wishes, request, cell),
    ]


def _python_notes(wishes: Wishes, request: Request, cell: Cell) -> Iterator[Note]:
    for said in wishes.pythons:
        if allows_minor(said.value, cell.python):
            continue
        wanted = anchor(said.value)
        if request.python:
            reason = "the flag or the config wins over the file"
        elif wanted and wanted < OLDEST_PYTHON:
            reason = f"torchproof needs {OLDEST_PYTHON} or newer"
        else:
            reason = f"it is the nearest with a build of torch {cell.torch} for {cell.platform}"
        yield said.line.note(f"Python {cell.python} is used instead: {reason}")
    if not request.python and not wishes.pinned_python:
        how = "--python, or `python` in a config, sets another"
        yield Note(f"the files leave Python open: chose {cell.python}; {how}")


def _torch_notes(draft: Draft, wishes: Wishes, request: Request, cell: Cell) -> Iterator[Note]:
    for line in wishes.superseded:
        yield line.note(f"dropped: {wishes.torches[0].line} names torch too, and counts for more")
    for said in wishes.torches:
        if said.line.text.lower().startswith("pytorch") and cell.source != "conda-forge":
            yield said.line.note("as a wheel its name is torch")
        if SpecifierSet(said.value).contains(cell.torch, prereleases=True):
            continue
        instead, wanted = f"torch {cell.torch} is locked instead", anchor(said.value)
        lack = f"{cell.source} has no such build for {cell.platform}, and this is the nearest"
        if request.torch:
            yield said.line.note(f"{instead}: the config wins over the file")
        elif wanted and shared_numbers(wanted, Version(cell.torch)) >= 2:
            yield said.line.note(f"{instead}: {lack}")
        else:  # another minor release may well break the project
            draft.omitted.insert(0, said.line.note(f"{instead}: {lack}"))
    if not wishes.torches and not request.torch:
        yield Note(f"the files don't name torch: {cell.torch} is the newest that fits")


def _source_notes(project: Project, wishes: Wishes, request: Request, cell: Cell) -> Iterator[Note]:
    if wishes.pytorch_index and cell.source != "pytorch":
        reason = "the flag or the config wins" if request.source else "it has no such build here"
        change = f"torch comes from {cell.source}, not from the PyTorch index: {reason}"
        yield wishes.pytorch_index.note(change)
    if project.conda and cell.source != "conda-forge":
        hint = "" if request.source else "; --source conda-forge keeps conda's"
        yield Note(f"{project.conda[0].line.file}: conda's packages are locked as wheels{hint}")
    for line in project.channels:
        if cell.source == "conda-forge" and line.text not in ("conda-forge", "nodefaults"):
            yield line.note("channel dropped: every conda package comes from conda-forge")


def _variant_notes(wishes: Wishes, request: Request, cell: Cell) -> Iterator[Note]:
    said, wanted = wishes.variant, wishes.accelerator
    if said is None or wanted is None:
        if cell.accelerator.is_cpu and (cell.os, cell.source) == ("windows", "pypi"):
            yield Note("PyPI's torch for Windows is a CPU build; --source pytorch has CUDA builds")
        return
    if wanted == cell.accelerator:
        return
    if request.cuda:
        way = "the config wins over the file"
    elif cell.os == "macos":
        way = "macOS has no other"
    elif not wanted.is_probed:
        way = "torchproof locks only CPU and CUDA builds"
    elif cell.source == "pypi":
        way = "PyPI has no other; --source pytorch has more"
    else:
        way = f"it is the nearest that {cell.source} has"
    asked, locked = wanted.label, cell.accelerator.label
    yield said.line.note(f"asks for a {asked} build, and the lock has the {locked} one: {way}")
