"""Checks the formats that are a header followed by values: legacy torch, and safetensors."""

from typing import IO

import msgspec

from torchproof._errors import InputError
from torchproof._explain.checkpoint.loading import storage_bytes
from torchproof._explain.checkpoint.pickles import Pickle
from torchproof._explain.checkpoint.structure import DamagedError, TruncatedError
from torchproof._model.size import format_size

MAX_HEADER_BYTES = 100_000_000  # the safetensors library's own limit
_COUNT_BYTES = 8


class _Tensor(msgspec.Struct):
    data_offsets: tuple[int, int] = (0, 0)


def read_legacy(file: IO[bytes], size: int) -> Pickle:
    """Five pickles, then each storage's element count and values (torch's `_legacy_save`)."""
    file.seek(0)
    _magic, _protocol, _system, content, _keys = (Pickle(file) for _ in range(5))
    storages = [content.storages[key] for key in sorted(content.storages)]
    position = file.tell()
    _require(position + sum(_COUNT_BYTES + storage_bytes(each) for each in storages), size)
    for storage in storages:
        file.seek(position)
        if int.from_bytes(file.read(_COUNT_BYTES), "little") != storage.elements:
            raise DamagedError(f"the tensor at byte {position:,} is not the one announced")
        position += _COUNT_BYTES + storage_bytes(storage)
    return content


def read_safetensors(file: IO[bytes], size: int) -> int:
    """The number of tensors."""
    file.seek(0)
    length = int.from_bytes(file.read(_COUNT_BYTES), "little")
    _require(_COUNT_BYTES + length, size)
    if length > MAX_HEADER_BYTES:
        raise InputError(
            f"its header has {format_size(length)}, "
            f"past the limit of {format_size(MAX_HEADER_BYTES)}",
            remedy="The safetensors library refuses it too. Get the file again.",
        )
    try:
        header = msgspec.json.decode(file.read(length), type=dict[str, _Tensor | None])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DamagedError(f"its header can't be read: {error}") from None
    header.pop("__metadata__", None)
    ends = (tensor.data_offsets[1] for tensor in header.values() if tensor)
    expected = _COUNT_BYTES + length + max(ends, default=0)
    _require(expected, size)
    if size > expected:
        raise DamagedError(f"it has {size - expected:,} bytes more than its header describes")
    return len(header)


def _require(expected: int, size: int) -> None:
    if size < expected:
        raise TruncatedError(f"it has {size:,} of the {expected:,} bytes that its start announces")
