"""Switches for PyTorch's GPU kernels. Scripts may set them, and nothing reads them."""

from types import SimpleNamespace

__all__ = ["is_built", "matmul"]

matmul = SimpleNamespace(allow_tf32=False)


def is_built() -> bool:
    """Always false."""
    return False
