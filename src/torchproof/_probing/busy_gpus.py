"""Says what is free on the GPUs that this process may use, and waits for others that hold them."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

import psutil

from torchproof._probing.host import nvml_cards
from torchproof._probing.standalone.machine import Card, visible_cards
from torchproof._system import process

PATIENCE_SECONDS = 30.0
_POLL_SECONDS = 1.0
_REFUSED = re.compile(r"(?i)out of memory|busy or unavailable|_ALLOC_FAILED|_NOT_INITIALIZED")

Answer = TypeVar("Answer")

log = logging.getLogger(__name__)


class BusyGpus:
    """Waits for GPUs that others hold. One environment's probes share one wait."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def wait(self, output: str) -> str | None:
        """After a failure with this output: who holds a GPU still, or "" once they have let go.

        None where no busy GPU is the cause.
        """
        if not _REFUSED.search(output) or not (holders := _holders()):
            return None
        if self._deadline is None:
            log.info("waiting up to %g s for a busy GPU: %s", PATIENCE_SECONDS, holders)
            self._deadline = time.monotonic() + PATIENCE_SECONDS
        while holders and time.monotonic() < self._deadline:
            process.raise_if_cancelled()
            time.sleep(_POLL_SECONDS)
            holders = _holders()
        return holders


def spare_mib() -> int:
    """What probes may share of the fullest GPU. Nothing, unless each is known to admit several."""
    return min(_of_each_card(_spare), default=0)


def _holders() -> str:
    return "; ".join(filter(None, _of_each_card(_held)))


def _of_each_card(question: Callable[[Any, Card, object], Answer]) -> list[Answer]:
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        try:
            handles = dict(nvml_cards(pynvml))
            visible = visible_cards(list(handles), os.environ)
            return [question(pynvml, card, handles[card]) for card in visible]
        finally:
            pynvml.nvmlShutdown()
    return []


def _spare(nvml: Any, card: Card, handle: object) -> int:
    # Under MIG, the card's memory is not the instance's.
    if card.partitioned or nvml.nvmlDeviceGetComputeMode(handle) != nvml.NVML_COMPUTEMODE_DEFAULT:
        return 0
    return int(nvml.nvmlDeviceGetMemoryInfo(handle).free >> 20)


def _held(nvml: Any, card: Card, handle: object) -> str:
    memory, users, exclusive = nvml.nvmlDeviceGetMemoryInfo(handle), [], False
    with contextlib.suppress(nvml.NVMLError):  # a container may not see other processes
        users = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
        exclusive = nvml.nvmlDeviceGetComputeMode(handle) != nvml.NVML_COMPUTEMODE_DEFAULT
    if memory.free > memory.total / 2 and not (exclusive and users):
        return ""
    who = ", ".join(map(_described, users)) or "processes that can't be seen from here"
    free = f"{memory.free >> 20} of {memory.total >> 20} MiB free"
    return f"{card.name} has {free}, and is held by {who}"


def _described(user: Any) -> str:
    name = "process"
    with contextlib.suppress(psutil.Error):
        name = psutil.Process(user.pid).name()
    return f"{name} {user.pid}" + (
        f" ({user.usedGpuMemory >> 20} MiB)" if user.usedGpuMemory else ""
    )
