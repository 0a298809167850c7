"""Tools with many dependencies, such as conda-lock, each in a cached environment of its own."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from torchproof._errors import ToolError
from torchproof._model.config import Mirrors
from torchproof._model.platform import host_platform
from torchproof._store import install_wheels, packages, slots
from torchproof._store.install_errors import UninstallableError

log = logging.getLogger(__name__)


def tool_python(
    requirements: Sequence[str], mirrors: Mirrors, *, interpreter: Path | None = None
) -> Path:
    """The environment's python. It is kept from eviction until this process ends."""
    base = interpreter or Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    label = " ".join(requirements)

    def build(root: Path) -> Path:
        log.info("installing %s into the cache", label)
        try:
            with packages.installing():
                install_wheels.create_venv(root, base)
                python = install_wheels.venv_python(root)
                install_wheels.install_requirements(python, requirements, mirrors)
        except UninstallableError as error:  # a tool of ours, so nothing about a cell
            raise ToolError(f"{label} could not be installed: {error.cause}") from None
        return base

    slot = slots.Slot.named(slots.TOOLS, sorted(requirements), str(base), host_platform())
    return install_wheels.venv_python(slots.until_exit.enter_context(slot.use(label, build)))
