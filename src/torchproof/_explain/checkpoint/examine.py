"""Says whether a checkpoint is whole, and what it takes to load it."""

import io
from typing import IO

from msgspec.structs import replace

from torchproof._explain.checkpoint import loading
from torchproof._explain.checkpoint.containers import read_archive, read_legacy, read_safetensors
from torchproof._explain.checkpoint.formats import (
    Checkpoint,
    ForeignError,
    TruncatedError,
    UnreadableError,
    checkpoint_format,
    foreign_format,
)
from torchproof._explain.checkpoint.pickles import Pickle
from torchproof._knowledge.faults import finding
from torchproof._model.result import Finding

_Outcome = tuple[Checkpoint, tuple[Finding, ...]]

_HEAD_BYTES = 4096
_BYTES_QUOTED = 100
_NOTES = {
    "legacy": "torch 2.16 reads this format only with weights_only=False.",
    "torchscript": "Read it with torch.jit.load, best under the torch that wrote it. "
    "torch 2.16 no longer has TorchScript.",
    "export": "Read it with torch.export.load.",
    "package": "Read it with torch.package.PackageImporter.",
    "safetensors": "Read it with safetensors.torch.load_file. It holds no pickle.",
}


def examine_checkpoint(file: IO[bytes], name: str) -> _Outcome:
    # `file` must be seekable. Memory does not grow with the size of the tensors.
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(_HEAD_BYTES)
    format = checkpoint_format(head) or (foreign_format(head).format if head else "empty")
    whole = Checkpoint(format, "whole", size)
    try:
        if format == "zip":
            return _zip(file, whole)
        if format == "legacy":
            return _pickled(whole, read_legacy(file, size), loading.OLDEST_TORCH)
        if format == "safetensors":
            return _safetensors(file, whole, name)
        raise _foreign(head) if head else TruncatedError("the file is empty")
    except UnreadableError as error:
        kind = f"checkpoint-{error.state}"
        found = finding(kind, str(error), summary=error.summary, remedy=error.remedy)
        return replace(whole, state=error.state), (found,)


def _zip(file: IO[bytes], whole: Checkpoint) -> _Outcome:
    archive = read_archive(file, whole.size)
    if archive.pickle is None:
        return replace(whole, format=archive.format, notes=(_NOTES[archive.format],)), ()
    if reader := loading.first_reader(archive.version):
        return _pickled(whole, archive.pickle, reader)
    evidence = f"its format version is {archive.version}, which torch 2.16 doesn't read yet"
    return whole, (finding("checkpoint-newer-torch", evidence),)


def _pickled(whole: Checkpoint, pickle: Pickle, reader: str) -> _Outcome:
    described = replace(
        whole,
        storages=len(pickle.storages),
        devices=tuple(sorted({storage.device for storage in pickle.storages.values()})),
        oldest_torch=loading.oldest_torch(pickle, reader),
        refused=loading.refused_names(pickle),
        notes=(*filter(None, [_NOTES.get(whole.format)]), *loading.notes_on(pickle)),
    )
    return described, loading.weights_only_findings(pickle)


def _safetensors(file: IO[bytes], whole: Checkpoint, name: str) -> _Outcome:
    tensors = read_safetensors(file, whole.size)
    if name.lower().endswith((".pt", ".pth", ".ckpt", ".bin")):
        raise ForeignError(
            f"a whole safetensors file of {tensors} tensors, named {name}",
            summary="The file is in the safetensors format, though its name promises torch's.",
            remedy="Rename it to .safetensors, and read it with safetensors.torch.load_file.",
        )
    return replace(whole, storages=tensors, notes=(_NOTES["safetensors"],)), ()


def _foreign(head: bytes) -> ForeignError:
    foreign = foreign_format(head)
    start = head[: _BYTES_QUOTED if head[:_BYTES_QUOTED].isascii() and head[0] else 8]
    return ForeignError(
        f"it starts with {repr(start).removeprefix('b')}",
        summary=f"The file is {foreign.what}.",
        remedy=foreign.remedy,
    )
