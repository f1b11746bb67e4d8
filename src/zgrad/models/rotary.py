"""The angles of rotary position embeddings."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from zgrad.autograd.ops.creation import from_values
from zgrad.autograd.tensor import Tensor
from zgrad.backends.dtypes import DType
from zgrad.backends.recording import only_once
from zgrad.backends.storage import Array
from zgrad.models.config_fields import MOST_ROWS, Fields


@dataclass(frozen=True)
class RopeScaling:
    """Slows the rotation `factor` times: all of it, or as Llama 3 does only its slow pairs."""

    factor: float
    # Pairs that make fewer turns than the first over the original context are slowed in full, and
    # those that make more than the second not at all.
    turns: tuple[float, float] | None = None
    original_context: int = 0

    def slowdowns(self, frequencies: Array) -> Array:
        if self.turns is None:
            return np.full(frequencies.shape, self.factor)
        kept = np.interp(self.original_context * frequencies / (2 * math.pi), self.turns, (0, 1))
        return np.asarray(1 / (kept + (1 - kept) / self.factor))


def read_rope(fields: Fields) -> tuple[float, RopeScaling | None]:
    """The base and the scaling, whether given as transformers 4 or as transformers 5 does."""
    theta, old, new = fields.number("rope_theta", 1e4), "rope_scaling", "rope_parameters"
    fields.skip(new)
    rope = fields.nested(old if fields.get(old) else new)
    theta = rope.number("rope_theta", theta)
    rope.absent_or("partial_rotary_factor", 1)
    rope.skip("type")
    name = "rope_type" if "rope_type" in rope else "type"
    kind, scaling = rope.choice(name, ("default", "linear", "llama3"), "default"), None
    if kind == "linear":
        scaling = RopeScaling(rope.number("factor"))
    elif kind == "llama3":
        turns = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        if turns[0] >= turns[1]:
            raise rope.refusal("high_freq_factor", "but must be above low_freq_factor")
        context = rope.count("original_max_position_embeddings", most=MOST_ROWS)
        scaling = RopeScaling(rope.number("factor"), turns, context)
    for name in rope.unread():
        rope.absent_or(name)
    return theta, scaling


def frequencies(width: int, theta: float, scaling: RopeScaling | None = None) -> Array:
    """The radians a position by which each of a head's `width / 2` pairs turns."""
    plain: Array = theta ** (-np.arange(0, width, 2) / width)
    return plain if scaling is None else plain / scaling.slowdowns(plain)


@functools.lru_cache(maxsize=8)
def angle_tables(
    width: int, theta: float, scaling: RopeScaling | None, length: int, dtype: DType
) -> tuple[Tensor, Tensor]:
    """Cosines and sines, each (length, width / 2)."""
    angles = np.outer(np.arange(length), frequencies(width, theta, scaling))
    with only_once():
        return from_values(np.cos(angles), dtype), from_values(np.sin(angles), dtype)
