"""Records of the functions that a plain transformer is made of."""

from typing import Any

from zgrad.testing.ops.records import Call, Op, below, constant, mask, real

_UNARY = [Call(real()), Call(real(2, 5)), Call(real(0, 2))]
_NOT_FLOATS = [Call(below(3, 2)), Call([1.0])]
_LINEAR = [
    Call(real(2, 3), real(4, 3), real(4)),
    Call(real(3), real(2, 3)),
    Call(real(2, 2, 3), constant(2, 3), real(2)),
    Call(constant(2, 3), real(2, 3)),
    Call(real(0, 3), real(2, 3), real(2)),
]
_BAD_LINEAR = [
    Call(real(2, 3), real(3, 4)),
    Call(real(2, 3), real(4, 3), real(3)),
    Call(below(3, 2, 3), real(4, 3)),
]
_NORMS = [
    Call(real(2, 5), (5,)),
    Call(real(3, 2, 5), (5,), real(5), eps=0.1),
    Call(real(2, 3, 2), (3, 2), real(3, 2)),
    Call(constant(2, 5), [5], real(5)),
    Call(real(0, 4), (4,), real(4)),
]
_BAD_NORMS = [Call(real(2, 3), (2,)), Call(real(2, 3), (3,), real(2)), Call(below(3, 3), (3,))]
_CLASS_LOSSES = [
    Call(real(4, 3), below(3, 4)),
    Call(real(3), below(3)),
    Call(real(6, 3), below(3, 6), constant(3), ignore_index=1),
    Call(real(2, 3, 4), below(3, 2, 4), reduction="none", ignore_index=0),
    Call(real(4, 3), below(3, 4), constant(3), reduction="sum"),
    Call(real(0, 3), below(3, 0), reduction="sum"),
]
_BAD_CLASS_LOSSES = [
    Call(real(4, 3), below(3, 5)),
    Call(real(4, 3), below(9, 4, low=3)),
    Call(real(4, 3), below(0, 4, low=-2)),
    Call(real(4, 3), real(4)),
    Call(real(4, 3), below(3, 4), constant(2)),
    Call(real(4, 3), below(3, 4), reduction="max"),
]
_QUERY, _KEY, _VALUE = real(2, 2, 3, 4), real(2, 2, 5, 4), real(2, 2, 5, 2)
_QKV = _QUERY, _KEY, _VALUE
_GROUPED = real(1, 4, 3, 2), real(1, 2, 3, 2), real(1, 2, 3, 2)


def _linear_activation(framework: Any, *args: Any, activation: str) -> Any:
    functional = framework.nn.functional
    product = functional.linear(*args)
    if activation == "gelu_tanh":
        return functional.gelu(product, approximate="tanh")
    return getattr(functional, activation)(product)


def _rope(framework: Any, x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return framework.cat([first * cos - second * sin, second * cos + first * sin], -1)


FUNCTIONS = [
    Op("relu", _UNARY, _NOT_FLOATS[1:]),
    Op("leaky_relu", [*_UNARY, Call(real(9), -1.5)], _NOT_FLOATS),
    Op("silu", _UNARY, _NOT_FLOATS),
    Op(
        "gelu",
        [*_UNARY, Call(real(9), approximate="tanh")],
        [*_NOT_FLOATS, Call(real(2), approximate="erf")],
    ),
    Op(
        "swiglu",
        [Call(real(2, 3), real(2, 3)), Call(real(3), real(2, 1)), Call(constant(3), real(3))],
        [Call(real(2), real(3))],
        definition=lambda framework, gate, up: framework.nn.functional.silu(gate) * up,
    ),
    *Op.each(
        "softmax log_softmax",
        [Call(real(2, 5), -1), Call(real(3, 2, 4), 0), Call(real(), 0), Call(real(2, 0), 1)],
        [Call(real(2, 3), 2), Call(below(3, 2), 0)],
    ),
    Op(
        "linear",
        [*_LINEAR, Call(real(2, 3), real(3)), Call(real(2, 3), real(4, 3), real(2, 1))],
        _BAD_LINEAR,
    ),
    Op(
        "linear_activation",
        [
            Call(*call.args, activation=name)
            for call in _LINEAR[::2]
            for name in ("relu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")
        ],
        [
            *(Call(*call.args, activation="relu") for call in _BAD_LINEAR),
            Call(real(3), real(2, 3), activation="step"),
        ],
        definition=_linear_activation,
    ),
    Op("rms_norm", [Call(*call.args, eps=1e-3) for call in _NORMS], _BAD_NORMS),
    Op(
        "layer_norm",
        [
            *_NORMS,
            Call(real(2, 5), (5,), real(5), real(5)),
            Call(constant(2, 5), (5,), None, real(5)),
        ],
        [*_BAD_NORMS, Call(real(2, 3), (3,), None, real(2))],
    ),
    Op(
        "embedding",
        [
            Call(below(4, 2, 5), real(4, 3)),
            Call(below(4), real(4, 3)),
            Call(below(4, 0), real(4, 3)),
        ],
        [
            Call(below(9, 2, low=4), real(4, 3)),
            Call(below(0, 2, low=-2), real(4, 3)),
            Call(real(2), real(4, 3)),
            Call(below(4, 2), real(4)),
            Call(below(4, 2), real(4, 3), 4),
        ],
    ),
    Op(
        "one_hot",
        [Call(below(4, 2, 3)), Call(below(4, 3), 6)],
        [Call(below(5, 2, low=3), 3), Call(real(2), 3)],
    ),
    Op(
        "dropout",
        [Call(real(2, 3), 0.0), Call(real(2, 3), 1.0), Call(real(2, 3), 0.5, False)],
        [Call(real(2), 1.5)],
        random_samples=[Call(real(4, 5), 0.3), Call(real())],
    ),
    Op(
        "rope",
        [
            Call(real(2, 3, 4), constant(3, 2), constant(3, 2)),
            Call(real(2, 3, 4), real(3, 2), real(3, 2)),
        ],
        [Call(real(3, 5), real(3, 2), real(3, 2)), Call(real(3, 4), real(3, 4), real(3, 4))],
        definition=_rope,
    ),
    Op(
        "scaled_dot_product_attention",
        [
            Call(*_QKV),
            Call(*_QKV, is_causal=True, scale=0.3),
            Call(*_QKV, mask(3, 5)),
            Call(*_QKV, mask(2, 1, 3, 1)),
            Call(*_QKV, constant(2, 1, 1, 5)),
            Call(*_QKV, real(2, 3, 5)),
            Call(*_GROUPED, is_causal=True, enable_gqa=True),
            Call(real(3, 4), real(2, 4), real(2, 3)),
            Call(real(2, 3, 2), real(2, 4, 2), real(2, 4, 2), mask(2, 1, 4)),
            Call(real(2, 2, 1, 2, 2), real(2, 2, 3, 2), real(1, 3, 2), mask(2, 1, 1, 2, 3)),
            Call(real(1, 2, 0, 4), real(1, 2, 3, 4), real(1, 2, 3, 4)),
        ],
        [
            Call(_QUERY, _VALUE, _VALUE),
            Call(real(3, 4), real(5, 4), real(3, 4)),
            Call(*_QKV, mask(5, 3)),
            Call(*_QKV, below(2, 3, 5)),
            Call(*_GROUPED),
            Call(real(4), real(4), real(4)),
            Call(_QUERY, real(3, 2, 5, 4), real(3, 2, 5, 4)),
        ],
        random_samples=[Call(*_QKV, mask(3, 5), 0.4, True)],
    ),
    Op(
        "mse_loss",
        [
            Call(real(2, 3), real(2, 3), reduction=how, weight=weight)
            for how in ("mean", "sum", "none")
            for weight in (None, constant(2, 3))
        ],
        [Call(real(2), real(3)), Call(real(2), real(2), reduction="max")],
    ),
    Op("nll_loss", _CLASS_LOSSES, _BAD_CLASS_LOSSES),
    Op(
        "cross_entropy",
        [
            *_CLASS_LOSSES,
            *(Call(*call.args, **call.kwargs, label_smoothing=0.2) for call in _CLASS_LOSSES),
            Call(real(4, 3), real(4, 3)),
            Call(real(2, 3, 2), constant(2, 3, 2), constant(3), label_smoothing=0.1),
        ],
        [*_BAD_CLASS_LOSSES, Call(real(4, 3), below(3, 4), label_smoothing=2.0)],
    ),
]
