"""Running totals along a dimension, and products. Integers and booleans accumulate as int64."""

import math
from collections.abc import Callable

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.core.tape import Output, record
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops import shapes
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_dtype
from zgrad.ops.promotion import Operand, as_floating, rounded_once, widened
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.padding import pad_constant
from zgrad.ops.tensor.reductions import ValuesAndIndices
from zgrad.ops.tensor.views import with_a_dim


def accumulator(op: str, input: Tensor, dtype: DType | None) -> Tensor:
    is_whole = array_of(op, input).dtype.kind in "bui"
    if dtype is None:
        return input.long() if is_whole else input
    return input.to(check_dtype(op, dtype))


def _scan(op: str, input: Tensor, dim: int, scan: Callable[[Tensor, int], Tensor]) -> Tensor:
    dim = shapes.wrap_dim(op, dim, input.ndim)
    return scan(input, dim) if input.ndim else scan(input.view(1), 0).view(())


def _running_sum(input: Tensor, dim: int, backwards: bool = False) -> Tensor:
    sums = kernels.cumsum(input._array, dim, backwards)
    return record("cumsum", sums, _running_sum, input, dim, not backwards)


@shapes.numpy_keywords
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Compute the running sum along a dimension. Integers and booleans add up as int64.

    Args:
        input: A tensor of any shape.
        dim: The dimension to sum along.
        dtype: A dtype to cast `input` to first.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> zgrad.tensor([1, 2, 3, 4]).cumsum(0)
        tensor([ 1,  3,  6, 10])
    """
    return _scan("cumsum", accumulator("cumsum", input, dtype), dim, _running_sum)


def _shifted(input: Tensor, dim: int, places: int, filler: float) -> Tensor:
    """Element i along `dim` moves to i + `places`."""
    amounts = [(places, -places, 0) if d == dim else (0, 0, 0) for d in range(input.ndim)]
    return pad_constant("shift", input, amounts, filler)


def _discounted_tail_sums(terms: Tensor, factors: Tensor, dim: int) -> Tensor:
    """`s[i] = terms[i] + factors[i] * s[i + 1]`, by doubling. Nothing is divided, so zeros do."""
    reach = 1
    while reach < terms.size(dim):
        terms = terms + factors * _shifted(terms, dim, -reach, 0)
        factors = factors * _shifted(factors, dim, -reach, 0)
        reach *= 2
    return terms


def _running_product(input: Tensor, dim: int) -> Tensor:
    products = kernels.cumprod(input._array, dim)
    return record("cumprod", products, _cumprod_backward, input, input, Output(products), dim)


def _cumprod_backward(grad: Tensor, x: Tensor, products: Tensor, dim: int) -> Tensor:
    tails = _discounted_tail_sums(widened(grad), _shifted(widened(x), dim, -1, 0), dim)
    return _shifted(products, dim, 1, 1) * tails


@shapes.numpy_keywords
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The product of the elements so far along `dim`."""
    return _scan("cumprod", accumulator("cumprod", input, dtype), dim, _running_product)


@shapes.numpy_keywords
@autocast_float32
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along `dim`, or of all elements."""
    if dim is not None:
        dim = shapes.wrap_dim("prod", dim, array_of("prod", input).ndim)
    input = accumulator("prod", input, dtype)
    if dim is None or not input.ndim:
        whole = prod(input.flatten(), 0, dtype=input.dtype)
        return whole.view([1] * input.ndim) if keepdim else whole
    kept = record("prod", kernels.prod(input._array, (dim,)), _prod_backward, input, input, dim)
    return kept if keepdim else kept.squeeze(dim)


def _prod_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    def product_before(factors: Tensor) -> Tensor:
        return _running_product(_shifted(widened(factors), dim, 1, 1), dim)

    return grad * (product_before(x) * product_before(x.flip(dim)).flip(dim))


def _running_logsumexp(input: Tensor, dim: int) -> Tensor:
    totals = kernels.logcumsumexp(input._array, dim)
    return record("logcumsumexp", totals, _logcumsumexp_backward, input, input, dim)


def _logcumsumexp_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    """Relative to the running maximum, since large totals are too coarse to subtract from `x`."""
    peaks = cummax(x.detach(), dim).values

    def ratio(part: Tensor, whole: Tensor) -> Tensor:
        return (part - where(whole == -math.inf, 0, whole)).exp()

    terms, decays = ratio(x, peaks), ratio(_shifted(peaks, dim, 1, -math.inf), peaks)
    sums = _discounted_tail_sums(terms.flip(dim), decays.flip(dim), dim).flip(dim)
    shares = grad / where(sums == 0, 1, sums)
    return terms * _discounted_tail_sums(shares, _shifted(decays, dim, -1, 0), dim)


@shapes.numpy_keywords
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """`log(cumsum(exp(input)))`, without overflow."""
    shapes.wrap_dim("logcumsumexp", dim, array_of("logcumsumexp", input).ndim)
    input = as_floating("logcumsumexp", input)
    return _scan("logcumsumexp", widened(input), dim, _running_logsumexp).to(input.dtype)


def _running_extreme(op: str, input: Tensor, dim: int, largest: bool) -> ValuesAndIndices:
    dim = shapes.wrap_dim(op, dim, array_of(op, input).ndim)
    positions = kernels.running_extreme(with_a_dim(input)._array, dim, largest)
    indices = wrap(positions.reshape(input.shape))
    return ValuesAndIndices(input.gather(dim, indices), indices)


@shapes.numpy_keywords
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """(values, indices) of the latest largest element so far along `dim`."""
    return _running_extreme("cummax", input, dim, largest=True)


@shapes.numpy_keywords
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """(values, indices) of the latest smallest element so far along `dim`."""
    return _running_extreme("cummin", input, dim, largest=False)


@shapes.numpy_keywords
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it along `dim`, `n` times over."""
    dim = shapes.existing_dim("diff", dim, array_of("diff", input))
    if shapes.whole_number("diff", "n", n) < 0:
        raise RuntimeError(f"diff: n cannot be negative, got {n}")
    parts = [part for part in (prepend, input, append) if part is not None]
    sizes = [array_of("diff", part).shape for part in parts]
    if len({(len(shape), shape[:dim], shape[dim + 1 :]) for shape in sizes}) > 1:
        raise RuntimeError(f"diff: cannot join shapes {list(map(list, sizes))} along dim {dim}")
    result = cat(parts if n else [input], dim)
    for _ in range(n):
        later = result[shapes.along(dim, slice(1, None))]
        earlier = result[shapes.along(dim, slice(-1))]
        result = later ^ earlier if result.dtype is dtypes.bool_ else later - earlier
    return result


def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The area under `y` along `dim`, whose points are at `x`, or else `dx` apart: 1 by default."""
    return _trapezoids("trapezoid", Tensor.sum, y, x, dx, dim)


def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` up to each point but the first."""
    return _trapezoids("cumulative_trapezoid", cumsum, y, x, dx, dim)


def _trapezoids(
    op: str, total: Callable[..., Tensor], y: Tensor, x: Tensor | None, dx: float | None, dim: int
) -> Tensor:
    dim = shapes.existing_dim(op, dim, array_of(op, y))
    if x is None:
        widths: Operand = 1 if dx is None else dx
    elif dx is not None or array_of(op, x).ndim < 1:
        raise TypeError(f"{op}: expected either dx, or x with at least 1 dimension")
    else:
        x = x.view(len(x), *[1] * (y.ndim - dim - 1)) if x.ndim == 1 else x
        x = x[(None,) * (y.ndim - x.ndim)]
        if not shapes.broadcasts_to(x.shape, y.shape) or x.size(dim) != y.size(dim):
            raise RuntimeError(f"{op}: {describe(x)} are not the points of {describe(y)}")
        widths = diff(x, dim=dim)
    left, right = y[shapes.along(dim, slice(-1))], y[shapes.along(dim, slice(1, None))]
    return rounded_once(
        lambda a, b, width: total((a / 2 + b / 2) * width, dim), left, right, widths
    )
