"""LayerNorm, RMSNorm and scaling to unit length."""

from collections.abc import Sequence
from math import prod

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, Shape
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, record, record_joint, wrap_all
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.checks import array_of, array_or_none, check_floats
from zgrad.ops.composition import differentiate
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import Dims, integers, wrap_dims
from zgrad.ops.tensor.reductions import magnitude, reduced_axes, shrunk
from zgrad.ops.tensor.statistics import centered


def _as_rows(
    op: str, input: Tensor, normalized_shape: Sequence[int], *parameters: Tensor | None
) -> tuple[Tensor, list[Tensor | None]]:
    """The input with its normalised dimensions merged into one, and the parameters to match."""
    check_floats(op, input)
    tail = integers(op, (normalized_shape,))
    if not tail or input._array.shape[-len(tail) :] != tail:
        raise RuntimeError(f"{op}: shape {list(input.shape)} does not end in {list(tail)}")
    for parameter in parameters:
        if parameter is not None and array_of(op, parameter).shape != tail:
            raise RuntimeError(
                f"{op}: weight and bias must have shape {list(tail)}, got {list(parameter.shape)}"
            )
    # A half-precision input may have float32 parameters.
    wide = input.dtype in dtypes.HALVES
    alike = (p for p in parameters if not (wide and p is not None and p.dtype is dtypes.float32))
    check_floats(op, input, *alike)
    if len(tail) == 1:
        return input, list(parameters)
    rows = input.flatten(-len(tail))
    return rows, [p if p is None else p.reshape(prod(tail)) for p in parameters]


def _unflattened(rows: Tensor, like: Tensor) -> Tensor:
    return rows if rows.ndim == like.ndim else rows.view(like.shape)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`input / sqrt(mean(input ** 2) + eps) * weight`, over the trailing `normalized_shape`."""
    x, (weight,) = _as_rows("rms_norm", input, normalized_shape, weight)
    if eps is None:
        eps = dtypes.finfo(dtypes.promote_types(x.dtype, dtypes.float32)).eps
    y, stats = kernels.rms_norm(x._array, array_or_none(weight), eps)
    result = record_joint("rms_norm", y, _rms_norm_backward, (x, weight), x, weight, stats, eps)
    return _unflattened(result, input)


def over_rms(x: Tensor, dims: Shape, eps: float) -> tuple[Tensor, Tensor]:
    """`x / sqrt(mean(x ** 2) + eps)` from simple ops, and 1 over that root."""
    scale = magnitude(x := widened(x), dims).clamp(min=max(eps, 0) ** 0.5)
    unit = x / scale
    factor = ((unit * unit).mean(dims, keepdim=True) + eps / scale / scale).rsqrt()
    return unit * factor, factor / scale


def standardized(x: Tensor, dims: Shape, eps: float) -> Tensor:
    return over_rms(centered(widened(x), dims), dims, eps)[0]


def _rms_norm_composed(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    y, _ = over_rms(x, (-1,), eps)
    return y if weight is None else y * weight


def _rms_norm_backward(
    grad: Tensor, wanted: Wanted, x: Tensor, weight: Tensor | None, stats: Array, eps: float
) -> Grads:
    if grad_mode.enabled:
        return differentiate(_rms_norm_composed, grad, wanted, (x, weight), eps)
    operands = grad._array, x._array, array_or_none(weight), stats
    return wrap_all(kernels.rms_norm_backward(*operands, *wanted))


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Compute `(input - mean) / sqrt(variance + eps) * weight + bias` over the last dimensions.

    Args:
        input: Floats of shape (..., *normalized_shape).
        normalized_shape: The last sizes of the input. The statistics are taken over those
            dimensions.
        weight: The factors, of `normalized_shape`, or None.
        bias: The offsets, of `normalized_shape`, or None.
        eps: A small number that is added to the variance.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.layer_norm(zgrad.tensor([[1.0, 2.0, 6.0], [10.0, 20.0, 60.0]]), [3])
        tensor([[-0.9258, -0.4629,  1.3887],
                [-0.9258, -0.4629,  1.3887]])
    """
    x, (weight, bias) = _as_rows("layer_norm", input, normalized_shape, weight, bias)
    y, stats = kernels.layer_norm(x._array, array_or_none(weight), array_or_none(bias), eps)
    inputs = x, weight, bias
    result = record_joint("layer_norm", y, _layer_norm_backward, inputs, x, weight, stats, eps)
    return _unflattened(result, input)


def _layer_norm_composed(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    return _rms_norm_composed(centered(widened(x), (-1,)), weight, eps)


def _layer_norm_backward(
    grad: Tensor, wanted: Wanted, x: Tensor, weight: Tensor | None, stats: Array, eps: float
) -> Grads:
    if grad_mode.enabled:
        return *differentiate(_layer_norm_composed, grad, wanted[:2], (x, weight), eps), grad
    operands = grad._array, x._array, array_or_none(weight), stats
    return wrap_all(kernels.layer_norm_backward(*operands, *wanted))


def normalize(input: Tensor, p: float = 2.0, dim: Dims = 1, eps: float = 1e-12) -> Tensor:
    """Scale vectors to a norm of 1.

    Args:
        input: Floats of any shape.
        p: The exponent of the norm.
        dim: The dimension along which the vectors lie.
        eps: The least that a vector is divided by, so that zeros stay zeros.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.normalize(zgrad.tensor([[3.0, 4.0], [0.0, 0.0]]))
        tensor([[0.6000, 0.8000],
                [0.0000, 0.0000]])
    """
    check_floats("normalize", input)
    dims = wrap_dims("normalize", dim, input.ndim)
    if p != 2 or len(dims) != 1:
        return _normalize_composed(input, p, dims or None, eps)
    if dims[0] != input.ndim - 1:
        moved = normalize(input.transpose(dims[0], -1), 2, -1, eps)
        return moved.transpose(dims[0], -1).contiguous()
    y = kernels.l2_norm(input._array, eps)
    return record("normalize", y, _l2_norm_backward, input, input, eps)


def _normalize_composed(x: Tensor, p: float, dims: Dims, eps: float) -> Tensor:
    unit, scale = shrunk(x, reduced_axes("normalize", x, dims))
    return (unit / unit.norm(p, dims, keepdim=True).clamp(min=eps / scale)).to(x.dtype)


def _l2_norm_backward(grad: Tensor, x: Tensor, eps: float) -> Tensor | None:
    if grad_mode.enabled:
        return differentiate(_normalize_composed, grad, (True,), (x,), 2, -1, eps)[0]
    return wrap(kernels.l2_norm_backward(grad._array, x._array, eps))
