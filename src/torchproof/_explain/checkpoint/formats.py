"""Tells what a file is from its first bytes, and names the ways in which it can be unreadable."""

import re
from typing import Literal, NamedTuple

from msgspec import Struct

from torchproof._system.files import stream_encoding

Soundness = Literal["whole", "truncated", "damaged", "not-a-checkpoint"]

# torch/serialization.py's MAGIC_NUMBER, as pickles of protocol 2 and later, and 0 or 1, write it.
_LEGACY_MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_LEGACY = re.compile(
    rb"\x80[\x02-\x05](?:\x95.{8})?" + re.escape(_LEGACY_MAGIC) + rb"|L119547037146038801333356",
    re.DOTALL,
)
_ZIP_MAGIC = b"PK\x03\x04"
_CHECKPOINT_NAME = re.compile(
    r"(?i)\.(?:pt2?|ptl|pth|ckpt|chkpt|checkpoint|bin|safetensors|sft|pkl|pickle|tar|model|weights)"
    r"(?:\.(?:gz|part|tmp|incomplete|crdownload|\d+))?$"
)
_TEXT_NAME = re.compile(r"(?i)\.(?:log|txt|md|out|err|html?|jsonl?|ipynb|[eo]\d+)(?:\.\d+)?$")


class Checkpoint(Struct, frozen=True):
    format: str  # "zip", "legacy", "torchscript", "safetensors", or what it is instead
    state: Soundness
    size: int
    storages: int | None = None
    devices: tuple[str, ...] = ()
    oldest_torch: str | None = None  # older ones can't read it
    refused: tuple[str, ...] = ()  # by weights_only=True
    notes: tuple[str, ...] = ()


class UnreadableError(Exception):
    """A checkpoint can't be read.

    The message is the evidence; `summary` and `remedy` replace the kind's own.
    """

    state: Soundness

    def __init__(self, evidence: str, *, summary: str = "", remedy: str = "") -> None:
        super().__init__(evidence)
        self.summary = summary
        self.remedy = remedy


class TruncatedError(UnreadableError):
    state = "truncated"


class DamagedError(UnreadableError):
    state = "damaged"


class ForeignError(UnreadableError):
    state = "not-a-checkpoint"


class Foreign(NamedTuple):
    format: str
    start: bytes  # a pattern
    what: str
    remedy: str


_AGAIN = "Download the checkpoint again, from a direct link."
_UNPACK = "Unpack it, and load the file inside."
FOREIGN = (
    Foreign(
        "git-lfs-pointer",
        rb"(?:\xef\xbb\xbf)?version https://(?:git-lfs|hawser)\.",
        "a Git LFS pointer: the weights themselves were never downloaded",
        "Run `git lfs install` and `git lfs pull` in the repository, or download it directly.",
    ),
    Foreign(
        "html",
        rb"(?i)(?:\xef\xbb\xbf)?\s*(?:<!doctype html|<html|<head|<\?xml)",
        "a web page or a server's error message, saved in place of the download",
        _AGAIN,
    ),
    Foreign(
        "pickle",
        rb"\x80[\x02-\x05]",
        "a plain pickle, which torch.load doesn't read",
        "If you trust it, read it with pickle.load. A data.pkl from an unpacked checkpoint is no "
        "use alone: load the original file.",
    ),
    Foreign("gzip", rb"\x1f\x8b", "compressed with gzip", _UNPACK),
    Foreign(
        "compressed", rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", "compressed", _UNPACK
    ),
    Foreign("tar", rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    Foreign("numpy", rb"\x93NUMPY", "a NumPy array", "Read it with numpy.load."),
    Foreign("hdf5", rb"\x89HDF", "an HDF5 file, as Keras writes", "Read it with h5py or Keras."),
    Foreign("gguf", rb"GGUF", "a GGUF model", "Read it with llama.cpp or the gguf package."),
    Foreign("zeros", rb"\0{512}", "zeros: its space was reserved, and never written", _AGAIN),
)
_TEXT = Foreign("text", b"", "text, not a checkpoint", "Open it in an editor to see what it says.")
_UNKNOWN = Foreign("unknown", b"", "in no format that torch.save writes", _AGAIN)


def checkpoint_format(head: bytes) -> str | None:
    if head.startswith(_ZIP_MAGIC) or (len(head) > 1 and _ZIP_MAGIC.startswith(head)):
        return "zip"
    if _LEGACY.match(head) or (head and (b"\x80\x02" + _LEGACY_MAGIC).startswith(head)):
        return "legacy"
    # The header's length, far below 2^32, then the header's JSON.
    return "safetensors" if re.match(rb'(?s).{4}\0{4}\{\s*["}]', head) else None


def foreign_format(head: bytes) -> Foreign:
    known = (foreign for foreign in FOREIGN if re.match(foreign.start, head))
    return next(known, _TEXT if _is_text(head) else _UNKNOWN)


def is_log(head: bytes, name: str) -> bool:
    # `name` is empty for standard input.
    if checkpoint_format(head) or _CHECKPOINT_NAME.search(name):
        return False
    if not head:
        return not name or bool(_TEXT_NAME.search(name))
    format = foreign_format(head).format
    if _TEXT_NAME.search(name):
        return format in ("text", "html", "zeros", "unknown")
    return format == "text"


def _is_text(head: bytes) -> bool:
    # Logs hold stray bytes and other code pages, but few control codes.
    text = head.decode(stream_encoding(head), errors="replace")
    controls = len(
        re.findall(r"[\x01-\x06\x0e-\x1a\x1c-\x1f]|\0(?=\0)", text)
    )  # UTF-16 has lone zeros
    return controls <= len(text) / 25
