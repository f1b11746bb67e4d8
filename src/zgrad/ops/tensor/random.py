"""Random tensors. Each function draws from `generator`, or else from the default one."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Shape
from zgrad.core.generator import Generator, default_generator
from zgrad.core.interop import check_values
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.aliasing import check_writable
from zgrad.ops.checks import Device, Example, array_of, check_each, check_floats, check_inexact
from zgrad.ops.promotion import Operand, checked_operand, common_dtype
from zgrad.ops.shapes import Sizes, check_broadcasts_to, common_shape, integers, new_shape, one_way
from zgrad.ops.tensor.creation import chosen_dtype, from_values, placement_keywords
from zgrad.ops.tensor.elementwise.inplace import overwrite


def sampled(
    generator: Generator | None,
    draw: Callable[..., Any],
    dtype: DType,
    requires_grad: bool = False,
    given: Sequence[Tensor] = (),
) -> Tensor:
    """What `draw` makes of a NumPy generator and the `given` values. A replay draws it anew."""
    return from_values((generator or default_generator)._sample(draw, *given), dtype, requires_grad)


def integer_limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest of an integer dtype, or of bool."""
    return (0, 1) if dtype is dtypes.bool_ else (dtypes.iinfo(dtype).min, dtypes.iinfo(dtype).max)


def last_exact_integer(dtype: DType) -> int:
    """How far `dtype` can count without skipping a number."""
    if dtype._has_gradients:
        return int(2 / dtypes.finfo(dtype).eps)
    return integer_limits(dtype)[1]


def _working_type(dtype: DType) -> Any:
    return np.float64 if dtype is dtypes.float64 else np.float32


def _paired(parts: Any) -> Any:
    return parts[0] + 1j * parts[1]


def _uniform(shape: Shape, dtype: DType, stream: Any) -> Any:
    if dtype.is_complex:
        return _paired(_uniform((2, *shape), dtype.to_real(), stream))
    values = stream.random(shape, _working_type(dtype))
    if dtype in dtypes.HALVES:  # round down, or some would reach 1
        step = dtypes.finfo(dtype).eps / 2
        values = np.floor(values / step) * step
    return values


def _normal(shape: Shape, dtype: DType, stream: Any) -> Any:
    if dtype.is_complex:  # the parts share the unit variance
        return _paired(_normal((2, *shape), dtype.to_real(), stream)) * math.sqrt(0.5)
    return stream.standard_normal(shape, _working_type(dtype))


def _sampler(
    op: str, draw: Callable[..., Any], summary: str, example: Example
) -> Callable[..., Tensor]:
    def sample(
        *sizes: Sizes,
        size: Sequence[int] | None = None,
        generator: Generator | None = None,
        dtype: DType | None = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        dtype = chosen_dtype(op, dtype, device)
        if not dtype._has_gradients:
            raise RuntimeError(f"{op}: expected a floating-point or complex dtype, got {dtype}")
        shape = new_shape(op, one_way(op, sizes, size))
        return sampled(generator, lambda stream: draw(shape, dtype, stream), dtype, requires_grad)

    sample.__name__ = op
    sample.__doc__ = f"""Draw a tensor from {summary}.

    Args:
        *sizes: The shape, one size at a time or as a sequence.
        size: The same shape, given by name.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.
        dtype: A floating-point or complex dtype, or None for the default dtype.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A new tensor of that shape.

    Example:
        >>> x = zgrad.{op}(100, 100)
        >>> {example[0]}
        {example[1]}
    """
    return placement_keywords(sample)


rand = _sampler(
    "rand", _uniform, "the uniform distribution on [0, 1)", ("round(x.mean().item(), 1)", "0.5")
)
randn = _sampler(
    "randn", _normal, "the standard normal distribution", ("round(x.std().item(), 1)", "1.0")
)


def rand_like(input: Tensor, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`rand`, in `input`'s shape and dtype."""
    return rand(array_of("rand_like", input).shape, dtype=dtype or input.dtype, **options)


def randn_like(input: Tensor, *, dtype: DType | None = None, **options: Any) -> Tensor:
    """`randn`, in `input`'s shape and dtype."""
    return randn(array_of("randn_like", input).shape, dtype=dtype or input.dtype, **options)


@placement_keywords
def randint(
    *args: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draw whole numbers from `low` up to, but not including, `high`, all equally likely.

    Args:
        *args: Either `high, size` or `low, high, size`, unless they are given by name.
        low: The smallest possible value. The default is 0.
        high: The bound, which is never drawn.
        size: The shape of the result, as a tuple or a list.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.
        dtype: The dtype of the result. The default is int64.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A new tensor of shape `size`.

    Example:
        >>> dice = zgrad.randint(1, 7, (1000,))
        >>> dice.unique()
        tensor([1, 2, 3, 4, 5, 6])
    """
    given = [*args, *(value for value in (low, high, size) if value is not None)]
    if len(given) not in (2, 3) or not isinstance(given[-1], tuple | list):
        raise TypeError(f"randint: expected (high, size) or (low, high, size), got {given}")
    low, high = (0, *integers("randint", given[:-1]))[-2:]
    dtype = chosen_dtype("randint", dtype, device, dtypes.int64)
    if low >= high:
        raise RuntimeError(f"randint: low must be below high, got {low} and {high}")
    if not dtype._has_gradients:
        least, most = integer_limits(dtype)
        if low < least or high > most + 1:
            raise RuntimeError(f"randint: the range from {low} to {high} does not fit in {dtype}")
    words = np.uint64 if high > 2**63 else np.int64
    shape = new_shape("randint", given[-1:])
    return sampled(
        generator, lambda stream: stream.integers(low, high, shape, words), dtype, requires_grad
    )


@placement_keywords
def randperm(
    n: int, *, generator: Generator | None = None, dtype: DType | None = None, device: Device = None
) -> Tensor:
    """Put the numbers from 0 to `n - 1` in a random order.

    Args:
        n: How many numbers there are.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.
        dtype: The dtype of the result. The default is int64.
        device: Only "cpu" or None is accepted.

    Returns:
        A vector of shape (n,).

    Example:
        >>> order = zgrad.randperm(5)
        >>> sorted(order.tolist())
        [0, 1, 2, 3, 4]
    """
    (count,) = new_shape("randperm", (n,))
    dtype = chosen_dtype("randperm", dtype, device, dtypes.int64)
    if count - 1 > last_exact_integer(dtype):
        raise RuntimeError(f"randperm: {dtype} cannot hold every number below {count}")
    return sampled(generator, lambda stream: stream.permutation(count), dtype)


def bernoulli(input: Tensor, *, generator: Generator | None = None) -> Tensor:
    """Ones with the given probabilities, and otherwise zeros."""
    check_floats("bernoulli", input)
    text = "bernoulli: every probability must be between 0 and 1"
    check_each(input, lambda p: (p >= 0) & (p <= 1), text)
    return sampled(generator, lambda rng, p: rng.random(p.shape) < p, input.dtype, given=[input])


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draw indices, each with a probability in proportion to its weight.

    Args:
        input: Weights of shape (classes,) or (rows, classes). They must not be negative, and need
            not sum to 1.
        num_samples: The number of draws from each row.
        replacement: Whether an index may be drawn again.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.

    Returns:
        Indices as int64, of shape (num_samples,) or (rows, num_samples).

    Example:
        >>> zgrad.multinomial(zgrad.tensor([0.0, 0.0, 3.0]), 4, replacement=True)
        tensor([2, 2, 2, 2])
    """
    check_floats("multinomial", input)
    if input.ndim not in (1, 2) or num_samples < 1:
        raise RuntimeError(f"multinomial: cannot draw {num_samples} from {describe(input)}")
    shape, needed = (*input.shape[:-1], num_samples), 1 if replacement else num_samples

    def check(weights: Any) -> None:
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise RuntimeError("multinomial: a weight is negative, infinite or NaN")
        if np.any(np.count_nonzero(weights, -1) < needed):
            raise RuntimeError(f"multinomial: each row needs at least {needed} positive weights")

    def draw(rng: Any, weights: Any) -> Any:
        rows = np.atleast_2d(weights.astype(np.float64))
        picks = [rng.choice(len(row), num_samples, replacement, row / row.sum()) for row in rows]
        return np.reshape(picks, shape)

    check_values(check, input)
    return sampled(generator, draw, dtypes.int64, given=[input])


def uniform_(
    self: Tensor, a: float = 0.0, b: float = 1.0, /, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers uniform on [a, b)."""
    check_inexact("uniform_", self)
    if not (math.isfinite(b - a) and a <= b):
        raise RuntimeError(f"uniform_: expected finite bounds in order, got {a} and {b}")
    if b - a > dtypes.finfo(dtypes.promote_types(self.dtype.to_real(), dtypes.float32)).max:
        raise RuntimeError(f"uniform_: the range from {a} to {b} is too wide for {self.dtype}")
    low = complex(a, a) if self.is_complex() else float(a)
    draw = partial(_uniform, self.shape, self.dtype)
    values = sampled(generator, lambda rng: draw(rng) * float(b - a) + low, self.dtype)
    return overwrite("uniform_", self, values)


def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with normally distributed numbers."""
    check_inexact("normal_", self)
    if not std >= 0:
        raise RuntimeError(f"normal_: std cannot be negative, got {std}")
    centre = complex(mean, mean) if self.is_complex() else float(mean)
    draw = partial(_normal, self.shape, self.dtype)
    values = sampled(generator, lambda rng: draw(rng) * float(std) + centre, self.dtype)
    return overwrite("normal_", self, values)


def _numbers(op: str, value: Operand) -> Tensor:
    operand = checked_operand(op, value)
    if not isinstance(operand, Tensor):
        return from_values(np.float64(operand), dtypes.float64)
    check_floats(op, operand)
    return operand.detach().double()


def _require(op: str, holds: bool, expectation: str) -> None:
    if not holds:
        raise RuntimeError(f"{op}: expected {expectation}")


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
    check_each(spread, lambda x: x >= 0, "normal: expected a std that is not negative")
    given = centre, spread
    return sampled(generator, lambda rng, *x: rng.normal(*x, shape), dtype, requires_grad, given)


def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson-distributed counts, with the given rates."""
    check_floats("poisson", input)
    rates = _numbers("poisson", input)
    check_each(rates, lambda x: (x >= 0) & (x <= 1e18), "poisson: expected rates from 0 to 1e18")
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
    op = "bernoulli_"
    chances = _numbers(op, p)
    check_broadcasts_to(op, chances.shape, self._array.shape)
    check_each(chances, lambda p: (p >= 0) & (p <= 1), f"{op}: expected probabilities from 0 to 1")
    return _fill(op, self, lambda rng, shape, p: rng.random(shape) < p, generator, chances)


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
