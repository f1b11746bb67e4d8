"""Further random tensors. Each draws from `generator`, or else from the default one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zgrad.autograd.generator import Generator
from zgrad.autograd.interop import check_values
from zgrad.autograd.ops.aliasing import check_writable
from zgrad.autograd.ops.checks import (
    array_of,
    check_broadcasts_to,
    check_floats,
    common_shape,
    integers,
    new_shape,
)
from zgrad.autograd.ops.creation import Device, chosen_dtype, from_values
from zgrad.autograd.ops.inplace import overwrite
from zgrad.autograd.ops.promotion import Operand, checked_operand, common_dtype
from zgrad.autograd.ops.random import integer_limits, last_exact_integer, sampled
from zgrad.autograd.tensor import Tensor
from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType


def _numbers(op: str, value: Operand) -> Tensor:
    operand = checked_operand(op, value)
    if not isinstance(operand, Tensor):
        return from_values(np.float64(operand), dtypes.float64)
    check_floats(op, operand)
    return operand.detach().double()


def _require(op: str, holds: Any, expectation: str) -> None:
    if not np.all(holds):
        raise RuntimeError(f"{op}: expected {expectation}")


def _require_within(op: str, values: Tensor, most: float, expectation: str) -> None:
    check_values(lambda x: _require(op, (x >= 0) & (x <= most), expectation), values)


def normal(
    mean: Operand,
    std: Operand = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Normally distributed numbers: in the shape of `mean` and `std`, or in `size` for numbers."""
    centre, spread = _numbers("normal", mean), _numbers("normal", std)
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: expected either a tensor for mean or std, or a size")
    shape = common_shape("normal", centre.shape, spread.shape, new_shape("normal", (size or (),)))
    dtype = chosen_dtype("normal", dtype, device, common_dtype(*tensors, 0.0))
    _require("normal", dtype.is_floating_point, f"a floating-point dtype, got {dtype}")
    check_values(lambda x: _require("normal", x >= 0, "a std that is not negative"), spread)
    given = centre, spread
    return sampled(generator, lambda rng, *x: rng.normal(*x, shape), dtype, requires_grad, given)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson-distributed counts, with the given rates."""
    check_floats("poisson", input)
    rates = _numbers("poisson", input)
    _require_within("poisson", rates, 1e18, "rates from 0 to 1e18")
    return sampled(generator, lambda rng, x: rng.poisson(x), input.dtype, given=[rates])


def _whole_numbers(
    op: str, like: Tensor, dtype: DType, low: int | None, high: int | None, generator: Any
) -> Tensor:
    least, most = integer_limits(dtypes.int64 if dtype.is_floating_point else dtype)
    low, high = integers(op, (low or 0, last_exact_integer(dtype) + 1 if high is None else high))
    _require(op, least <= low < high <= most + 1, f"a range within {dtype}, got [{low}, {high})")
    shape, words = like.shape, np.int64 if least else np.uint64
    return sampled(generator, lambda rng: rng.integers(low, high, shape, words), dtype)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint_like(input, low=0, high)`: `randint`, in `input`'s shape and dtype."""
    op = "randint_like"
    array_of(op, input)
    low, high = (0, low) if high is None else (low, high)
    if high is None:
        raise TypeError(f"{op}: expected high, or low and high")
    dtype = chosen_dtype(op, dtype, device, input.dtype)
    return _whole_numbers(op, input, dtype, low, high, generator).requires_grad_(requires_grad)


def random_(
    self: Tensor,
    first: int | None = None,
    /,
    to: int | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """`random_(from=0, to)`: fill with whole numbers below `to`, or any that the dtype holds."""
    low, high = (0, first) if to is None else (first, to)
    values = _whole_numbers("random_", self, self.dtype, low, high, generator)
    return overwrite("random_", self, values)


def _fill(
    op: str, target: Tensor, draw: Callable[..., Any], generator: Generator | None, *given: Tensor
) -> Tensor:
    check_writable(op, target)
    shape = target.shape
    values = sampled(generator, lambda rng, *x: draw(rng, shape, *x), target.dtype, given=given)
    return overwrite(op, target, values)


def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability `p`, and otherwise zeros."""
    chances = _numbers("bernoulli_", p)
    check_broadcasts_to("bernoulli_", chances.shape, self._array.shape)
    _require_within("bernoulli_", chances, 1, "probabilities from 0 to 1")
    return _fill(
        "bernoulli_", self, lambda rng, shape, p: rng.random(shape) < p, generator, chances
    )


def geometric_(self: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with counts of the trials up to a first success, which has probability `p`."""
    _require("geometric_", 0 < p < 1, f"a probability between 0 and 1, got {p}")
    return _fill("geometric_", self, lambda rng, shape: rng.geometric(p, shape), generator)


def _fill_floats(
    op: str, target: Tensor, scale: float, draw: Callable[..., Any], generator: Generator | None
) -> Tensor:
    check_floats(op, target)
    _require(op, scale > 0, f"a positive rate or scale, got {scale}")
    return _fill(op, target, draw, generator)


def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fill with exponentially distributed numbers, whose mean is `1 / lambd`."""
    return _fill_floats(
        "exponential_", self, lambd, lambda rng, shape: rng.exponential(1 / lambd, shape), generator
    )


def log_normal_(
    self: Tensor, mean: float = 1, std: float = 2, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers whose logarithms are normally distributed."""
    return _fill_floats(
        "log_normal_", self, std, lambda rng, shape: rng.lognormal(mean, std, shape), generator
    )


def cauchy_(
    self: Tensor, median: float = 0, sigma: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fill with Cauchy-distributed numbers."""

    def draw(rng: Any, shape: Sequence[int]) -> Any:
        return median + sigma * rng.standard_cauchy(shape)

    return _fill_floats("cauchy_", self, sigma, draw, generator)
