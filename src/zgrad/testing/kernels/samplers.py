"""For each kernel that a fast backend implements, a function that draws arguments for it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.kernels import activations
from zgrad.backends.storage import Array, Shape, adopt
from zgrad.testing.kernels import cached, compressed, int8_products, spatial
from zgrad.testing.kernels.draws import Draws

Arguments = tuple[Any, ...]
Sampler = Callable[[Draws], Arguments]


def _elementwise(draw: Draws, arity: int, low: float = -6, high: float = 6) -> Arguments:
    shape = draw.shape()
    shapes = [shape, *(draw.broadcastable(shape) for _ in range(arity - 1))]
    return tuple(draw.floats(shape, low, high) for shape in shapes)


def _arithmetic(draw: Draws, low: float = -6, in_place: bool = False) -> Arguments:
    a, b = _elementwise(draw, 2, low)
    b = b if draw.integer(0, 3) else 1.5
    return (a, b) if in_place or draw.flag() else (b, a)


def _copy(draw: Draws) -> Arguments:
    wide = dtypes.float32
    casts = [pair for half in dtypes.HALVES for pair in ((half, wide), (wide, half))]
    to, source = draw.choice([*casts, *casts, *((dtype, dtype) for dtype in dtypes.REAL)])
    shape = draw.shape()

    def filled(shape: Shape, dtype: dtypes.DType) -> Array:
        array = np.empty(shape, dtype._numpy)
        kernels.copy.reference(array, draw.floats(shape, 0, 100))
        return draw.laid_out(array)

    return filled(shape, to), filled(draw.broadcastable(shape) if draw.flag() else shape, source)


def _reduction(draw: Draws, least: int) -> Arguments:
    shape = draw.shape(least=least)
    if not draw.integer(0, 7):  # long enough to be cut into chunks
        shape = draw.choice(
            [(draw.integer(4000, 9000),), (draw.integer(120, 300), draw.size(20, 1))]
        )
    # Lopsided, since a long sum that cancels has no accuracy relative to its result.
    return draw.floats(shape, -1, 3), tuple(axis for axis in range(len(shape)) if draw.flag())


def _product_sizes(draw: Draws) -> list[int]:
    """One of them may span several cache blocks."""
    long_dim = draw.integer(0, 5)
    return [draw.size(900 if dim == long_dim else 40) for dim in range(3)]


def _matmul(draw: Draws) -> Arguments:
    m, k, n = _product_sizes(draw)
    batch = tuple(draw.size(3) for _ in range(draw.integer(0, 2)))
    batches = [batch, draw.broadcastable(batch)]
    if draw.flag():
        batches.reverse()
    return draw.floats((*batches[0], m, k), -1, 1), draw.floats((*batches[1], k, n), -1, 1)


def _grad_matmul(draw: Draws) -> Arguments:
    a, b = _matmul(draw)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    grad = draw.floats(shape, -1, 1)
    return grad, a, b, *draw.choice([(True, True), (True, False), (False, True)])


def _add_matmul(draw: Draws) -> Arguments:
    m, k, n = _product_sizes(draw)
    return draw.floats((m, n)), draw.floats((m, k), -1, 1), draw.floats((k, n), -1, 1)


def _linear(draw: Draws) -> Arguments:
    m, k, n = _product_sizes(draw)
    bias = draw.floats((m, n)) if draw.flag() else draw.maybe_vector(n)
    return draw.floats((m, k), -1, 1), draw.floats((n, k), -1, 1), bias


def _rows(draw: Draws, least_width: int = 0) -> Array:
    return draw.floats((*draw.shape(2), draw.size(150, least_width)))


def _softmax_backward(draw: Draws, forward: Callable[[Array], Array]) -> Arguments:
    x = _rows(draw)
    with np.errstate(divide="ignore"):
        return draw.floats(x.shape), draw.laid_out(forward(x))


def _norm(draw: Draws, parameters: int) -> Arguments:
    x = _rows(draw, 1)
    return x, *(draw.maybe_vector(x.shape[-1]) for _ in range(parameters)), 0.1


def _norm_backward(draw: Draws, forward: Callable[..., Any], parameters: int) -> Arguments:
    x, weight, *rest = _norm(draw, parameters)
    stats = draw.laid_out(forward(x, weight, *rest)[1].astype(np.float32))
    return draw.floats(x.shape), x, weight, stats, *(draw.flag() for _ in range(1 + parameters))


def _rms_norm_mul_add(draw: Draws) -> Arguments:
    x = _rows(draw, 1)
    return x, *(draw.floats(draw.choice([x.shape, x.shape[-1:]])) for _ in range(2)), 0.1


def _embedding(draw: Draws) -> Arguments:
    count = draw.size(300, 1)
    return draw.floats((count, draw.size(70))), draw.integers(draw.shape(2), 0, count)


def _embedding_backward(draw: Draws) -> Arguments:
    weight, ids = _embedding(draw)
    padding = draw.integer(-1, len(weight) - 1)
    return draw.floats((*ids.shape, weight.shape[1])), ids, len(weight), padding


def _dropout_options(draw: Draws) -> Arguments:
    probability, seed = draw.choice([0.0, 0.1, 0.5, 0.0, 1.0]), draw.integer(0, 2**32) * 0xFFFFFFFF
    return probability, adopt(np.array(seed, np.uint64)) if seed % 7 else seed


def _dropout(draw: Draws) -> Arguments:
    shape = draw.shape() if draw.integer(0, 7) else (2, draw.integer(8000, 9000))
    return draw.floats(shape), *_dropout_options(draw)


def _rope(draw: Draws) -> Arguments:
    *batch, half = draw.shape(4, 1)
    angles = draw.broadcastable((*batch, half))
    return draw.floats((*batch, 2 * half)), draw.floats(angles, -1, 1), draw.floats(angles, -1, 1)


def _attention(draw: Draws) -> Arguments:
    batch, kv_heads, group = draw.size(2), draw.size(2, 1), draw.size(3, 1)
    queries, keys, width, value_width = draw.size(110), draw.size(210), draw.size(33), draw.size(33)
    scores = batch, kv_heads * group, queries, keys
    mask_shape = tuple(size if draw.flag() else 1 for size in scores)
    masks: list[Callable[[], Array | None]] = [
        lambda: None,
        lambda: draw.integers(mask_shape, 0, 2, np.bool_),
        lambda: draw.floats(mask_shape),
        lambda: draw.laid_out(
            np.sort(draw.integers((2, keys), 0, queries + 1, np.int32), draw.size(1))
        ),
    ]
    return (
        draw.floats((*scores[:3], width), -1, 1),
        draw.floats((batch, kv_heads, keys, width), -1, 1),
        draw.floats((batch, kv_heads, keys, value_width), -1, 1),
        draw.choice(masks)(),
        draw.flag(),
        draw.choice([0.25, 1.0, -0.5]),
        *_dropout_options(draw),
    )


def _attention_backward(draw: Draws) -> Arguments:
    arguments = _attention(draw)
    with np.errstate(divide="ignore"):
        out, stats = (
            draw.laid_out(x.astype(np.float32)) for x in kernels.attention.reference(*arguments)
        )
    return draw.floats(out.shape, -1, 1), *arguments[:4], out, stats, *arguments[4:]


def _attention_layer_norm(draw: Draws) -> Arguments:
    query, key, value, mask, *options = _attention(draw)
    value = draw.floats((*value.shape[:3], draw.size(33, 1)), -1, 1)
    weight, bias = (draw.maybe_vector(value.shape[3]) for _ in range(2))
    return query, key, value, mask, weight, bias, 0.1, *options


def _cross_entropy(draw: Draws) -> Arguments:
    rows, classes = draw.size(40), draw.size(300, 1)
    ignored = draw.choice([-1, 0])
    targets = draw.integers((rows,), ignored, classes)
    return draw.floats((rows, classes), -9, 9), targets, draw.maybe_vector(classes, 0), ignored


def _cross_entropy_backward(draw: Draws) -> Arguments:
    logits, targets, weight, ignored = _cross_entropy(draw)
    stats = kernels.cross_entropy.reference(logits, targets, weight, ignored)[2].astype(np.float32)
    return draw.floats(targets.shape), logits, targets, weight, adopt(stats), ignored


def _cross_entropy_gradient(draw: Draws) -> Arguments:
    rows, classes = draw.size(40), draw.size(300, 1)
    return draw.floats((rows, classes), -9, 9), draw.integers((rows,), -1, classes), 0.25, -1


def _ctc(draw: Draws) -> Arguments:
    time, batch, longest = draw.size(40), draw.size(4), draw.size(20)
    allowed = draw.integers((batch, 2 * longest + 1), 0, 2)
    skips = draw.laid_out(np.where(allowed, 0, kernels.NEVER).astype(np.float32))
    lengths = (draw.integers((batch,), 0, most + 1) for most in (time, longest))
    return draw.floats((time, *skips.shape), -3, 0), skips, *lengths, draw.flag()


def _linear_scan(draw: Draws) -> Arguments:
    batch, length, heads, rows, width = (draw.size(most) for most in (2, 80, 3, 5, 70))
    keys, corrects = (batch, length, heads, width), draw.flag()
    return (
        draw.floats((batch, heads, rows, width)),
        draw.floats((batch, length, heads, rows)),
        *(draw.floats(keys, low, 1) for low in (-1, -1, 0)),
        *(draw.floats(keys, -0.2, 0.2) if corrects else None for _ in "ab"),
    )


def _linear_scan_backward(draw: Draws) -> Arguments:
    state, value, *keys = _linear_scan(draw)
    return draw.floats(value.shape), draw.floats(state.shape), state, value, *keys


def _adamw_step(draw: Draws) -> Arguments:
    shape = draw.shape()
    state = draw.floats(shape), draw.floats(shape), draw.floats(shape, 0.1, 2)
    decays = draw.choice([(0.0, 0.0), (0.1, 0.0), (0.0, 0.1)])
    steps = adopt(np.array(draw.size(1000), np.float32))
    settings = adopt(np.array([0.01, 0.9, 0.99, 1e-8, *decays, draw.flag()]))
    return *state, steps, draw.floats(shape), settings


def _named(names: str, sampler: Sampler) -> dict[str, Sampler]:
    return dict.fromkeys(names.split(), sampler)


SAMPLERS: dict[str, Sampler] = {
    **_named("neg abs exp relu sigmoid tanh silu gelu gelu_tanh", partial(_elementwise, arity=1)),
    **_named("sign round floor ceil trunc", partial(_elementwise, arity=1)),
    **_named("log sqrt rsqrt", partial(_elementwise, arity=1, low=0.01)),
    **_named("add sub mul maximum minimum", _arithmetic),
    **_named("add_ sub_ mul_", partial(_arithmetic, in_place=True)),
    "div": partial(_arithmetic, low=0.1),
    "div_": partial(_arithmetic, low=0.1, in_place=True),
    **_named("relu_backward silu_backward swiglu", partial(_elementwise, arity=2)),
    **_named("gelu_backward gelu_tanh_backward", partial(_elementwise, arity=2)),
    **_named("sigmoid_backward tanh_backward", partial(_elementwise, arity=2, low=0, high=1)),
    "leaky_relu": lambda draw: (*_elementwise(draw, 1), draw.choice([0.01, 0.5, -2.0])),
    "leaky_relu_backward": lambda draw: (*_elementwise(draw, 2), 0.25),
    **_named("elu softplus", lambda draw: (*_elementwise(draw, 1), draw.choice([1.5, 20.0]))),
    **_named("elu_backward softplus_backward", lambda draw: (*_elementwise(draw, 2), 1.5)),
    "swiglu_backward": partial(_elementwise, arity=3),
    "copy": _copy,
    "sum": partial(_reduction, least=0),
    **_named("amax amin", partial(_reduction, least=1)),
    "matmul": _matmul,
    "grad_matmul": _grad_matmul,
    "add_matmul_": _add_matmul,
    "linear": _linear,
    "linear_activation": lambda draw: (*_linear(draw), draw.choice(list(activations.BY_NAME))),
    **_named("softmax log_softmax", lambda draw: (_rows(draw),)),
    "softmax_backward": partial(_softmax_backward, forward=kernels.softmax.reference),
    "log_softmax_backward": partial(_softmax_backward, forward=kernels.log_softmax.reference),
    "rms_norm": partial(_norm, parameters=1),
    "rms_norm_backward": partial(_norm_backward, forward=kernels.rms_norm.reference, parameters=1),
    "layer_norm": partial(_norm, parameters=2),
    "layer_norm_backward": partial(
        _norm_backward, forward=kernels.layer_norm.reference, parameters=2
    ),
    "embedding": _embedding,
    "embedding_backward": _embedding_backward,
    "dropout": _dropout,
    **_named("rope rope_backward", _rope),
    "attention": _attention,
    "attention_backward": _attention_backward,
    "attention_layer_norm": _attention_layer_norm,
    "cached_attention_": cached.sample,
    "rms_norm_mul_add": _rms_norm_mul_add,
    "cross_entropy": _cross_entropy,
    "cross_entropy_backward": _cross_entropy_backward,
    "cross_entropy_gradient_": _cross_entropy_gradient,
    "ctc": _ctc,
    "linear_scan": _linear_scan,
    "linear_scan_backward": _linear_scan_backward,
    "grad_norm": lambda draw: tuple(_reduction(draw, 0)[0] for _ in range(draw.size(3, 1))),
    "adamw_step": _adamw_step,
    "compressed_matmul": compressed.sample_matmul,
    "expand_rows": compressed.sample_expand_rows,
    "round_rows": int8_products.sample_round_rows,
    "int8_linear": int8_products.sample_linear,
    "add_int8_linear_": int8_products.sample_add_linear,
    **spatial.SAMPLERS,
}
