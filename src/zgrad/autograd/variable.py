"""The wrapper that tensors needed before PyTorch 0.4."""

from zgrad.core.tensor import Tensor


def Variable(data: Tensor, requires_grad: bool = False) -> Tensor:
    """A new leaf that shares the memory of `data`."""
    return data.detach().requires_grad_(requires_grad)
