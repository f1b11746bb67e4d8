"""Communication that backward sees through, and layers that are divided among ranks."""

from zgrad.distributed.nn import functional
from zgrad.distributed.nn.linear import ColumnParallelLinear, RowParallelLinear
from zgrad.distributed.nn.shards import (
    parallel_all_reduce,
    parallel_copy,
    parallel_gather,
    parallel_split,
)

__all__ = [
    "ColumnParallelLinear", "RowParallelLinear", "functional", "parallel_all_reduce",
    "parallel_copy", "parallel_gather", "parallel_split",
]  # fmt: skip
