"""Facts about this machine that need no library to find."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchproof._system.programs import find_program
from torchproof._system.redact import publishable

# The driver's kernel module answered, so there is a GPU, though none could be listed. A module
# that is not loaded says nothing: login nodes and container images carry the library alone.
_BROKEN_DRIVER = re.compile(r"(?i)version mismatch|unknown error|is lost|fallen off")
# How people, and Slurm, say that a process is to have no GPU.
_NO_CARD = re.compile(r"(?i)-\d+|none|void|NoDevFiles|''|\"\"")
_SMI_FIELDS = "uuid,driver_version,memory.total,name"
_SMI_PLACES = ("/usr/lib/wsl/lib", r"C:\Program Files\NVIDIA Corporation\NVSMI")


class Card(NamedTuple):
    uuid: str
    name: str
    capability: str | None
    memory_mib: int | None
    partitioned: bool = False  # in MIG mode


class Listing(NamedTuple):
    driver: str | None = None
    cards: Sequence[Card] = ()
    error: str | None = None


def host_fields(listing: Listing) -> dict[str, Any]:
    """The fields of a `Host`, but for its platform."""
    return {
        "system": _system_name(),
        "libc": _glibc_version(),
        "driver": listing.driver,
        "gpus": [
            {"name": card.name, "capability": card.capability, "memory_mib": card.memory_mib}
            for card in visible_cards(listing.cards, os.environ)
        ],
        "gpu_error": listing.error and publishable(listing.error),
        "settings": {
            name: publishable(re.sub(r"\b(GPU|MIG)-[0-9a-f-]{4,}", r"\1-*", encodable(value)))
            for name, value in sorted(os.environ.items())
            if name.startswith(("NCCL_", "CUDA_"))
        },
        "emulator": _emulator(),
    }


def gpus_present(listed: int, error: str | None) -> int:
    """How many GPUs a CUDA build has to be able to use."""
    return listed or int(bool(_BROKEN_DRIVER.search(error or "")))


def encodable(text: str) -> str:
    """The text less the lone surrogates that stand for undecodable bytes: JSON can't hold them."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="replace")
    except UnicodeEncodeError:
        return text.encode(errors="replace").decode()


def visible_cards(cards: Sequence[Card], variables: Mapping[str, str]) -> list[Card]:
    """The cards that CUDA offers a process. NVML itself ignores CUDA_VISIBLE_DEVICES."""
    chosen = list(cards)
    if "CUDA_VISIBLE_DEVICES" in variables:
        if variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            # CUDA's default is "fastest first", by a rule that it doesn't publish.
            cards = sorted(cards, key=lambda card: -float(card.capability or 0))
        chosen = []
        for entry in variables["CUDA_VISIBLE_DEVICES"].split(","):
            card = _named_card(entry.strip(), cards)
            if card is None or card in chosen:
                break  # CUDA stops at the first entry that names no further device
            chosen.append(card)
    # A process can count on one MIG instance only.
    return [card for card in chosen if card.partitioned][:1] or chosen


def unknown_card(cards: Sequence[Card], variables: Mapping[str, str]) -> str:
    """The entry at which CUDA stops reading CUDA_VISIBLE_DEVICES, unless it is meant to."""
    entries = (entry.strip() for entry in variables.get("CUDA_VISIBLE_DEVICES", "").split(","))
    entry = next((entry for entry in entries if not _named_card(entry, cards)), "")
    return entry if cards and not _NO_CARD.fullmatch(entry) else ""


def _named_card(entry: str, cards: Sequence[Card]) -> Card | None:
    if re.fullmatch(r"[0-9]+", entry):
        return cards[int(entry)] if int(entry) < len(cards) else None
    if entry.startswith("MIG-"):
        return next(iter([card for card in cards if card.partitioned] or cards), None)
    matches = [card for card in cards if entry.startswith("GPU-") and card.uuid.startswith(entry)]
    return matches[0] if len(matches) == 1 else None


def ask_nvidia_smi(call: Callable[[Sequence[str]], tuple[int, str]]) -> Listing:
    """`call` runs a command and gives its exit code and output."""
    program = find_program("nvidia-smi", [*os.get_exec_path(), *_SMI_PLACES])
    if program is None:
        return Listing()
    for newer in ("compute_cap,", ""):  # drivers up to branch 470 refuse the whole query
        query = f"--query-gpu={newer}{_SMI_FIELDS}"
        code, output = call([program, query, "--format=csv,noheader,nounits"])
        if "not a valid field" not in output:
            break
    rows = [(line if newer else ", " + line).split(", ", 4) for line in output.splitlines()]
    rows = [row for row in rows if len(row) == 5]
    if code != 0 or not rows:
        return Listing(error=" ".join(output.split())[:200] or f"nvidia-smi exited with {code}")
    cards = [
        Card(
            uuid,
            name.strip(),
            capability if re.fullmatch(r"\d+\.\d+", capability) else None,
            int(memory) if memory.isdigit() else None,
        )
        for capability, uuid, _, memory, name in rows
    ]
    return Listing(rows[0][2], cards)


def _system_name() -> str:
    if sys.platform == "win32":
        return "Windows {}.{}.{}".format(*sys.getwindowsversion()[:3])
    if sys.platform == "darwin":
        return f"macOS {platform.mac_ver()[0]}"
    for path in ("/etc/os-release", "/usr/lib/os-release"):
        with contextlib.suppress(OSError):
            text = Path(path).read_text(encoding="utf-8", errors="replace")
            for name in re.findall(r"(?m)^PRETTY_NAME=(.+)", text):
                return str(name).strip("\"' ")
    return platform.system()


def _glibc_version() -> str | None:
    if sys.platform != "win32":
        with contextlib.suppress(ValueError, OSError):  # macOS and musl don't know the name
            return (os.confstr("CS_GNU_LIBC_VERSION") or "").partition(" ")[2] or None
    return None


def _emulator() -> str | None:
    if sys.platform == "win32":
        import ctypes

        return "wine" if hasattr(ctypes.WinDLL("ntdll"), "wine_get_version") else None
    if sys.platform == "darwin":  # an Intel Python on Apple silicon
        import ctypes

        translated, size = ctypes.c_int(), ctypes.c_size_t(4)
        answer = ctypes.byref(translated), ctypes.byref(size)
        ctypes.CDLL(None).sysctlbyname(b"sysctl.proc_translated", *answer, None, ctypes.c_size_t())
        return "rosetta" if translated.value else None
    return None
