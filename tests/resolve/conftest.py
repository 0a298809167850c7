from pathlib import Path

import pytest

from torchproof._lock.sources import Sources
from torchproof._model.cell import Cell
from torchproof._model.config import Config, Mirrors, Request
from torchproof._model.platform import LINUX
from torchproof._resolve.problem import LockJob, Needs


@pytest.fixture
def lock(index):
    def lock(torch, *requirements, platform=LINUX, variant="cpu", source="pypi", **options):
        mirrors = Mirrors(pytorch=options.pop("pytorch", index.pytorch_url))
        glibc = options.pop("glibc", None)
        config = Config(Path(), Path(), Path(), (), mirrors=mirrors, glibc=glibc)
        cell = Cell("3.11", torch, variant, platform.os, platform.arch, source)
        job = LockJob(cell, Needs(requirements), **options)
        return Sources(config).lock_request(job, Request(platform))

    return lock
