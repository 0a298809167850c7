"""The train-step model in plain Python: reference values that owe nothing to torch.

Convolution, batch normalisation, tanh, self-attention over the pixels, their mean, a linear layer
and cross-entropy.
"""

import itertools
import math
import operator
from typing import Dict, List, Sequence, Tuple

BATCH, COLOURS, SIDE, WIDTH, CLASSES = 2, 3, 6, 8, 4
IMAGES_SHAPE = (BATCH, COLOURS, SIDE, SIDE)
LABELS = [3, 1]
EPSILON = 1e-5
SHAPES: Dict[str, Tuple[int, ...]] = {
    "convolution": (WIDTH, COLOURS, 3, 3),
    "scale": (WIDTH,),
    "shift": (WIDTH,),
    "query": (WIDTH, WIDTH),
    "head": (CLASSES, WIDTH),
}

Vector = Sequence[float]


def loss(images: Vector, weights: Dict[str, List[float]]) -> float:
    """The images and weights are flat, in torch's order."""
    pixels = _normalise(_convolve(images, weights["convolution"]), weights)
    total = 0.0
    for tokens, label in zip(_rows(pixels, len(pixels) // BATCH), LABELS):
        attended = [_attend(_linear(weights["query"], token), tokens) for token in tokens]
        pooled = [sum(column) / len(attended) for column in zip(*attended)]
        total -= math.log(_softmax(_linear(weights["head"], pooled))[label])
    return total / BATCH


def _convolve(images: Vector, kernel: Vector) -> List[List[float]]:
    corners = itertools.product(range(BATCH), range(SIDE - 2), range(SIDE - 2))
    window = list(itertools.product(range(COLOURS), range(3), range(3)))
    patches = [
        [images[((n * COLOURS + c) * SIDE + y + dy) * SIDE + x + dx] for c, dy, dx in window]
        for n, y, x in corners
    ]
    return [_linear(kernel, patch) for patch in patches]


def _normalise(pixels: List[List[float]], weights: Dict[str, List[float]]) -> List[Vector]:
    channels = []
    for channel, scale, shift in zip(zip(*pixels), weights["scale"], weights["shift"]):
        mean = sum(channel) / len(channel)
        spread = math.sqrt(sum((value - mean) ** 2 for value in channel) / len(channel) + EPSILON)
        channels.append([math.tanh((value - mean) / spread * scale + shift) for value in channel])
    return list(zip(*channels))


def _attend(query: Vector, tokens: Sequence[Vector]) -> List[float]:
    shares = _softmax([_dot(query, key) / math.sqrt(WIDTH) for key in tokens])
    return [_dot(shares, column) for column in zip(*tokens)]


def _linear(matrix: Vector, vector: Vector) -> List[float]:
    starts = range(0, len(matrix), len(vector))
    return [_dot(matrix[start : start + len(vector)], vector) for start in starts]


def _softmax(scores: Vector) -> List[float]:
    powers = [math.exp(score) for score in scores]
    total = sum(powers)
    return [power / total for power in powers]


def _rows(items: Sequence[Vector], size: int) -> List[Sequence[Vector]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _dot(left: Vector, right: Vector) -> float:
    return float(sum(map(operator.mul, left, right)))
