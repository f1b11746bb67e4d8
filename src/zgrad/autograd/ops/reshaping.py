"""Changing a tensor's own shape in place, and XLA's and ggml's forms of broadcasting."""

from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec

from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.checks import array_of, check_broadcasts_to, new_shape, wrap_dims
from zgrad.autograd.tensor import Tensor, describe, move

P = ParamSpec("P")


def reshaping_in_place(
    view: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place form of a view op that keeps every element: the tensor becomes that view."""
    op = f"{view.__name__}_"

    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if self.requires_grad and (self.is_leaf or not grad_mode.enabled):
            raise RuntimeError(
                f"{op}: the tape cannot follow a change of shape to a leaf that requires grad, or"
                f" under no_grad(); use {view.__name__}()"
            )
        result = view(self, *args, **kwargs)
        move(self, result._array)
        old, self._node = self._node, result._node
        if old is not None and self._node is not None:  # retain_grad follows the tensor
            self._node.keeper, old.keeper = old.keeper, None
        self._grad = None if self._grad is None else view(self._grad, *args, **kwargs)
        return self

    method.__name__, method.__doc__ = op, f"`{view.__name__}`, in place."
    return method


def broadcast_in_dim(input: Tensor, size: Sequence[int], dims: Sequence[int]) -> Tensor:
    """A view in shape `size`, whose dimension `dims[i]` is `input`'s i-th. XLA's BroadcastInDim."""
    op = "broadcast_in_dim"
    shape = new_shape(op, (size,))
    places = wrap_dims(op, list(dims), len(shape))
    if not len(dims) == len(places) == array_of(op, input).ndim:
        raise RuntimeError(f"{op}: expected a place for each dim of {describe(input)}, got {dims}")
    padded = input[(..., *[None] * (len(shape) - input.ndim))]
    spread = padded.movedim([*range(input.ndim)], places)
    check_broadcasts_to(op, spread._array.shape, shape)
    return spread.expand(shape)


def sum_tiles(input: Tensor, size: Sequence[int]) -> Tensor:
    """The sum of the tiles of shape `size` that make up `input`. ggml's REPEAT_BACK."""
    op = "sum_tiles"
    shape = new_shape(op, (size,))
    padded = (1,) * (array_of(op, input).ndim - len(shape)) + shape
    pairs = list(zip(input.shape, padded, strict=False))
    if len(padded) > input.ndim or any(whole % part if part else whole for whole, part in pairs):
        raise RuntimeError(f"{op}: {describe(input)} is not made of tiles of shape {list(shape)}")
    tiles = input.reshape([n for whole, part in pairs for n in (whole // (part or 1), part)])
    return tiles.sum([*range(0, tiles.ndim, 2)], dtype=input.dtype).view(shape)
