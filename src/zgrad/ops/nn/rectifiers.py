"""The rarer activations, which are made of other ops."""

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import check_floats, checked_tensor, real_array
from zgrad.ops.nn.activations import leaky_relu
from zgrad.ops.promotion import as_floating, rounded_once, widened
from zgrad.ops.tensor.creation import zeros_like


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero for each element that is within `lambd` of zero. The others stay."""
    check_floats("hardshrink", input)
    return input.masked_fill(input.abs() <= lambd, 0)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element towards zero by `lambd`, but not past zero."""
    check_floats("softshrink", input)
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, got {lambd}")
    return input - input.clamp(-lambd, lambd)


def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`"""
    return rounded_once(lambda x: x - x.tanh(), as_floating("tanhshrink", input))


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`value` for each element that is at most `threshold`. The others stay."""
    is_low = checked_tensor("threshold", input) <= threshold
    return input.masked_fill_(is_low, value) if inplace else input.masked_fill(is_low, value)


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with random slopes between the bounds in `training`, and else their mean."""
    check_floats("rrelu", input)
    if lower > upper:
        raise RuntimeError(f"rrelu: lower must not be above upper, got {lower} and {upper}")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    slopes = input.new_empty(input.shape).float().uniform_(lower, upper).to(input.dtype)
    slopes = slopes.masked_fill(input > 0, 1)
    return input.mul_(slopes) if inplace else input * slopes


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """`softmax(-input, dim)`"""
    real_array("softmin", input)
    return (-input).softmax(dim, dtype=dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A differentiable draw of a class along `dim`, at the temperature `tau`.

    If `hard`, the result is one-hot, with the soft result's gradient.
    """
    check_floats("gumbel_softmax", logits)
    noise = logits.new_empty(logits.shape).float().exponential_().clamp(min=1e-30).log()
    soft = ((widened(logits) - noise) / tau).softmax(dim)
    if hard:
        chosen = zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1)
        soft = chosen + (soft - soft.detach())
    return soft.to(logits.dtype)
