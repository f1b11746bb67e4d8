"""Dropout. The mask is never stored: its seed makes it again."""

import warnings

from zgrad.backends import kernels
from zgrad.core.generator import Key, default_generator
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_floats, check_probability
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.elementwise.inplace import in_place


def drop(input: Tensor, probability: float, seed: Key) -> Tensor:
    """Linear in `input`, and its own gradient rule."""
    result = kernels.dropout(input._array, probability, seed)
    return record("dropout", result, drop, input, probability, seed)


_drop_ = in_place(drop, saves_operands=False)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero elements at random, and scale the others by `1 / (1 - p)`.

    Args:
        input: Floats of any shape.
        p: The probability of zeroing each element.
        training: With False, nothing changes. In a module, pass `self.training`.
        inplace: Whether to write the result into the input.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.dropout(zgrad.ones(1000), p=0.75).unique()
        tensor([0., 4.])
    """
    array_of("dropout", input)
    check_probability("dropout", p)
    if not training or p == 0:
        return input
    check_floats("dropout", input)
    return (_drop_ if inplace else drop)(input, p, default_generator._next_key())


def _drop_channels(
    op: str, input: Tensor, leading: int, p: float, training: bool, inplace: bool
) -> Tensor:
    """One draw for each position in the `leading` dimensions."""
    check_probability(op, p)
    if not training or p == 0:
        return input
    check_floats(op, input)
    shape = [size if dim < leading else 1 for dim, size in enumerate(input.shape)]
    factors = drop(input.new_ones(shape), p, default_generator._next_key())
    return input.mul_(factors) if inplace else input * factors


def _rank(op: str, input: Tensor, usual: int, *, is_strict: bool = False) -> int:
    """PyTorch only warns of most other ranks, and its own examples pass them."""
    if (rank := array_of(op, input).ndim) not in (usual - 1, usual):
        text = f"{op}: expected {usual - 1} or {usual} dimensions, got {describe(input)}"
        if is_strict or rank < 2:
            raise RuntimeError(text)
        warnings.warn(text, stacklevel=3)
    return rank


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of ([batch,] channels, length)."""
    leading = _rank("dropout1d", input, 3, is_strict=True) - 1
    return _drop_channels("dropout1d", input, leading, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of (batch, channels, [height,] width)."""
    _rank("dropout2d", input, 4)
    return _drop_channels("dropout2d", input, 2, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of ([batch,] channels, depth, height, width)."""
    leading = 2 if _rank("dropout3d", input, 5) == 5 else 1
    return _drop_channels("dropout3d", input, leading, p, training, inplace)


_SATURATION = -1.7580993408473766  # the limit of `selu` at minus infinity


def _alpha_dropout(
    op: str, input: Tensor, leading: int, p: float, training: bool, inplace: bool
) -> Tensor:
    check_probability(op, p)
    if not training or p == 0:
        return input
    check_floats(op, input)
    x = widened(input)
    dropped = _drop_channels(op, x.new_ones(x.shape), leading, p, True, False) == 0
    scale = ((1 - p) * (1 + p * _SATURATION**2)) ** -0.5 if p < 1 else 0
    result = (x.masked_fill(dropped, _SATURATION) - p * _SATURATION) * scale
    return input.copy_(result) if inplace else result.to(input.dtype)


def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """The dropout for `selu`, which keeps a mean of 0 and a variance of 1."""
    leading = array_of("alpha_dropout", input).ndim
    return _alpha_dropout("alpha_dropout", input, leading, p, training, inplace)


def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of (batch, channels, ...)."""
    return _alpha_dropout("feature_alpha_dropout", input, 2, p, training, inplace)
