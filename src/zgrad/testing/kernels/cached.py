"""Arguments for attention over a cache, and that kernel in plain Python."""

import math
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.testing.kernels.draws import Draws


def sample(draw: Draws) -> tuple[Any, ...]:
    batch, kv_heads, group = draw.size(3), draw.size(2, 1), draw.size(3, 1)
    room, width = draw.size(50, 1), draw.size(85, 1)
    sizes = [(kv_heads, room)] * 2 + [(kv_heads * group, 1)] + [(kv_heads, 1)] * 2
    arrays = (draw.floats((batch, *size, width), -1, 1) for size in sizes)
    scale, window = draw.choice([0.25, 1.0, -0.5]), draw.choice([room, draw.size(room, 1)])
    return *arrays, draw.integers((batch,), 0, room), scale, window


def definition(keys: Array, values: Array, query: Array, *rest: Any) -> list[float]:
    key, value, positions, scale, window = rest
    keys, values, out = keys.astype(float), values.astype(float), []
    for row, head in np.ndindex(query.shape[:2]):
        shared, at = head * keys.shape[1] // query.shape[1], int(positions[row])
        keys[row, shared, at], values[row, shared, at] = key[row, shared, 0], value[row, shared, 0]
        seen = range(at + 1)[-window:]
        scores = (math.fsum(query[row, head, 0] * keys[row, shared, k]) for k in seen)
        weights = [math.exp(scale * score) for score in scores]
        columns = values[row, shared, seen].T
        out += [math.fsum(column * weights) / math.fsum(weights) for column in columns]
    return [*out, *keys.ravel().tolist(), *values.ravel().tolist()]
