"""Dropout and random bits. Each draw is a hash of the seed and its position, on every backend."""

import math
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, no_flops, per_element
from zgrad.backends.storage import Array, Shape

_WORD = 2**64 - 1


def split_mix_one(seed: Any, position: Any) -> Any:
    """The SplitMix64 generator's output at a position. Takes integers, or arrays of uint64."""
    x = (seed + (position + 1) * 0x9E3779B97F4A7C15) & _WORD
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _WORD
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _WORD
    return x ^ (x >> 31)


def split_mix(seed: int | Array, counters: Array) -> Array:
    """Its outputs at the given positions."""
    # Of one dimension, since NumPy 1 would turn a 0-d uint64 and an integer into a float.
    outputs = split_mix_one(int(seed), counters.astype(np.uint64).reshape(-1))
    return np.reshape(outputs, counters.shape)


def _mix(x: Array) -> Array:
    """MurmurHash3's finaliser."""
    u = np.uint32
    x = (x ^ (x >> u(16))) * u(0x85EBCA6B)
    x = (x ^ (x >> u(13))) * u(0xC2B2AE35)
    return np.asarray(x ^ (x >> u(16)))


def dropout_factors(shape: Shape, probability: float, seed: int | Array) -> Array:
    """Zero for each dropped element, and 1 / (1 - probability) for each kept one."""
    keys = split_mix(seed, np.arange(math.prod(shape[:-1])))[:, None]
    columns = np.arange(math.prod(shape[-1:])).astype(np.uint32)
    low, high = keys.astype(np.uint32), (keys >> np.uint64(32)).astype(np.uint32)
    draws = _mix(_mix(columns + low) ^ high) >> np.uint32(8)
    gain = 1 / (1 - probability) if probability < 1 else 0.0
    return np.where(draws < int(probability * 2**24 + 0.5), 0.0, gain).reshape(shape)


@kernel("random", 1, per_element(1))
def dropout(x: Array, probability: float, seed: int | Array) -> Array:
    return np.asarray(x * dropout_factors(x.shape, probability, seed), order="C")


@kernel("random", 1, no_flops)
def random_bits(state: Array, count: int) -> Array:
    """The next 64-bit words of the stream whose key and position are `state`."""
    key, first = (number % 2**64 for number in state.tolist())
    # Mixing the key first keeps the streams of neighbouring keys unrelated.
    mixed = int(split_mix(key, np.zeros(1))[0])
    return split_mix(mixed, np.arange(count, dtype=np.uint64) + np.uint64(first)).view(np.int64)
