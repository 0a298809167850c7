"""CPython of a given version: an installed one, or else one fetched from conda-forge."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from torchproof._model.config import Mirrors
from torchproof._store import slots
from torchproof._store.interpreters.fetched import fetched_interpreter
from torchproof._store.interpreters.installed import installed_interpreter


def find_interpreter(python: str, mirrors: Mirrors) -> Path:
    """`python` is as "3.11". A fetched one is kept from eviction until this process ends."""
    return slots.until_exit.enter_context(use_interpreter(python, mirrors))


@contextlib.contextmanager
def use_interpreter(python: str, mirrors: Mirrors) -> Iterator[Path]:
    if found := installed_interpreter(python):
        yield found
    else:
        with fetched_interpreter(python, mirrors) as fetched:
            yield fetched
