"""Records of the further elementwise ops, and of the further random ones."""

from typing import Any

from zgrad.testing.op_records import Call, Named, Op, Values, below, constant, mask, positive, real

_SHAPES = [(), (5,), (2, 3), (0, 2)]
_PAIRS = [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2,)), ((2,), ()), ((0, 2), (1, 2))]
_NOT_A_TENSOR = [Call([1.0, 2.0])]
_MISFITS = [Call(real(2, 3), real(4)), Call(real(2), "two")]
_WHOLE = Call(below(3, 4, low=1))


def _within(low: float, high: float) -> list[Call]:
    return [Call(Values(shape, low, high)) for shape in _SHAPES]


_UNARY = {
    "trunc exp2 atan sinh cosh asinh erfc sinc deg2rad rad2deg": [*_within(-2, 2), _WHOLE],
    "signbit isposinf isneginf isreal": [*_within(-2, 2), _WHOLE],
    "frac": _within(-2, 2),
    "tan asin acos atanh erfinv": [*_within(-0.9, 0.9), Call(below(1, 2))],
    "log2 log10 acosh": [*_within(1.2, 4), _WHOLE],
    "lgamma digamma": [*_within(0.5, 4), Call(Values((3,), -1.8, -1.2)), _WHOLE],
    "logit": [*_within(0.1, 0.9), Call(Values((9,), -0.2, 1.2), eps=0.2)],
    "nan_to_num": [*_within(-2, 2), _WHOLE, Call(real(2), 1, posinf=2, neginf=3)],
}

_FLOATS = [Call(real(*a), real(*b)) for a, b in _PAIRS]
_POSITIVE = [Call(real(*a), positive(*b)) for a, b in _PAIRS]
_INTEGERS = [Call(below(30, 6, low=-30), below(9, 6, low=1))]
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

_BINARY = {
    "hypot logaddexp": _FLOATS,
    "atan2 fmax fmin": _FLOATS + _INTEGERS,
    "copysign clamp_min clamp_max": _FLOATS + _INTEGERS + _NUMBERS,
    "xlogy": [*_POSITIVE, *_INTEGERS, *_NUMBERS, Call(2, positive(3))],
    "fmod": [*_POSITIVE, *_INTEGERS, *_NUMBERS, Call(below(9, 6, low=-9), -4)],
    "heaviside": [Call(below(2, 2, 9, low=-1), below(9, 9)), Call(constant(3), constant())],
    "logical_xor": [Call(mask(2, 3), mask(3)), Call(below(2, 5), real()), Call(mask(0), mask())],
    "gcd lcm": [*_INTEGERS, Call(below(2, 9), below(3, 9, low=-3)), Call(below(9), below(9, 0))],
    "bitwise_left_shift bitwise_right_shift": [
        *_SHIFTS,
        Call(below(9, 2, 3, low=-9), 62),
        Call(below(9, low=-9), below(70)),
        Call(-5, below(4, 3)),
        Call(below(9, 0), 1),
    ],
}
_INTEGERS_ONLY = ("gcd", "lcm", "bitwise_left_shift", "bitwise_right_shift")

# The calls that each takes, and those that it refuses.
_SECOND_NAMES = {
    "absolute negative arcsin arccos arctan arcsinh arctanh": (
        _within(-0.9, 0.9)[1:2],
        _NOT_A_TENSOR,
    ),
    "arccosh": (_within(1.2, 4)[1:2], _NOT_A_TENSOR),
    "subtract multiply divide true_divide": (_POSITIVE[1:2], _MISFITS),
    "fix": ([_WHOLE, Call(real(3))], _NOT_A_TENSOR),
    "arctan2": (_INTEGERS + _POSITIVE[1:2], _MISFITS),
    "less less_equal greater greater_equal not_equal": ([Call(below(3, 9), 1)], _MISFITS),
}

# For each method, lists of arguments that it takes, and one that it refuses.
_FILLS: dict[str, Any] = {
    "random_": ([(5,), (-3, 3)], (3, 3)),
    "bernoulli_": ([(), (0.2,), (Values((3,), 0, 1, differentiable=False),)], (1.5,)),
    "geometric_": ([(0.3,)], (0,)),
    "exponential_": ([(), (2,)], (-1,)),
    "log_normal_": ([(0, 0.5)], (0, -1)),
    "cauchy_": ([(), (1, 0.5)], (0, -1)),
}

RANDOM = [
    Op(
        "normal",
        [Call(constant(2, 3), 0.0), Call(constant(), 0), Call(2, 0, (2, 0)), Call(2, 0, size=(3,))],
        [Call(real(2), -1), Call(real(2), positive(3)), Call(0, 1)],
        random_samples=[Call(constant(2, 1), constant(3)), Call(1, constant(2)), Call(0, 1, (3,))],
    ),
    Op(
        "poisson",
        [Call(constant(0))],
        [Call(Values((2,), -2, -1))],
        random_samples=[Call(constant(4))],
    ),
    Op(
        "randint_like",
        [Call(real(2, 3), 1), Call(real(), 4, 5), Call(real(2), high=1, dtype=Named("int8"))],
        [Call(real(2), 3, 3), Call(real(2)), Call(mask(2), 3)],
        random_samples=[Call(below(3, 4), -5, 5)],
    ),
    *(
        Op(
            f"Tensor.{name}",
            [Call(constant(0, 3), *accepted[-1])],
            [Call(real(2), *refused)],
            random_samples=[Call(constant(2, 3), *args) for args in accepted],
        )
        for name, (accepted, refused) in _FILLS.items()
    ),
]

OPS = [
    *(Op(name, calls, _NOT_A_TENSOR) for names, calls in _UNARY.items() for name in names.split()),
    Op(
        "polygamma",
        [
            *(Call(n, Values((3,), 1, 4)) for n in range(4)),
            Call(1, Values((), -0.7, -0.3)),
            Call(2, real(0)),
        ],
        [Call(-1, real(2)), Call(1, 2)],
    ),
    *(
        Op(name, calls, _MISFITS + _FLOATS[:1] * (name in _INTEGERS_ONLY))
        for names, calls in _BINARY.items()
        for name in names.split()
    ),
    *(Op(name, *calls) for names, calls in _SECOND_NAMES.items() for name in names.split()),
    *RANDOM,
]
