"""Records of ReLU's relatives, gated units, channel dropout and the timestep embedding."""

import math
from collections.abc import Callable
from typing import Any

from zgrad.testing.ops.records import Call, Op, Values, below, constant, mask, real

_WIDE = Values((3, 7), -8, 8)  # reaches past every kink
_UNARY = [Call(real()), Call(_WIDE), Call(real(0, 2))]
_NOT_FLOATS = [Call(below(3, 2)), Call([1.0])]
_PAIRS = [
    Call(real(2, 3), real(2, 3)),
    Call(real(3), real(2, 1)),
    Call(real(), constant()),
    Call(real(0, 2), real(2)),
]
_BAD_PAIRS = [Call(real(2), real(3)), Call(below(3, 2), below(3, 2))]


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()) / 2
    return x * (1 + (x / math.sqrt(2)).erf()) / 2


def _quick_gelu(x: Any) -> Any:
    return x / (1 + (-1.702 * x).exp())


def _timestep_embedding(framework: Any, steps: Any, dim: int, max_period: float = 1e4) -> Any:
    half = dim // 2
    angles = [steps.double() / max_period ** (i / half) for i in range(half)]
    padding = [steps.double() * 0] * (dim % 2)
    columns = [x.cos() for x in angles] + [x.sin() for x in angles] + padding
    return framework.stack(columns, -1).to((steps * 1.0).dtype)


def _channel_dropout(dims: int, refused: list[Call]) -> Op:
    x = real(2, 3, *[2] * dims)
    fewer = [] if dims == 2 else [Call(real(3, *[2] * dims), 0.4)]
    return Op(
        f"dropout{dims}d",
        [Call(x, 0.0), Call(x, 1.0), Call(x, 0.5, False), Call(real(0, 3, *[2] * dims))],
        [Call(x, 1.5), *refused],
        random_samples=[Call(x, 0.4), *fewer],
    )


def _gate(name: str, activation: Callable[..., Any], *more: Call) -> Op:
    def definition(_: Any, gate: Any, up: Any, **options: Any) -> Any:
        return activation(gate, **options) * up

    return Op(name, [*_PAIRS, *more], _BAD_PAIRS, definition)


FUNCTIONS = [
    *Op.each("selu mish logsigmoid", _UNARY, _NOT_FLOATS),
    *Op.each("hardsigmoid hardswish", _UNARY, _NOT_FLOATS),
    Op("elu", [*_UNARY, Call(_WIDE, 0.3), Call(_WIDE, alpha=-2)], _NOT_FLOATS),
    Op(
        "celu",
        [*_UNARY, Call(_WIDE, 0.3), Call(real(5), alpha=-2)],
        [*_NOT_FLOATS, Call(real(2), 0)],
    ),
    Op(
        "softplus",
        [*_UNARY, Call(_WIDE, 2.5), Call(_WIDE, beta=-0.5, threshold=1), Call(_WIDE, threshold=2)],
        _NOT_FLOATS,
    ),
    Op(
        "hardtanh",
        [*_UNARY, Call(_WIDE, -3, 0.5), Call(below(9, 5), min_val=2, max_val=4)],
        [Call([1.0]), Call(mask(2)), Call(real(2), 1, -1)],
    ),
    Op("relu6", [*_UNARY, Call(below(9, 8, low=-3))], [Call([1.0]), Call(mask(2))]),
    Op("softsign", [*_UNARY, Call(below(3, 4))], [Call([1.0])]),
    Op(
        "prelu",
        [
            Call(real(2, 3, 2), real(3)),
            Call(real(2, 3), real(3)),
            Call(real(5), real(1)),
            Call(real(), real()),
            Call(real(0, 2), real(2)),
        ],
        [Call(real(2, 3), real(2)), Call(real(3), real(3)), Call(real(2, 3), real(1, 3))],
    ),
    Op("quick_gelu", _UNARY, _NOT_FLOATS, lambda _, x: _quick_gelu(x)),
    Op(
        "softcap",
        [Call(*call.args, 3.0) for call in _UNARY],
        [Call(real(2), 0), Call(real(2), math.inf), Call(below(3, 2), 1)],
        lambda _, x, cap: cap * (x / cap).tanh(),
    ),
    Op(
        "glu",
        [Call(real(3, 4)), Call(real(2, 3), 0), Call(real(2, 4, 3), dim=-2), Call(real(0, 2))],
        [Call(real(2, 3)), Call(real()), Call(real(2), 1), Call(below(3, 2))],
    ),
    _gate("reglu", lambda x: x * (x > 0)),
    _gate("geglu", _gelu, Call(real(7), real(7), approximate="tanh")),
    _gate("quick_geglu", _quick_gelu),
    _channel_dropout(1, [Call(real(2, 2, 2, 2))]),
    _channel_dropout(2, []),
    _channel_dropout(3, []),
    Op(
        "timestep_embedding",
        [
            Call(below(1000, 4), 8),
            Call(real(2, 2), 5, max_period=100),
            Call(real(), 2),
            Call(real(0), 4),
            Call(constant(2), 1),
        ],
        [Call(real(2), 0), Call(real(2), 2.0), Call(real(2), 4, 0), Call([1], 4)],
        _timestep_embedding,
    ),
]
