"""Comparing pairs of vectors."""

from zgrad.backends import dtypes
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_off
from zgrad.ops.checks import array_of, check_floats
from zgrad.ops.nn.linear import linear
from zgrad.ops.promotion import rounded_once, widened
from zgrad.ops.shapes import common_shape, wrap_dim
from zgrad.ops.tensor.reductions import shrunk
from zgrad.ops.tensor.sequences import triu_indices


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along `dim`. Each length counts as at least `eps`."""
    op = "cosine_similarity"
    shape = common_shape(op, array_of(op, x1).shape, array_of(op, x2).shape)
    dim, dtype = wrap_dim(op, dim, len(shape)), dtypes.promote_types(x1.dtype, x2.dtype)
    check_floats(op, x1.to(dtype))
    if eps < 0:
        raise RuntimeError(f"{op}: eps cannot be negative, got {eps}")

    def direction(x: Tensor) -> Tensor:
        x, scale = shrunk(x.to(dtype).expand(shape), (dim,) if shape else ())
        length = x.norm(2, dim, keepdim=True)
        # As in PyTorch, a length that is raised to eps keeps its gradient.
        return x / (length + (eps / scale - length.detach()).relu())

    return (direction(x1) * direction(x2)).sum(dim).to(dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The p-norm of `x1 - x2 + eps`, along the last dimension."""
    op = "pairwise_distance"
    common_shape(op, array_of(op, x1).shape, array_of(op, x2).shape)
    return rounded_once(lambda a, b: (a - b + float(eps)).norm(p, -1, keepdim), x1, x2)


@autocast_off
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[o] @ input2 + bias[o]`: (..., m), (..., n), (outputs, m, n), (outputs)."""
    for operand in (input1, input2, weight):
        check_floats("bilinear", operand, input1, bias)
    if (
        weight.ndim != 3
        or (input1.shape[-1:], input2.shape[-1:]) != (weight.shape[1:2], weight.shape[2:])
        or input1.shape[:-1] != input2.shape[:-1]
        or (bias is not None and bias.shape != weight.shape[:1])
    ):
        shapes = [list(x.shape) for x in (input1, input2, weight, bias) if x is not None]
        raise RuntimeError(
            f"bilinear: expected (..., m), (..., n), (outputs, m, n) and (outputs), got {shapes}"
        )
    partial = linear(widened(input2), widened(weight).flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (partial * input1.unsqueeze(-2)).sum(-1)
    return (result if bias is None else result + bias).to(weight.dtype)


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The p-norm distance between each two rows: (n, width) -> (n * (n - 1) / 2,)."""
    check_floats("pdist", input)
    if input.ndim != 2 or not p >= 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, got {describe(input)} and {p}")
    first, second = triu_indices(len(input), len(input), 1).unbind()
    return rounded_once(lambda x: (x[first] - x[second]).norm(p, 1), input)
