"""Inputs that are the same on every Python and torch, and comparison with a reference."""

import functools
import operator
import random
from typing import Any, List, Sequence

from _harness import require


def numbers(shape: Sequence[int], seed: int) -> List[float]:
    """Multiples of 1/64 between -1 and 1, which even bfloat16 holds exactly."""
    draw = random.Random(seed).random  # the one method whose sequence Python keeps stable
    return [int(draw() * 129) / 64 - 1 for _ in range(functools.reduce(operator.mul, shape))]


def tensor(torch: Any, shape: Sequence[int], seed: int) -> Any:
    return torch.tensor(numbers(shape, seed), dtype=torch.float32).view(*shape)


def require_close(actual: Any, expected: Any, tolerance: float, what: str) -> float:
    """The largest difference, relative to the largest expected value. NaN is never close."""
    shapes = tuple(actual.shape), tuple(expected.shape)
    require(shapes[0] == shapes[1], "{} has shape {}, not {}".format(what, *shapes))
    actual, expected = (side.detach().cpu().double() for side in (actual, expected))
    require(not (actual != actual).any(), f"{what} holds NaN")
    error = float((actual - expected).abs().max()) / (float(expected.abs().max()) or 1.0)
    require(error <= tolerance, f"{what} is off by {error:.2g}, where {tolerance:g} is allowed")
    return error
