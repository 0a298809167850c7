"""Which torch loads a whole checkpoint, and what `weights_only` refuses in it."""

import re
from functools import cache

from msgspec import Struct
from packaging.version import Version

from torchproof._explain.checkpoint.formats import DamagedError
from torchproof._explain.checkpoint.pickles import Pickle, Storage
from torchproof._knowledge.faults import finding
from torchproof._model.result import Finding
from torchproof._system.files import read_data

MAX_NAMES_SHOWN = 50
OLDEST_TORCH = "1.0"


class _Facts(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    allowed: tuple[str, ...]
    opcodes: frozenset[str]
    dangerous: str
    zip_version: dict[int, str]
    since: dict[str, str]
    element_bytes: dict[str, int]


def storage_bytes(storage: Storage) -> int:
    size = _facts().element_bytes.get(storage.type.rpartition(".")[2])
    if size is None:
        raise DamagedError(f"it names the storage type {storage.type}, which torch doesn't have")
    return size * storage.elements


def first_reader(zip_version: int) -> str | None:
    readers = sorted(_facts().zip_version.items())
    return next((torch for newest, torch in readers if zip_version <= newest), None)


def oldest_torch(pickle: Pickle, for_format: str) -> str:
    needs = (_facts().since.get(name, OLDEST_TORCH) for name in pickle.names)
    return max([for_format, *needs], key=Version)


def refused_names(pickle: Pickle) -> tuple[str, ...]:
    allowed = re.compile("|".join(_facts().allowed))
    # Protocol 2 writes Python 2's module names.
    names = {
        re.sub(r"^copy_reg\.", "copyreg.", re.sub(r"^__builtin__\.", "builtins.", name))
        for name in pickle.names
    }
    return tuple(sorted(name for name in names if not allowed.fullmatch(name)))


def notes_on(pickle: Pickle) -> list[str]:
    notes = []
    if any(not storage.device.startswith("cpu") for storage in pickle.storages.values()):
        notes.append('Without the devices that it was saved on, pass map_location="cpu".')
    if any(name.startswith("numpy._core") for name in pickle.names):
        notes.append("It holds NumPy 2 objects, which need NumPy 1.26.1 or later to load.")
    if "torch._utils._rebuild_sparse_tensor" in pickle.names:
        notes.append("It holds sparse tensors, which may need a torch as new as their writer.")
    if any(name.startswith("__main__.") for name in pickle.names):
        notes.append("Its __main__ classes must be defined in the script that loads it.")
    return notes


def weights_only_findings(pickle: Pickle) -> tuple[Finding, ...]:
    refused = refused_names(pickle)
    evidence = [f"refused: {name}" for name in refused[:MAX_NAMES_SHOWN]]
    if len(refused) > MAX_NAMES_SHOWN:
        evidence.append(f"and {len(refused) - MAX_NAMES_SHOWN} more")
    beyond_allowing = _beyond_allowing(pickle)
    if not evidence and not beyond_allowing:
        return ()
    if dangerous := [name for name in refused if re.fullmatch(_facts().dangerous, name)]:
        summary = f"The file names {dangerous[0]}, which no model needs and which can run commands."
        remedy = "Don't load it with weights_only=False, or with a torch before 2.6."
    elif beyond_allowing:
        summary = "torch.load can't read this file under weights_only=True, the default since 2.6."
        remedy = (
            "Allowing types won't help. If you trust the file, load it with weights_only=False "
            "and save its state_dict again with torch.save's defaults."
        )
    else:
        summary, remedy = "", _allowing(refused)
    evidence += beyond_allowing
    return (finding("checkpoint-weights-only", evidence, summary=summary, remedy=remedy),)


def _beyond_allowing(pickle: Pickle) -> list[str]:
    reasons = []
    if unknown := sorted(pickle.opcodes - _facts().opcodes):
        reasons.append(f"pickle protocol {pickle.protocol}, with {', '.join(unknown)}")
    if pickle.holds_source:
        reasons.append("a whole module with its source code, in the legacy format")
    return reasons


def _allowing(refused: tuple[str, ...]) -> str:
    dtypes = (
        " NumPy values also need their dtype's class, such as numpy.dtypes.Float64DType."
        if "numpy.dtype" in refused
        else ""
    )
    return (
        f"Pass the refused types to torch.serialization.add_safe_globals before loading.{dtypes} "
        "Pass weights_only=False only for a file that you trust: loading it can then run any code."
    )


@cache
def _facts() -> _Facts:
    return read_data(__package__, "torch_facts.toml", _Facts)
