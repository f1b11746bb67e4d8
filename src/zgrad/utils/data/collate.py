"""Turning samples into a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zgrad.backends.dtypes import float64
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.creation import as_tensor, tensor
from zgrad.ops.tensor.joining import stack


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack tensors, arrays and numbers, inside any dicts, tuples and lists."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        return stack([as_tensor(sample) for sample in batch])
    if isinstance(first, int | float | np.generic):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if not isinstance(first, Sequence):
        raise TypeError(f"default_collate: cannot batch {type(first).__name__}; pass a collate_fn")
    if len(lengths := {len(sample) for sample in batch}) > 1:
        raise RuntimeError(f"default_collate: samples have different lengths, {sorted(lengths)}")
    columns = [default_collate(column) for column in zip(*batch, strict=True)]
    return type(first)(*columns) if hasattr(first, "_fields") else columns


def default_convert(sample: Any) -> Any:
    """One sample, with its arrays as tensors."""
    if isinstance(sample, np.ndarray | np.number | np.bool_):
        return as_tensor(sample)
    if isinstance(sample, Mapping):
        return {key: default_convert(value) for key, value in sample.items()}
    if isinstance(sample, tuple | list):
        items = [default_convert(item) for item in sample]
        return type(sample)(*items) if hasattr(sample, "_fields") else items
    return sample
