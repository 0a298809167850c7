"""Parallel work that stops promptly on Ctrl-C."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from torchproof._system import process

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextlib.contextmanager
def pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """An executor that drops its queue when the block ends."""
    executor = ThreadPoolExecutor(max(workers, 1))
    try:
        yield executor
    except KeyboardInterrupt:
        process.cancel()
        raise
    finally:
        executor.shutdown(cancel_futures=True)


def each(work: Callable[[Item], Result], items: Iterable[Item], workers: int = 8) -> list[Result]:
    """The results in order; the first failure is raised."""
    with pool(workers) as executor:
        return list(executor.map(work, items))
