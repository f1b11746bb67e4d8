"""Products, norms, attention and recurrent layers, each as the node that the NNPA can take."""

import math
from collections.abc import Sequence
from typing import Any

from zgrad.backends.dtypes import DType, finfo, float32
from zgrad.core.compressed_tensor import dense
from zgrad.core.tensor import Tensor
from zgrad.onnx.forms.form import cast, computed, form, node, nodes
from zgrad.onnx.nodes import Unexportable
from zgrad.onnx.sizes import broadcast, same
from zgrad.onnx.trace import current
from zgrad.ops.linalg import contraction, products
from zgrad.ops.nn import activations, attention, linear, low_rank, rope, softmax
from zgrad.ops.nn.losses import classification, reduction
from zgrad.ops.nn.norms import channels, fused, rows
from zgrad.ops.nn.sequence import linear_scan, rnn
from zgrad.ops.promotion import widened
from zgrad.ops.tensor import creation, joining
from zgrad.ops.tensor.sequences import arange


@form(products.matmul, products.mm, products.bmm)
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    if b.ndim == 1:
        return (a @ b[:, None]).squeeze(-1)
    if a.ndim == 1:
        return (a[None] @ b).squeeze(-2)
    shape = (*broadcast(a.shape[:-2], b.shape[:-2]), a.size(-2), b.size(-1))
    if same(a.size(-1), 0):
        return a.new_zeros(shape)
    return computed("MatMul", a, b, shape=shape)


form(products.checked_product)(lambda _op, a, b: a @ b)


@form(contraction._merge_cheapest_pair)
def _merge_first_pair(terms: Any, wanted: Any) -> Any:
    """The cheapest would depend on the dynamic sizes."""
    first, second, *rest = terms
    needed = set(wanted).union(*(term.labels for term in rest))
    return [contraction._merged(first, second, needed), *rest]


form(contraction._is_one)(lambda size: same(size, 1))  # only a fixed size of 1 broadcasts


@form(linear.linear)
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    weight = dense(weight).t()
    if bias is not None and x.ndim == weight.ndim == 2 and x.is_floating_point():
        return computed("Gemm", x, weight, bias, shape=(x.size(0), weight.size(1)))
    return x @ weight if bias is None else x @ weight + bias


@form(linear.linear_activation)
def _linear_activation(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    function = getattr(activations, f"_{activation}", None) or getattr(activations, activation)
    result: Tensor = function(_linear(x, weight, bias))
    return result


@form(low_rank.low_rank_linear)
def _low_rank_linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
) -> Tensor:
    return _linear(x, dense(weight) + scale * up @ down, bias)


@form(softmax._along_dim)
def _softmax(op: str, _kernel: Any, _rule: Any, x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    op_type, x = "Softmax" if op == "softmax" else "LogSoftmax", x.to(dtype=dtype)
    return computed(op_type, x, axis=dim) if x.ndim else computed(op_type, x[None])[0]


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _last_axes(shape: Any) -> list[int]:
    return list(range(-len(shape) if isinstance(shape, Sequence) else -1, 0))


def _by_root_mean_square(x: Tensor, axes: list[int], eps: float) -> Tensor:
    return x / (x.square().mean(axes, True) + eps).sqrt()


def _standardized(x: Tensor, axes: list[int], eps: float) -> Tensor:
    return _by_root_mean_square(x - x.mean(axes, True), axes, eps)


@form(rows.layer_norm)
def _layer_norm(x: Tensor, shape: Any, weight: Any, bias: Any, eps: float) -> Tensor:
    axes = _last_axes(shape)
    if current().opset < 17:
        return _affine(_standardized(widened(x), axes, eps), weight, bias).to(x.dtype)
    weight = x.new_ones(x.shape[axes[0] :]) if weight is None else weight
    parameters = (each.to(x.dtype) for each in (weight, bias) if each is not None)
    return computed("LayerNormalization", x, *parameters, axis=axes[0], epsilon=float(eps))


@form(rows.rms_norm)
def _rms_norm(x: Tensor, shape: Any, weight: Tensor | None, eps: float | None) -> Tensor:
    wide = widened(x)
    eps = finfo(wide.dtype).eps if eps is None else eps
    return _affine(_by_root_mean_square(wide, _last_axes(shape), eps), weight, None).to(x.dtype)


form(rows.normalize)(lambda x, p, dim, eps: x / x.norm(p, dim, True).clamp(min=eps))
form(fused.rms_norm_mul_add)(lambda x, w, more, eps: _rms_norm(x, x.shape[-1:], w, eps) + more)


def _check_measures(mean: Tensor | None) -> None:
    if mean is not None:
        raise Unexportable("updates its running statistics, but a graph has no state")


@form(channels.batch_norm)
def _batch_norm(
    x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, training: bool, _: float, eps: float
) -> Tensor:
    if training:
        _check_measures(mean)
        unit = _standardized(widened(x), [0, *range(2, x.ndim)], eps)
        return channels._affine(unit, weight, bias).to(x.dtype)
    weight = creation.ones_like(mean) if weight is None else weight
    bias = creation.zeros_like(mean) if bias is None else bias
    inputs = (each.to(widened(x).dtype) for each in (x, weight, bias, mean, var))
    return node("BatchNormalization", *inputs, epsilon=float(eps)).to(x.dtype)


@form(channels.group_norm)
def _group_norm(x: Tensor, groups: int, weight: Any, bias: Any, eps: float) -> Tensor:
    unit = _standardized(widened(x).unflatten(1, (groups, -1)).flatten(2), [2], eps)
    return channels._affine(unit.reshape(x.shape), weight, bias).to(x.dtype)


@form(channels.instance_norm)
def _instance_norm(
    x: Tensor, mean: Any, var: Any, weight: Any, bias: Any, measures: bool, _: float, eps: float
) -> Tensor:
    if not measures:
        return _batch_norm(x, mean, var, weight, bias, False, 0, eps)
    _check_measures(mean)
    return _group_norm(x, x.size(1), weight, bias, eps)


form(rope.rope)(rope.composed_rope)


@form(attention.scaled_dot_product_attention)
def _attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, dropout: float, causal: bool, scale: Any, gqa: bool
) -> Tensor:
    if dropout:
        raise Unexportable("has no ONNX form with dropout")
    if gqa and q.ndim > 2 and not same(k.size(-3), q.size(-3)):
        k, v = (x.repeat_interleave(q.size(-3) // x.size(-3), -3) for x in (k, v))
    scores = (q * ((q.size(-1) or 1) ** -0.5 if scale is None else scale)) @ k.mT
    bias, blind = _attention_bias(q, k, mask, causal)
    result = (scores if bias is None else scores + bias).softmax(-1) @ v
    return result if blind is None else result.masked_fill(blind, 0)


@form(fused.attention_layer_norm)
def _attention_layer_norm(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    weight, bias, eps, *options = rest
    return _layer_norm(_attention(q, k, v, *options), v.shape[-1:], weight, bias, eps)


def _attention_bias(q: Tensor, k: Tensor, mask: Any, causal: bool) -> tuple[Any, Any]:
    """What to add to the scores, and the queries that see no key. All layers share these."""
    bias = None
    if mask is not None:
        is_added = mask.is_floating_point()
        bias = mask.to(q.dtype) if is_added else q.new_zeros(()).where(mask, -math.inf)
    if causal:
        ahead = arange(k.size(-2)) > arange(q.size(-2))[:, None]
        bias = (q.new_zeros(()) if bias is None else bias).where(~ahead, -math.inf)
    if mask is None or bias is None:
        return bias, None
    blind = (bias == -math.inf).all(-1, True)
    return bias.masked_fill(blind, 0), blind


@form(reduction.reduced)
def _reduced(losses: Tensor, how: str, shares: Tensor | None) -> Any:
    return losses.sum() / shares.sum() if how == "mean" and shares is not None else NotImplemented


@form(classification.cross_entropy)
def _cross_entropy(
    x: Tensor, target: Tensor, weight: Any, ignored: int, how: str, smoothing: float
) -> Any:
    if target.is_floating_point():
        return NotImplemented
    if smoothing:
        raise Unexportable("has no ONNX form with label_smoothing")
    chances = x.log_softmax(int(x.ndim > 1))
    return classification.nll_loss(chances, target, weight, ignore_index=ignored, reduction=how)


# Each kind's operator and attributes, and where its gates lie among zgrad's.
_RECURRENT: dict[str, tuple[str, dict[str, Any], list[int]]] = {
    "rnn_tanh": ("RNN", {}, [0]),
    "rnn_relu": ("RNN", {}, [0]),
    "gru": ("GRU", {"linear_before_reset": 1}, [1, 0, 2]),
    "lstm": ("LSTM", {}, [0, 3, 1, 2]),
}


def _recurrent_layer(
    kind: str, x: Tensor, initial: Sequence[Tensor], directions: Sequence[rnn.Weights]
) -> list[Tensor]:
    """From (steps, batch, features), the output and the last states (directions, batch, width)."""
    op_type, attributes, gates = _RECURRENT[kind]
    if directions[0].weight_hr is not None:
        raise Unexportable("has no ONNX form with a proj_size")
    (steps, batch, _), (count, width) = x.shape, directions[0].weight_hh.shape

    def stacked(field: str) -> Tensor:
        parts = (getattr(weights, field) for weights in directions)
        whole = joining.stack([creation.zeros(count) if part is None else part for part in parts])
        return whole.unflatten(1, (-1, width))[:, gates].flatten(1, 2).float()

    bias = joining.cat([stacked("bias_ih"), stacked("bias_hh")], 1)
    inputs = x.float(), stacked("weight_ih"), stacked("weight_hh"), bias
    state = (len(directions), batch, width)
    output, *last = nodes(
        op_type,
        (*inputs, None, *(each.float() for each in initial)) if initial else inputs,
        *((shape, float32) for shape in [(steps, *state), *[state] * (1 + (kind == "lstm"))]),
        hidden_size=width,
        direction="bidirectional" if directions[1:] else "forward",
        **({"activations": ["Relu"] * len(directions)} if kind == "rnn_relu" else attributes),
    )
    return [cast(each, x.dtype) for each in (output.transpose(1, 2).flatten(2), *last)]


@form(rnn.run_padded)
def _recurrent_layers(
    _op: str, kind: str, x: Tensor, initial: Any, layers: Any, dropout: float, batch_first: bool
) -> tuple[Tensor, ...]:
    if dropout and layers[1:]:
        raise Unexportable("has no ONNX form with dropout")
    x, last = x.transpose(0, 1) if batch_first else x, []
    for number, directions in enumerate(layers):
        own = [state.narrow(0, number * len(directions), len(directions)) for state in initial]
        x, *states = _recurrent_layer(kind, x, own, directions)
        last.append(states)
    return x.transpose(0, 1) if batch_first else x, *map(joining.cat, zip(*last, strict=True))


@form(rnn.run_cell)
def _recurrent_cell(_op: str, kind: str, x: Tensor, states: Any, weights: rnn.Weights) -> Any:
    _, *last = _recurrent_layer(kind, x[None], [state[None] for state in states], [weights])
    return tuple(state[0] for state in last) if kind == "lstm" else last[0][0]


form(linear_scan.linear_scan)(linear_scan.stepwise)
