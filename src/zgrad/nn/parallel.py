"""Data parallelism, under the name that PyTorch gives it."""

from zgrad.distributed.data_parallel import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
