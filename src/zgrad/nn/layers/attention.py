"""Attention layers."""

import functools
import math

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor, describe
from zgrad.nn import functional as F
from zgrad.nn import init
from zgrad.nn.layers.linear import Linear
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter
from zgrad.ops.autocasting import lowered
from zgrad.ops.checks import Device, check_floats, check_probability
from zgrad.ops.tensor.creation import from_values, ones
from zgrad.ops.tensor.joining import cat


class RotaryEmbedding(Module):
    """Turns queries or keys through angles that grow with their position.

    At position `p`, feature `i` and feature `i + dim / 2` turn together through the angle
    `p * base ** (-2 * i / dim)`. The layer has no parameters.

    Call it with an `input` of shape (..., length, dim), and the result has the same shape.
    Positions count from `offset`, which is 0 unless you pass it, as you would when decoding with a
    cache.

    Args:
        dim: The width of one head, which must be even.
        base: A positive number. The larger it is, the more slowly the later pairs turn.

    Example:
        >>> rotary = nn.RotaryEmbedding(2)
        >>> rotary(zgrad.tensor([[1.0, 0.0], [1.0, 0.0]]))
        tensor([[1.0000, 0.0000],
                [0.5403, 0.8415]])
        >>> rotary(zgrad.tensor([[1.0, 0.0]]), offset=1)
        tensor([[0.5403, 0.8415]])
    """

    _shown = ("dim", "base")

    def __init__(self, dim: int, base: float = 10000.0) -> None:
        super().__init__()
        if dim <= 0 or dim % 2 or not base > 0:
            raise ValueError(
                f"RotaryEmbedding: dim must be even and base positive, got {dim}, {base}"
            )
        self.dim, self.base = dim, base

    def forward(self, input: Tensor, offset: int = 0) -> Tensor:
        check_floats("RotaryEmbedding", input)
        if input.ndim < 2 or input.size(-1) != self.dim or offset < 0:
            raise RuntimeError(
                f"RotaryEmbedding: expected (..., length, {self.dim}) and an offset of at least 0,"
                f" got {describe(input)} and {offset}"
            )
        end = offset + input.size(-2)
        cos, sin = _angle_tables(self.dim, self.base, 1 << end.bit_length(), input.dtype)
        return F.rope(input, cos[offset:end], sin[offset:end])


@functools.lru_cache(maxsize=8)
def _angle_tables(dim: int, base: float, length: int, dtype: DType) -> tuple[Tensor, Tensor]:
    angles = np.outer(np.arange(length), base ** (-np.arange(0, dim, 2) / dim))
    return from_values(np.cos(angles), dtype), from_values(np.sin(angles), dtype)


def _hide_future(q: Tensor, k: Tensor, scores: Tensor | None) -> Tensor:
    past = ones(q.size(2), k.size(2), dtype=dtypes.bool_).tril()
    return (q.new_zeros(()) if scores is None else scores).where(past, -math.inf)


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends with several heads, and projects the result.

    Its three inputs are of shape (length, batch, embed_dim), in which the batch may be left out. It
    gives a result in the shape of the queries, and the attention weights. Pass `need_weights=False`
    to use flash attention, which never stores them.

    Args:
        embed_dim: The width of the queries and of the result.
        num_heads: The number of heads, which must divide `embed_dim`.
        dropout: The probability of dropping each attention weight, in training.
        bias: Whether the projections have biases.
        add_bias_kv: Whether to append a trained key and value, which no mask hides.
        add_zero_attn: Whether to append a key and a value of zeros, which no mask hides.
        kdim: The width of the keys. The default is `embed_dim`.
        vdim: The width of the values. The default is `embed_dim`.
        batch_first: Whether the inputs and the result have the batch before the length.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> attention = nn.MultiheadAttention(16, num_heads=4, batch_first=True)
        >>> queries, memory = zgrad.ones(2, 5, 16), zgrad.ones(2, 7, 16)
        >>> result, weights = attention(queries, memory, memory)
        >>> result.shape, weights.shape
        (zgrad.Size([2, 5, 16]), zgrad.Size([2, 5, 7]))
    """

    in_proj_weight: Parameter | None
    q_proj_weight: Parameter
    k_proj_weight: Parameter
    v_proj_weight: Parameter
    in_proj_bias: Parameter | None
    bias_k: Parameter | None
    bias_v: Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(f"MultiheadAttention: {num_heads} heads do not divide {embed_dim}")
        check_probability("MultiheadAttention", dropout)
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.batch_first = dropout, batch_first
        self.add_zero_attn = add_zero_attn
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        packed = self.kdim == self.vdim == embed_dim
        for name, shape, wanted, fill in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), packed, init.xavier_uniform_),
            ("q_proj_weight", (embed_dim, embed_dim), not packed, init.xavier_uniform_),
            ("k_proj_weight", (embed_dim, self.kdim), not packed, init.xavier_uniform_),
            ("v_proj_weight", (embed_dim, self.vdim), not packed, init.xavier_uniform_),
            ("in_proj_bias", (3 * embed_dim,), bias, init.zeros_),
            ("bias_k", (1, 1, embed_dim), add_bias_kv, init.xavier_normal_),
            ("bias_v", (1, 1, embed_dim), add_bias_kv, init.xavier_normal_),
        ):
            parameter = blank_parameter(shape, device, dtype) if wanted else None
            self.register_parameter(name, parameter)
            if parameter is not None:
                fill(parameter)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The result and, if needed, the weights (batch, queries, keys), averaged over heads.

        `key_padding_mask` is (batch, keys). `attn_mask` is (queries, keys) or (batch * heads,
        queries, keys). Each is added to the scores, or is true where attending is forbidden.
        """
        batch_dim = 0 if self.batch_first or query.ndim == 2 else 1
        q, k, v = self._project((query, key, value), batch_dim)
        mask = self._score_mask(q, k, attn_mask, key_padding_mask)
        if extras := self._extra_keys_and_values(k):
            mask = _hide_future(q, k, mask) if is_causal else mask
            if mask is not None:
                mask = cat([mask, mask.new_zeros((*mask.shape[:-1], len(extras)))], -1)
            k, v = (cat(parts, 2) for parts in zip((k, v), *extras, strict=True))
            is_causal = False
        dropout = self.dropout if self.training else 0.0

        weights = None
        if need_weights:
            scores = q / math.sqrt(self.head_dim) @ k.mT
            scores = scores if mask is None else scores + lowered(mask)
            scores = _hide_future(q, k, scores) if is_causal else scores
            weights = F.dropout(scores.softmax(-1), dropout)
            heads = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)
        result = self.out_proj(heads.transpose(1, 2).transpose(0, batch_dim).flatten(2))
        if query.ndim == 2:
            return result[0], None if weights is None else weights[0]
        return result, weights

    def _project(self, inputs: tuple[Tensor, Tensor, Tensor], batch_dim: int) -> list[Tensor]:
        """Queries, keys and values as (batch, heads, length, head_dim)."""
        query, key, value = shapes = [list(x.shape) for x in inputs]
        widths = [self.embed_dim, self.kdim, self.vdim]
        if (
            {len(shape) for shape in shapes} not in ({2}, {3})
            or [shape[-1] for shape in shapes] != widths
            or key[:-1] != value[:-1]
            or (len(query) == 3 and key[batch_dim] not in (1, query[batch_dim]))
        ):
            raise RuntimeError(
                f"MultiheadAttention: expected all 2 or all 3 dimensions, widths {widths}, one"
                f" batch size and a value for each key; got {shapes}"
            )
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if self.in_proj_weight is None else self.in_proj_weight.chunk(3)
        biases = (None,) * 3 if self.in_proj_bias is None else self.in_proj_bias.chunk(3)
        return [
            self._split_heads(F.linear(x, weight, bias), batch_dim)
            for x, weight, bias in zip(inputs, weights, biases, strict=True)
        ]

    def _extra_keys_and_values(self, k: Tensor) -> list[list[Tensor]]:
        shape, extras = (len(k), self.num_heads, 1, self.head_dim), []
        if self.bias_k is not None and self.bias_v is not None:
            extras.append([x.view(shape[1:]).expand(shape) for x in (self.bias_k, self.bias_v)])
        if self.add_zero_attn:
            extras.append([k.new_zeros(shape)] * 2)
        return extras

    def _split_heads(self, x: Tensor, batch_dim: int) -> Tensor:
        batched = x.unsqueeze(0) if x.ndim == 2 else x.transpose(0, batch_dim)
        return batched.unflatten(2, (self.num_heads, self.head_dim)).transpose(1, 2)

    def _score_mask(
        self, q: Tensor, k: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None
    ) -> Tensor | None:
        """Both masks as one addend to the scores (batch, heads, queries, keys)."""
        (batch, heads, queries, _), keys = q.shape, k.size(2)
        # Each shape that a mask may have, and the one in which it broadcasts to the scores.
        attn_shapes = [
            ((queries, keys), (queries, keys)),
            ((batch * heads, queries, keys), (batch, heads, queries, keys)),
        ]
        padding_shapes = [((batch, keys), (batch, 1, 1, keys)), ((keys,), (keys,))]
        total = None
        for name, mask, shapes in (
            ("attn_mask", attn_mask, attn_shapes),
            ("key_padding_mask", key_padding_mask, padding_shapes),
        ):
            if mask is None:
                continue
            allowed = [given for given, _ in shapes]
            if not any(len(given) == mask.ndim and given == mask.shape for given in allowed):
                raise RuntimeError(
                    f"MultiheadAttention: {name} must have a shape in {allowed},"
                    f" got {describe(mask)}"
                )
            if not mask.is_floating_point():
                mask = q.new_zeros(mask.shape).masked_fill(mask, -math.inf)
            addend = mask.reshape(next(new for given, new in shapes if len(given) == mask.ndim))
            total = addend if total is None else total + addend
        return total
