"""Describes the machine that this process runs on."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from torchproof._errors import ToolError
from torchproof._model.host import Host
from torchproof._model.platform import host_platform
from torchproof._probing.standalone.machine import (
    Card,
    Listing,
    ask_nvidia_smi,
    host_fields,
    unknown_card,
)
from torchproof._system import process

_SMI_SECONDS = 60  # a driver that is not kept loaded takes seconds for each GPU
_UNNAMED = "NVIDIA GPU"


def detect_host() -> Host:
    platform = host_platform()
    fields = {"os": platform.os, "arch": platform.arch, **host_fields(_listing())}
    return msgspec.convert(fields, Host)


def misnamed_gpu(host: Host, variables: Mapping[str, str]) -> list[str]:
    """The facts, where CUDA_VISIBLE_DEVICES names a card that isn't there."""
    visible = variables.get("CUDA_VISIBLE_DEVICES")
    cards = _listing().cards if visible and host.driver else ()
    if not (entry := unknown_card(cards, variables)):
        return []
    listed = ", ".join(f"{index} ({card.name})" for index, card in enumerate(cards))
    return [
        f"CUDA_VISIBLE_DEVICES={visible}",
        f"there is no GPU {entry}; the driver lists {listed}",
    ]


def _listing() -> Listing:
    if host_platform().os == "macos":
        return Listing()
    listing = _ask_nvml()
    if not listing.cards:
        second = ask_nvidia_smi(_call)
        return second if second.cards or not listing.error else listing
    unnamed = any(card.name == _UNNAMED for card in listing.cards)
    return _named_by_nvidia_smi(listing) if unnamed else listing


def _named_by_nvidia_smi(listing: Listing) -> Listing:
    cards = ask_nvidia_smi(_call).cards
    names = {card.uuid: card.name for card in cards if "\ufffd" not in card.name}
    named = [card._replace(name=names.get(card.uuid, card.name)) for card in listing.cards]
    return listing._replace(cards=named)


def _ask_nvml() -> Listing:
    import pynvml

    driver = None
    try:
        pynvml.nvmlInit()
        try:
            driver = str(pynvml.nvmlSystemGetDriverVersion())
            return Listing(driver, [card for card, _ in nvml_cards(pynvml)])
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError_LibraryNotFound:
        return Listing()
    except pynvml.NVMLError as error:
        return Listing(driver, error=str(error))
    except UnicodeDecodeError:
        return Listing(driver, error="NVML's answer is not text")


def nvml_cards(nvml: Any) -> Iterator[tuple[Card, object]]:
    """Each card with its handle."""
    for index in range(nvml.nvmlDeviceGetCount()):
        # A scheduler keeps other jobs' GPUs from us, and from CUDA too.
        with contextlib.suppress(nvml.NVMLError_NoPermission):
            handle = nvml.nvmlDeviceGetHandleByIndex(index)
            yield _card(nvml, handle), handle


def _card(nvml: Any, handle: object) -> Card:
    capability = memory = None
    name, partitioned = _UNNAMED, False
    with contextlib.suppress(UnicodeDecodeError):  # under WSL, with driver 555.85
        name = nvml.nvmlDeviceGetName(handle)
    # Old drivers lack these calls, and GPUs with unified memory have no size.
    with contextlib.suppress(nvml.NVMLError):
        capability = "{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(handle))
    with contextlib.suppress(nvml.NVMLError):
        memory = nvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20
    with contextlib.suppress(nvml.NVMLError):
        partitioned = nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE
    return Card(nvml.nvmlDeviceGetUUID(handle), name, capability, memory, partitioned)


def _call(argv: Sequence[str]) -> tuple[int, str]:
    try:
        done = process.run(argv, timeout=_SMI_SECONDS, merge_stderr=True)
    except ToolError as error:
        return 1, error.cause
    return done.returncode, "nvidia-smi did not answer" if done.timed_out else done.stdout
