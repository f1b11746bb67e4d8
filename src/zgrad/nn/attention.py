"""PyTorch's choice among its attention kernels. zgrad has one, which computes the same."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    """The names of PyTorch's attention kernels."""

    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3


def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend],
    set_priority: bool = False,  # noqa: ARG001
) -> AbstractContextManager[None]:
    """A block in which attention runs as it always does."""
    listed = backends if isinstance(backends, Sequence) else [backends]
    if not all(isinstance(backend, SDPBackend) for backend in listed):
        raise TypeError(f"sdpa_kernel: expected one SDPBackend or several, got {backends!r}")
    return nullcontext()
