"""PyTorch's wrapper for several GPUs."""

from collections.abc import Sequence
from typing import Any

from zgrad.nn.module import Module


class DataParallel(Module):
    """Holds a model as `module` and calls it, as PyTorch's does where there is no GPU.

    zgrad's kernels use every core anyway. For several processes, see `DistributedDataParallel`.
    """

    def __init__(self, module: Module, device_ids: Sequence[int] | None = None) -> None:
        if device_ids:
            raise RuntimeError(f"DataParallel: zgrad's only device is 'cpu', got {device_ids}")
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)
