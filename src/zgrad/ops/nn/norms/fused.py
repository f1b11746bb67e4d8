"""Norms that share one kernel, and one node of the tape, with what comes before or after them."""

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, broadcast_view
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, record_joint, recorded_parents, wrap_all
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_low
from zgrad.ops.checks import array_of, array_or_none, check_floats, named_sizes
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.attention import Options, composed_attention, prepare_attention
from zgrad.ops.nn.norms.rows import layer_norm, over_rms
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import check_broadcasts_to


def rms_norm_mul_add(
    input: Tensor, weight: Tensor, addend: Tensor, eps: float | None = None
) -> Tensor:
    """Compute `rms_norm(input) * weight + addend` over the last dimension, in one kernel.

    Args:
        input: Floats of shape (..., width).
        weight: The factors, which broadcast to `input`. They are usually of shape (width,).
        addend: A bias or a residual, which broadcasts to `input`.
        eps: A small number that is added to the mean square. The default is the machine epsilon of
            float32, or of float64 for such an input.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> x = zgrad.tensor([[3.0, 4.0]])
        >>> F.rms_norm_mul_add(x, zgrad.ones(2), x)
        tensor([[3.8485, 5.1314]])
    """
    op = "rms_norm_mul_add"
    check_floats(op, input, weight, addend)
    if not input.ndim:
        raise RuntimeError(f"{op}: expected at least 1 dimension, got {describe(input)}")
    shape = input._array.shape

    def row_or_whole(operand: Tensor) -> Array:
        check_broadcasts_to(op, array_of(op, operand).shape, shape)
        return broadcast_view(operand._array, shape if operand.ndim > 1 else shape[-1:])

    if eps is None:
        eps = dtypes.finfo(dtypes.promote_types(input.dtype, dtypes.float32)).eps
    operands = input._array, row_or_whole(weight), row_or_whole(addend)
    y, stats = kernels.rms_norm_mul_add(*operands, float(eps))
    saved = input, weight, stats, eps
    return record_joint(op, y, _rms_norm_mul_add_backward, (input, weight, addend), *saved)


def _rms_norm_mul_add_backward(
    grad: Tensor, wanted: Wanted, x: Tensor, weight: Tensor, stats: Array, eps: float
) -> Grads:
    if not grad_mode.enabled and weight.shape == x.shape[-1:]:
        operands = grad._array, x._array, weight._array, stats
        return *wrap_all(kernels.rms_norm_backward(*operands, *wanted[:2])), grad
    (unit, scale), weighted = over_rms(x, (-1,), eps), widened(grad) * weight
    grad_x = scale * (weighted - unit * (weighted * unit).mean(-1, keepdim=True))
    return grad_x, grad * unit, grad


@autocast_low
def attention_layer_norm(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Apply `scaled_dot_product_attention`, then `layer_norm` to each head's result.

    The two run as one kernel, unless the mask requires grad.

    Args:
        query: The queries, of shape (..., heads, queries, width).
        key: The keys, of shape (..., heads, keys, width).
        value: The values, of shape (..., heads, keys, value_width).
        weight: The norm's factors, of shape (value_width,), or None.
        bias: The norm's offsets, of shape (value_width,), or None.
        eps: A small number that is added to the variance.
        attn_mask: A mask that broadcasts to (..., heads, queries, keys). A bool mask is true where
            attending is allowed, and a float mask is added to the scores.
        dropout_p: The probability of dropping each attention weight. Pass 0 when evaluating.
        is_causal: Whether query `i` sees only the keys up to and including key `i`.
        scale: The factor of the scores. The default is `1 / sqrt(width)`.
        enable_gqa: Whether keys and values may have fewer heads, each of which is then shared by a
            group of consecutive query heads.

    Returns:
        A tensor of shape (..., heads, queries, value_width).

    Example:
        >>> query, key, value = zgrad.randn(3, 2, 4, 5, 8)
        >>> fused = F.attention_layer_norm(query, key, value)
        >>> apart = F.layer_norm(F.scaled_dot_product_attention(query, key, value), [8])
        >>> fused.shape, zgrad.allclose(fused, apart, atol=1e-4)
        (zgrad.Size([2, 4, 5, 8]), True)
    """
    op = "attention_layer_norm"
    q, k, v, mask, options, shape = prepare_attention(
        op, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    check_floats(op, q, weight, bias)
    layout = "value_width"
    named_sizes(op, value=(v, f"b h n {layout}"), weight=(weight, layout), bias=(bias, layout))
    inputs = q, k, v, weight, bias
    if recorded_parents((mask,)):  # a learned bias, for which the kernel has no gradient
        return _composed(*inputs, mask, eps, options).reshape(shape)
    optional = array_or_none(mask), array_or_none(weight), array_or_none(bias)
    arrays = q._array, k._array, v._array, *optional
    out, *kept = kernels.attention_layer_norm(*arrays, float(eps), *options)
    saved = *inputs, mask, eps, options, tuple(kept)
    result = record_joint(op, out, _attention_layer_norm_backward, inputs, *saved)
    return result if len(shape) == 4 else result.reshape(shape)


def _composed(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    eps: float,
    options: Options,
) -> Tensor:
    return layer_norm(composed_attention(q, k, v, mask, options), v.shape[3:], weight, bias, eps)


def _attention_layer_norm_backward(
    grad: Tensor,
    wanted: Wanted,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    eps: float,
    options: Options,
    kept: tuple[Array, ...],
) -> Grads:
    if grad_mode.enabled:
        return differentiate(_composed, grad, wanted, (q, k, v, weight, bias), mask, eps, options)
    norm_stats, attended, stats = kept
    inner, *parameters = kernels.layer_norm_backward(
        grad._array, attended, array_or_none(weight), norm_stats, any(wanted[:3]), *wanted[3:]
    )
    if inner is None:
        return wrap_all((None, None, None, *parameters))
    operands = inner, q._array, k._array, v._array, array_or_none(mask), attended, stats
    return wrap_all((*kernels.attention_backward(*operands, *options), *parameters))
