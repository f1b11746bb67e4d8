"""The angles of rotary position embeddings."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zgrad.backends.dtypes import DType, float64
from zgrad.backends.recording import only_once
from zgrad.backends.storage import Array, adopt
from zgrad.core.tensor import Tensor
from zgrad.models.config_fields import MOST_ROWS, Fields
from zgrad.ops.tensor.creation import from_values
from zgrad.ops.tensor.sequences import arange

YARN_TURNS = 1.0, 32.0
Rope = tuple[int, float, "RopeScaling | None"]  # a head's width, the base, and the scaling


@dataclass(frozen=True)
class RopeScaling:
    """Slows the rotation by up to `factor`, so that a longer context fits the trained angles."""

    kind: str  # "linear", "llama3", "yarn" or "dynamic"
    factor: float
    original_context: int
    # Pairs that make fewer turns than the first over the original context are slowed in full, and
    # those that make more than the second not at all.
    turns: tuple[float, float] = YARN_TURNS
    truncate: bool = True  # YaRN's ramp between those starts and ends at whole pairs
    gain: float = 1.0  # of the queries and of the keys

    def slowdowns(self, width: int, theta: float, length: int = 0) -> Array:
        """Of each pair. Only the dynamic kind depends on the sequence's `length`."""
        pairs, context = np.arange(width // 2), self.original_context
        if self.kind == "dynamic":
            return np.asarray(self.stretches(max(length / context - 1, 0), pairs, width))
        kept = np.zeros(len(pairs))
        if self.kind == "llama3":
            turns = context * frequencies(width, theta) / (2 * math.pi)
            kept = np.interp(turns, self.turns, (0, 1))
        elif self.kind == "yarn":
            last, first = (
                width / 2 * math.log(context / (2 * math.pi * turns), theta) for turns in self.turns
            )
            if self.truncate:
                first, last = math.floor(first), math.ceil(last)
            first, last = max(first, 0), min(last, width - 1)
            kept = 1 - np.clip((pairs - first) / (last - first or 0.001), 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / self.factor))

    def stretches(self, excess: Any, pairs: Any, width: int) -> Any:
        """Dynamic slowdowns, at `excess` contexts past the first. Of arrays or of tensors."""
        return (1 + self.factor * excess) ** (2 * pairs / max(width - 2, 1))

    def extended(self, context: int) -> int:
        """Configs with YaRN or dynamic scaling often give the context from before it."""
        reach = self.factor * self.original_context if self.kind in ("yarn", "dynamic") else 0
        return max(context, min(int(reach), MOST_ROWS))


def read_rope(fields: Fields, context: int) -> tuple[float, RopeScaling | None]:
    """The base and the scaling, whether given as transformers 4 or as transformers 5 does."""
    theta, old, new = fields.number("rope_theta", 1e4), "rope_scaling", "rope_parameters"
    original = "original_max_position_embeddings"
    fields.skip(f"{new} {original}")
    rope = fields.nested(old if fields.get(old) else new)
    theta = rope.number("rope_theta", theta)
    rope.absent_or("partial_rotary_factor", 1)
    rope.skip(f"type finetuned {original}")
    name = "rope_type" if "rope_type" in rope else "type"
    kind = rope.choice(name, ("default", "linear", "llama3", "yarn", "dynamic"), "default")
    # As in transformers, one beside the rope's own parameters overrules one among them.
    trained = (fields if fields.get(original) else rope).count(original, context, MOST_ROWS)
    scaling = None
    if kind == "llama3":
        turns = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        if turns[0] >= turns[1]:
            raise rope.refusal("high_freq_factor", "but must be above low_freq_factor")
        scaling = RopeScaling(kind, rope.number("factor"), trained, turns)
    elif kind == "yarn":
        if theta == 1:
            raise ValueError("rope_theta is 1, from which YaRN can tell no pair from another")
        scaling = _read_yarn(rope, trained, context)
    elif kind != "default":
        scaling = RopeScaling(kind, rope.number("factor"), context)
    for name in rope.unread():
        rope.absent_or(name)
    return theta, scaling


def yarn_gain(factor: float, weight: float = 1) -> float:
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _read_yarn(rope: Fields, trained: int, context: int) -> RopeScaling:
    def unless_zero(name: str, default: float) -> float:
        return rope.number(name) if rope.get(name) else default

    factor = rope.number("factor", context / trained)
    above, below = unless_zero("mscale", 0), unless_zero("mscale_all_dim", 0)
    ratio = yarn_gain(factor, above) / yarn_gain(factor, below)
    gain = rope.number("attention_factor", ratio if above and below else yarn_gain(factor))
    turns = unless_zero("beta_slow", YARN_TURNS[0]), unless_zero("beta_fast", YARN_TURNS[1])
    truncate = rope.flag("truncate", "truncate" not in rope)
    return RopeScaling("yarn", factor, trained, turns, truncate, gain)


def frequencies(
    width: int, theta: float, scaling: RopeScaling | None = None, length: int = 0
) -> Array:
    """The radians a position by which each of a head's `width / 2` pairs turns."""
    plain: Array = theta ** (-np.arange(0, width, 2) / width)
    return plain if scaling is None else plain / scaling.slowdowns(width, theta, length)


def angle_tables(
    rope: Rope, positions: range, lengths: tuple[int, ...], dtype: DType
) -> tuple[Tensor, Tensor]:
    """Cosines and sines, each (1 or rows, 1, positions, width / 2), for rows of these `lengths`."""
    *_, scaling = rope
    if scaling and scaling.kind == "dynamic" and max(lengths) > scaling.original_context:
        return _tables(rope, positions, lengths, dtype)
    ample = range(1 << positions.stop.bit_length())  # so that one table serves many passes
    cos, sin = _tables(rope, ample, (0,), dtype)
    part = slice(positions.start, positions.stop)
    return cos[:, :, part], sin[:, :, part]


def computed_angles(rope: Rope, places: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
    """As `angle_tables`, for `places` (1 or rows, positions), by ops that export to ONNX."""
    (width, _, scaling), places = rope, places.double()
    turns = places[:, None, :, None] * from_values(frequencies(*rope) / (2 * math.pi), float64)
    if scaling and scaling.kind == "dynamic":
        excess = ((places.max() + 1) / scaling.original_context - 1).relu()
        turns = turns / scaling.stretches(excess, arange(width // 2).double(), width)
    # Whole turns go first, since float32 would round a large angle.
    angles, gain = ((turns - turns.long()) * (2 * math.pi)).float(), scaling.gain if scaling else 1
    return (gain * angles.cos()).to(dtype), (gain * angles.sin()).to(dtype)


def next_angles(rope: Rope, positions: Array) -> Array:
    """The cosines and sines (2, rows, 1, 1, width / 2) for the last token of each row."""
    *_, scaling = rope
    lengths = (positions + 1).tolist() if scaling and scaling.kind == "dynamic" else [0]
    return adopt(_cos_and_sin(rope, positions[:, None, None, None], lengths).astype(np.float32))


@functools.lru_cache(maxsize=8)
def _tables(
    rope: Rope, positions: range, lengths: tuple[int, ...], dtype: DType
) -> tuple[Tensor, Tensor]:
    cos, sin = _cos_and_sin(rope, np.arange(positions.start, positions.stop)[:, None], lengths)
    with only_once():
        return from_values(cos, dtype), from_values(sin, dtype)


def _cos_and_sin(rope: Rope, positions: Array, lengths: Sequence[int]) -> Array:
    *_, scaling = rope
    angles = positions * np.array([frequencies(*rope, length) for length in lengths])[:, None, None]
    gain = scaling.gain if scaling else 1
    return np.array([gain * np.cos(angles), gain * np.sin(angles)])
