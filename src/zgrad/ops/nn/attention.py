"""Scaled dot-product attention."""

import math
from typing import NamedTuple

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.storage import Array, Shape, adopt
from zgrad.core.generator import Key, default_generator
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Output, Wanted, record_joint, recorded_parents, wrap_all
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_off, lowered
from zgrad.ops.checks import array_of, array_or_none, check_floats, check_probability
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.dropout import drop
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import broadcasts_to, common_shape, wrap_dim
from zgrad.ops.tensor.creation import ones
from zgrad.ops.tensor.sequences import arange

_OP = "scaled_dot_product_attention"


class Options(NamedTuple):
    causal: bool
    scale: float
    probability: float
    seed: Key


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Compute `softmax(query @ key.mT * scale + mask) @ value`.

    The scores are never stored, so memory grows with the length and not with its square, unless the
    mask requires grad. A query that may see no key gives zeros.

    Args:
        query: The queries, of shape (..., heads, queries, width).
        key: The keys, of shape (..., heads, keys, width).
        value: The values, of shape (..., heads, keys, value_width).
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
        >>> query = key = zgrad.zeros(1, 3, 4)  # equal scores, so each result is a mean
        >>> value = zgrad.tensor([[[1.0], [2.0], [6.0]]])
        >>> F.scaled_dot_product_attention(query, key, value, is_causal=True).flatten()
        tensor([1.0000, 1.5000, 3.0000])
    """
    q, k, v, mask, options, shape = prepare_attention(
        _OP, query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    if recorded_parents((mask,)):  # a learned bias, for which the kernel has no gradient
        result = composed_attention(q, k, v, mask, options)
    else:
        result = _fused_attention(q, k, v, mask, options)
    return result if len(shape) == 4 else result.reshape(shape)


def packed_attention(
    query: Tensor, key: Tensor, value: Tensor, spans: Tensor, dropout: float, scale: float | None
) -> Tensor:
    """Over rows that lie end to end. `spans` is int32 (2, keys), as the kernel defines it."""
    q, k, v, _, options, _ = prepare_attention(
        "packed_attention", query, key, value, None, dropout, False, scale, True
    )
    return _fused_attention(q, k, v, spans, options)


def _fused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: Options
) -> Tensor:
    if context.accelerator and options.probability and isinstance(options.seed, int):
        # A plan serves every call whose other arguments are equal, so the seed goes in an array.
        options = options._replace(seed=adopt(np.array(options.seed, np.uint64)))
    out, stats = kernels.attention(q._array, k._array, v._array, array_or_none(mask), *options)
    saved = q, k, v, mask, Output(out), stats, options
    return record_joint(_OP, out, _attention_backward, (q, k, v), *saved)


def prepare_attention(
    op: str,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Options, Shape]:
    """The checked operands in the kernel's four dimensions, its options, and the result's shape."""
    if context.autocast:
        query, key, value = lowered((query, key, value))
    check_floats(op, query, key, value)
    check_probability(op, dropout_p)
    batch, heads, kv_heads = _leading_sizes(op, query, key, value, enable_gqa)
    q = _four_dims(query, batch, heads)
    k, v = _four_dims(key, batch, kv_heads), _four_dims(value, batch, kv_heads)
    rank = max(query.ndim, key.ndim, value.ndim)
    leading = (*batch, heads, q.size(2))[-(rank - 1) :]
    scores = (*leading, k.size(2))
    mask = None if attn_mask is None else _four_dim_mask(op, attn_mask, q, batch, scores)
    options = Options(
        bool(is_causal),
        1 / math.sqrt(q.size(3) or 1) if scale is None else float(scale),
        float(dropout_p),
        default_generator._next_key() if dropout_p else 0,
    )
    return q, k, v, mask, options, (*leading, v.size(3))


def _leading_sizes(
    op: str, query: Tensor, key: Tensor, value: Tensor, gqa: bool
) -> tuple[Shape, int, int]:
    """The common batch shape, the number of query heads and the number of key heads."""
    q, k, v = shapes = [x._array.shape for x in (query, key, value)]

    def mismatch(expectation: str) -> RuntimeError:
        return RuntimeError(f"{op}: {expectation}; got query {[*q]}, key {[*k]} and value {[*v]}")

    if min(map(len, shapes)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise mismatch("keys must be as wide as queries and as many as values")
    try:
        batch = common_shape(op, *(shape[:-3] for shape in shapes))
        (kv_heads,) = common_shape(op, (1,), k[-3:-2], v[-3:-2])
    except RuntimeError:
        raise mismatch("the leading sizes must broadcast") from None
    (heads,) = q[-3:-2] or (1,)
    if heads == 1:
        heads = kv_heads
    if not kv_heads or heads % kv_heads or not (gqa or kv_heads in (1, heads)):
        raise mismatch("heads must match or, with enable_gqa, key heads must divide query heads")
    return batch, heads, kv_heads


def _four_dims(x: Tensor, batch: Shape, heads: int) -> Tensor:
    shape = (*batch, heads, *x._array.shape[-2:])
    if len(shape) == 4 and x._array.shape == shape:
        return x
    return x.expand(shape).reshape(math.prod(batch), *shape[-3:])


def _check_mask(op: str, mask: Tensor, like: Tensor, scores: Shape) -> None:
    shape = array_of(op, mask).shape
    dtype_fits = mask.dtype in (dtypes.bool_, dtypes.float32, like.dtype)
    if not dtype_fits or not broadcasts_to(shape, scores):
        raise RuntimeError(
            f"{op}: the mask must be bool or {like.dtype._name}, and broadcast to"
            f" {list(scores)}; got {describe(mask)}"
        )


def _four_dim_mask(op: str, mask: Tensor, query: Tensor, batch: Shape, scores: Shape) -> Tensor:
    _check_mask(op, mask, query, scores)
    shape = mask._array.shape
    if mask.is_floating_point():
        mask = mask.to(dtypes.promote_types(mask.dtype, query.dtype))
    padded = (1, 1, 1, 1, *shape)
    if len(batch) <= 1 or len(shape) <= 3:
        return mask.reshape(padded[-4:])
    return _four_dims(mask, batch, padded[-3])


def _masked(scores: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return scores
    if mask.dtype is dtypes.int32:  # the spans of packed rows
        numbers = arange(scores.size(2))[:, None]
        mask = (mask[0] <= numbers) & (numbers < mask[1])
    return scores + mask if mask.is_floating_point() else scores.where(mask, -math.inf)


def _softmax_or_zeros(scores: Tensor, dim: int) -> Tensor:
    blind = (scores == -math.inf).all(dim, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(dim).masked_fill(blind, 0)


def masked_softmax(
    input: Tensor, mask: Tensor | None = None, dim: int = -1, *, scale: float = 1.0
) -> Tensor:
    """Compute `softmax(input * scale + mask)`, with zeros for a row that is masked throughout.

    Args:
        input: The scores, as floats of any shape.
        mask: A tensor that broadcasts to `input`. A bool mask is true where an element takes part,
            and a float mask is added to the scaled scores.
        dim: The dimension along which the results sum to 1.
        scale: The factor that multiplies the scores before they are masked.

    Returns:
        The probabilities, in the shape of `input`.

    Example:
        >>> mask = zgrad.tensor([[True, True, False], [False, False, False]])
        >>> F.masked_softmax(zgrad.ones(2, 3), mask)
        tensor([[0.5000, 0.5000, 0.0000],
                [0.0000, 0.0000, 0.0000]])
    """
    op = "masked_softmax"
    check_floats(op, input)
    dim = wrap_dim(op, dim, input.ndim)
    if mask is not None:
        _check_mask(op, mask, input, input._array.shape)
    scores = _masked(widened(input) * float(scale), mask)
    return _softmax_or_zeros(scores, dim).to(input.dtype)


@autocast_off
def composed_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: Options, cap: float | None = None
) -> Tensor:
    k, v = (widened(x).repeat_interleave(q.size(1) // x.size(1), 1) for x in (k, v))
    scores = widened(q) @ k.mT * options.scale
    scores = _masked(scores if cap is None else (scores / cap).tanh() * cap, mask)
    if options.causal:
        scores = _masked(scores, ones(scores.shape[2:], dtype=dtypes.bool_).tril())
    weights = _softmax_or_zeros(scores, -1).to(v.dtype)
    if options.probability:
        weights = drop(weights, options.probability, options.seed)
    return (weights @ v).to(q.dtype)


def _attention_backward(
    grad: Tensor,
    wanted: Wanted,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    out: Tensor,
    stats: Array,
    options: Options,
) -> Grads:
    if grad_mode.enabled:
        return differentiate(composed_attention, grad, wanted, (q, k, v), mask, options)
    operands = grad._array, q._array, k._array, v._array, array_or_none(mask), out._array, stats
    return wrap_all(kernels.attention_backward(*operands, *options))
