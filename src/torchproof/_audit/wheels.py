"""Reads a little of a locked wheel of torch, where the shipped facts are not enough."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import urlsplit

from torchproof._audit.installs import Install
from torchproof._errors import ToolError
from torchproof._index.index import Index, pypi_index
from torchproof._index.net import Outages
from torchproof._inspect.wheel import inspect_wheel
from torchproof._knowledge.pypi_builds import required_parts
from torchproof._model.build import BuildFacts
from torchproof._model.config import Mirrors
from torchproof._model.wheels import DistFile
from torchproof._system.memo import remembered

Answer = TypeVar("Answer")


class Wheels:
    """Each method raises ToolError where the wheel can't be read."""

    def __init__(self) -> None:
        self._outages = Outages()

    def requirements(self, install: Install) -> tuple[str, ...]:
        """The parts of torch that this very wheel requires."""
        metadata = self._read(install, lambda index, wheel: index.metadata(wheel))
        try:
            return required_parts(metadata, install.target)
        except ValueError as error:
            raise ToolError(f"its METADATA is not valid: {str(error).splitlines()[0]}") from None

    def facts(self, install: Install) -> BuildFacts:
        def inspected(index: Index, wheel: DistFile) -> BuildFacts:
            def read() -> BuildFacts:
                return inspect_wheel(index.address(wheel), wheel.filename)

            # Only a hash names one content for ever.
            return (
                remembered("inspected", wheel.sha256, BuildFacts, read) if wheel.sha256 else read()
            )

        return self._read(install, inspected)

    def _read(self, install: Install, read: Callable[[Index, DistFile], Answer]) -> Answer:
        torch, wheel = install.torch, install.wheel(install.torch)
        if not wheel:
            raise ToolError("the lock names no wheel of it")
        index = Index([torch.index.rstrip("/")]) if torch.index else pypi_index(Mirrors())
        address = wheel.url or (torch.address if "://" in torch.address else "")
        try:
            with self._outages.asking(urlsplit(address or index.urls[0]).netloc):
                if address:
                    return read(index, DistFile(wheel.filename, address, wheel.sha256))
                for file in index.files("torch"):  # Poetry records only a file's name
                    if file.filename == wheel.filename:
                        return read(index, file)
        except OSError as error:
            raise ToolError(error.strerror or str(error)) from None
        raise ToolError(f"its index doesn't list {wheel.filename}")
