"""Locking and installing read uv's errors alike."""

import pytest

from torchproof._errors import NetworkError, ToolError
from torchproof._model.platform import LINUX
from torchproof._resolve.problem import ConflictError, Needs, Problem
from torchproof._resolve.uv import _failure
from torchproof._store.uv import BuildError, NotOnIndexError, uv_failure
from torchproof._system.disk import DiskFullError
from torchproof._system.process import Finished

BUILD = "error: Failed to build `old-lib==1.0`\n  cause: The build backend returned an error\n"


@pytest.mark.parametrize(
    ("stderr", "installing", "locking"),
    [
        ("error: Failed to fetch: `x`\n  cause: error decoding response body", NetworkError, None),
        ("error: There is not enough space on the disk. (os error 112)", DiskFullError, None),
        ("error: Read-only file system (os error 30)", ToolError, None),
        (f"{BUILD}URLError: <urlopen error timed out>", NetworkError, ConflictError),
        (f"{BUILD}Too many open files (os error 24)", ToolError, None),
        (f"{BUILD}there is no version of cython==0.1", NotOnIndexError, ConflictError),
        (f"{BUILD}MemoryError", ToolError, None),
        (f"{BUILD}ModuleNotFoundError: No module named 'torch'", BuildError, ConflictError),
    ],
)
def test_only_a_failed_build_is_a_conflict(stderr, installing, locking):
    done = Finished(1, "", stderr, 0)
    assert type(uv_failure(done)) is installing
    assert type(_failure(done, Problem("3.11", LINUX, Needs()))) is (locking or installing)
