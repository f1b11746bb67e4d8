"""Records of the elementwise ops."""

from zgrad.testing.ops.common import (
    BINARY,
    INTEGERS,
    NOT_A_TENSOR,
    SHAPES_OF_ONE,
    SHAPES_OF_TWO,
    UNARY,
)
from zgrad.testing.ops.records import Call, Op, Values, below, constant, mask, positive, real

_MISFITS = [Call(real(2, 3), real(4)), Call(real(2), "two")]
_POSITIVE = [Call(positive(*shape)) for shape in SHAPES_OF_ONE]
_WITH_NUMBERS = [*BINARY, Call(real(3), 2), Call(real(3), -0.75), Call(below(9, 3), 2.5)]
_INTEGER_PAIRS = [Call(below(9, 6, low=-9), below(5, 6, low=1)), Call(below(9, 6, low=-9), -4)]
_LOGICAL = [Call(mask(2, 3), mask(3)), Call(below(4, 3), below(4, 2, 1))]


_WHOLE = Call(below(3, 4, low=1))


def _unary(names: str, samples: list[Call]) -> list[Op]:
    return Op.each(names, samples, [NOT_A_TENSOR])


def _binary(names: str, samples: list[Call], *refused: Call) -> list[Op]:
    return Op.each(names, samples, [*_MISFITS, *refused])


def _within(low: float, high: float) -> list[Call]:
    return [Call(Values(shape, low, high)) for shape in SHAPES_OF_ONE]


_FLOATS = [Call(real(*a), real(*b)) for a, b in SHAPES_OF_TWO]
_DIVISIONS = [Call(below(30, 6, low=-30), below(9, 6, low=1))]
_NUMBERS = [Call(real(3), 2), Call(below(9, 3, low=1), 1.5)]
_SHIFTS = [
    Call(Values((12,), low, 100, name), Values((12,), -2 * bool(low), bits + 2, name))
    for name, low, bits in [
        ("uint8", 0, 8),
        ("int8", -99, 8),
        ("int16", -99, 16),
        ("int32", -99, 32),
    ]
]


# The calls that each takes, and those that it refuses.


OPS = [
    *_unary("neg abs sign floor ceil square exp expm1 sin", UNARY + INTEGERS),
    *_unary("cos erf relu sigmoid tanh isnan isinf isfinite logical_not clone", UNARY + INTEGERS),
    Op(
        "round",
        [*UNARY, *INTEGERS, Call(real(5), decimals=1), Call(constant(5), decimals=-1)],
        [NOT_A_TENSOR, Call(below(9, 2), decimals=1)],
    ),
    *_unary("log log1p sqrt rsqrt reciprocal", _POSITIVE + INTEGERS),
    *_binary("mul remainder eq ne lt le gt ge", _WITH_NUMBERS + _INTEGER_PAIRS),
    *_binary(
        "add sub",
        [*_WITH_NUMBERS, *_INTEGER_PAIRS, Call(real(3), real(3), alpha=0.5)],
        Call(below(3, 2), below(3, 2), alpha=0.5),
    ),
    *_binary(
        "div",
        [
            *_WITH_NUMBERS,
            *_INTEGER_PAIRS,
            *(
                Call(*call.args, rounding_mode=mode)
                for call in [BINARY[1], *_INTEGER_PAIRS]
                for mode in ("floor", "trunc")
            ),
        ],
        Call(real(2), 2, rounding_mode="up"),
        Call(below(3, 2), 0, rounding_mode="floor"),
    ),
    *_binary("floor_divide", [*_INTEGER_PAIRS, Call(constant(5), 0.3)]),
    *_binary(
        "pow",
        [
            *(Call(positive(*a), real(*b)) for a, b in SHAPES_OF_TWO),
            *(Call(positive(3), power) for power in (0, 1, 2, 3, 0.5, -0.5, -1, 2.5)),
            Call(2.0, real(3)),
            Call(below(5, 4), 3),
            Call(below(3, 9, low=-2), below(3, 9, low=-2)),
        ],
        Call(below(3, 2), -1),
    ),
    *_binary("maximum minimum", [*BINARY, _INTEGER_PAIRS[0]]),
    Op(
        "clamp",
        [
            Call(real(9), -1, 1),
            Call(real(9), min=0),
            Call(real(9), max=0.5),
            Call(real(9), 1, -1),
            Call(real(2, 9), real(9), positive(2, 1)),
            Call(below(9, 5), 2, 5),
            Call(below(9, 5), 2.5),
        ],
        [Call(real(2)), Call(real(2), real(3))],
    ),
    Op(
        "lerp",
        [Call(real(3), real(2, 3), 0.25), Call(real(3), real(3), real(3))],
        [Call(real(2), real(3), 0.5)],
    ),
    *Op.each(
        "addcmul addcdiv",
        [Call(real(2, 3), real(2, 1), positive(3), value=0.5)],
        [Call(real(2), real(3), real(3))],
    ),
    *Op.each(
        "bitwise_and bitwise_or bitwise_xor",
        _LOGICAL,
        [Call(real(2), real(2)), Call(mask(2), mask(3))],
    ),
    Op("bitwise_not", [Call(mask(4)), *INTEGERS], [Call(real(2))]),
    *_binary("logical_and logical_or", _LOGICAL + BINARY),
    *_binary(
        "isclose",
        [Call(real(9), real(9), 0.5, 0.5)],
        Call(real(2), below(3, 2)),
        Call(real(2), real(2), -1.0),
    ),
    Op(
        "where",
        [
            Call(mask(2, 3), real(3), real(2, 1)),
            Call(mask(4), real(4), 0.0),
            Call(mask(3, 2)),
            Call(mask(4), below(5, 4), real(4)),
            Call(mask(0), real(0), real()),
        ],
        [Call(real(2), real(2), real(2)), Call(mask(2), real(3), real(3))],
    ),
    Op(
        "masked_fill",
        [
            Call(real(2, 3), mask(3), 7),
            Call(real(4), mask(4), real()),
            Call(below(5, 4), mask(4), 9),
        ],
        [Call(real(2), real(2), 0), Call(real(2), mask(3), 0), Call(real(2), mask(2), real(2))],
    ),
    *_unary("trunc exp2 atan sinh cosh asinh erfc sinc deg2rad rad2deg", [*_within(-2, 2), _WHOLE]),
    *_unary("signbit isposinf isneginf isreal", [*_within(-2, 2), _WHOLE]),
    *_unary("frac", _within(-2, 2)),
    *_unary("tan asin acos atanh erfinv", [*_within(-0.9, 0.9), Call(below(1, 2))]),
    *_unary("log2 log10 acosh", [*_within(1.2, 4), _WHOLE]),
    *_unary("lgamma digamma", [*_within(0.5, 4), Call(Values((3,), -1.8, -1.2)), _WHOLE]),
    *_unary("logit", [*_within(0.1, 0.9), Call(Values((9,), -0.2, 1.2), eps=0.2)]),
    *_unary("nan_to_num", [*_within(-2, 2), _WHOLE, Call(real(2), 1, posinf=2, neginf=3)]),
    Op(
        "polygamma",
        [
            *(Call(n, Values((3,), 1, 4)) for n in range(4)),
            Call(1, Values((), -0.7, -0.3)),
            Call(2, real(0)),
        ],
        [Call(-1, real(2)), Call(1, 2)],
    ),
    *_binary("hypot logaddexp", _FLOATS),
    *_binary("atan2 fmax fmin", _FLOATS + _DIVISIONS),
    *_binary("copysign clamp_min clamp_max", _FLOATS + _DIVISIONS + _NUMBERS),
    *_binary("xlogy", [*BINARY, *_DIVISIONS, *_NUMBERS, Call(2, positive(3))]),
    *_binary("fmod", [*BINARY, *_DIVISIONS, *_NUMBERS, Call(below(9, 6, low=-9), -4)]),
    *_binary(
        "heaviside", [Call(below(2, 2, 9, low=-1), below(9, 9)), Call(constant(3), constant())]
    ),
    *_binary(
        "logical_xor", [Call(mask(2, 3), mask(3)), Call(below(2, 5), real()), Call(mask(0), mask())]
    ),
    *_binary(
        "gcd lcm",
        [*_DIVISIONS, Call(below(2, 9), below(3, 9, low=-3)), Call(below(9), below(9, 0))],
        _FLOATS[0],
    ),
    *_binary(
        "bitwise_left_shift bitwise_right_shift",
        [
            *_SHIFTS,
            Call(below(9, 2, 3, low=-9), 62),
            Call(below(9, low=-9), below(70)),
            Call(-5, below(4, 3)),
            Call(below(9, 0), 1),
        ],
        _FLOATS[0],
    ),
    # Second names
    *_unary("absolute negative arcsin arccos arctan arcsinh arctanh", _within(-0.9, 0.9)[1:2]),
    *_unary("arccosh", _within(1.2, 4)[1:2]),
    *_binary("subtract multiply divide true_divide", BINARY[1:2]),
    *_unary("fix", [_WHOLE, Call(real(3))]),
    *_binary("arctan2", _DIVISIONS + BINARY[1:2]),
    *_binary("less less_equal greater greater_equal not_equal", [Call(below(3, 9), 1)]),
]
