"""Keeps `cache prune` from the work files of a command that is still going."""

import contextlib
from collections.abc import Iterator

from torchproof._store import holds
from torchproof._system import disk
from torchproof._system.files import work_dir

_HOLD = "run"


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only cache can't be pruned either
            stack.enter_context(holds.shared(_HOLD))
        yield


def clear() -> int:
    """The bytes freed; none while a run is active."""
    with holds.alone(_HOLD) as free:
        return disk.remove_tree(work_dir("")) if free else 0
