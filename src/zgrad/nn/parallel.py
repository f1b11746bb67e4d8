"""Data parallelism, under the name that PyTorch gives it."""

from zgrad.distributed.data_parallel import DistributedDataParallel
from zgrad.nn.data_parallel import DataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]
