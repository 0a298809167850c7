"""What the other stages keep at the cache's top level, where a user's own folders may lie too."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchproof._system import disk, holds
from torchproof._system.conda import conda_cache_dir
from torchproof._system.files import cache_dir
from torchproof._system.memo import memo_dir
from torchproof._system.uv import uv_cache_dir

_HOLD = "run"
_CLAIM = ".made-by-torchproof"
_ANSWER = re.compile(r"[0-9a-f]{32}\.json|\.[0-9a-f]{12}\.torchproof-tmp")


@contextlib.contextmanager
def in_use() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only cache can't be pruned either
            stack.enter_context(holds.shared(_HOLD))
            for folder in _claimable():
                if not disk.children(folder):
                    folder.mkdir(exist_ok=True)
                    (folder / _CLAIM).touch()
        yield


def folders() -> list[Path]:
    return [memo_dir(), *_claimed()]


def clear() -> int:
    """The bytes freed; none while a run is active."""
    with holds.alone(_HOLD) as free:
        if not free:
            return 0
        return _clear_answers() + sum(map(disk.remove_tree, [conda_cache_dir(), *_claimed()]))


def _claimable() -> list[Path]:
    return [uv_cache_dir(), *(cache_dir() / name for name in ("pip", "exchange", "slurm"))]


def _claimed() -> list[Path]:
    """The default cache is all ours. In another, only the folders that `in_use` made are."""
    chosen = os.environ.get("TORCHPROOF_CACHE")
    return [folder for folder in _claimable() if not chosen or (folder / _CLAIM).exists()]


def _clear_answers() -> int:
    freed = 0
    for path in memo_dir().glob("*/*"):
        if _ANSWER.fullmatch(path.name):
            with contextlib.suppress(OSError):
                size = disk.allocated(path.lstat())
                path.unlink()
                freed += size
                path.parent.rmdir()  # these fail until the last file has gone
                memo_dir().rmdir()
    return freed
