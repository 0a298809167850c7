"""An installed Python environment."""

from pathlib import Path
from typing import Literal

from msgspec import Struct


class Environment(Struct, frozen=True):
    root: Path
    python: Path
    kind: Literal["venv", "conda", "system"] = "venv"
