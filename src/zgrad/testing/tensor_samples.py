"""A record for each tensor op."""

from math import inf

from zgrad.testing.creation_samples import BIT_CASTS
from zgrad.testing.op_records import Call, Named, Op, below, constant, mask, positive, real

_ANY_SHAPE = [(), (5,), (2, 3), (0, 2)]
_PAIRS = [((2, 3), (2, 3)), ((2, 1), (3,)), ((), (2,)), ((2,), ()), ((0, 2), (1, 2))]
_NOT_A_TENSOR = Call([1.0, 2.0])
_MISFITS = [Call(real(2, 3), real(4)), Call(real(2), "two")]
_BAD_DIMS = [Call(real(2, 3), 2), Call(real(2, 3), -3), Call(real(2, 3), 0.5)]
_ALL = slice(None)

_UNARY = [Call(real(*shape)) for shape in _ANY_SHAPE]
_POSITIVE = [Call(positive(*shape)) for shape in _ANY_SHAPE]
_INTEGERS = [Call(below(9, 2, 3, low=1))]
_BINARY = [Call(real(*a), positive(*b)) for a, b in _PAIRS]
_WITH_NUMBERS = [*_BINARY, Call(real(3), 2), Call(real(3), -0.75), Call(below(9, 3), 2.5)]
_INTEGER_PAIRS = [Call(below(9, 6, low=-9), below(5, 6, low=1)), Call(below(9, 6, low=-9), -4)]
_LOGICAL = [Call(mask(2, 3), mask(3)), Call(below(4, 3), below(4, 2, 1))]

ELEMENTWISE = [
    *(
        Op(name, _UNARY + _INTEGERS, [_NOT_A_TENSOR])
        for name in (
            "neg",
            "abs",
            "sign",
            "floor",
            "ceil",
            "square",
            "exp",
            "expm1",
            "sin",
            "cos",
            "erf",
            "relu",
            "sigmoid",
            "tanh",
            "isnan",
            "isinf",
            "isfinite",
            "logical_not",
            "clone",
        )
    ),
    Op(
        "round",
        [*_UNARY, *_INTEGERS, Call(real(5), decimals=1), Call(constant(5), decimals=-1)],
        [_NOT_A_TENSOR, Call(below(9, 2), decimals=1)],
    ),
    *(
        Op(name, _POSITIVE + _INTEGERS, [_NOT_A_TENSOR])
        for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal")
    ),
    *(
        Op(name, _WITH_NUMBERS + _INTEGER_PAIRS, _MISFITS)
        for name in ("mul", "remainder", "eq", "ne", "lt", "le", "gt", "ge")
    ),
    *(
        Op(
            name,
            [*_WITH_NUMBERS, *_INTEGER_PAIRS, Call(real(3), real(3), alpha=0.5)],
            [*_MISFITS, Call(below(3, 2), below(3, 2), alpha=0.5)],
        )
        for name in ("add", "sub")
    ),
    Op(
        "div",
        [
            *_WITH_NUMBERS,
            *_INTEGER_PAIRS,
            *(
                Call(*call.args, rounding_mode=mode)
                for call in [_BINARY[1], *_INTEGER_PAIRS]
                for mode in ("floor", "trunc")
            ),
        ],
        [
            *_MISFITS,
            Call(real(2), 2, rounding_mode="up"),
            Call(below(3, 2), 0, rounding_mode="floor"),
        ],
    ),
    Op("floor_divide", [*_INTEGER_PAIRS, Call(constant(5), 0.3)], _MISFITS),
    Op(
        "pow",
        [
            *(Call(positive(*a), real(*b)) for a, b in _PAIRS),
            *(Call(positive(3), power) for power in (0, 1, 2, 3, 0.5, -0.5, -1, 2.5)),
            Call(2.0, real(3)),
            Call(below(5, 4), 3),
            Call(below(3, 9, low=-2), below(3, 9, low=-2)),
        ],
        [*_MISFITS, Call(below(3, 2), -1)],
    ),
    *(Op(name, [*_BINARY, _INTEGER_PAIRS[0]], _MISFITS) for name in ("maximum", "minimum")),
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
    *(
        Op(
            name,
            [Call(real(2, 3), real(2, 1), positive(3), value=0.5)],
            [Call(real(2), real(3), real(3))],
        )
        for name in ("addcmul", "addcdiv")
    ),
    *(
        Op(name, _LOGICAL, [Call(real(2), real(2)), Call(mask(2), mask(3))])
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ),
    Op("bitwise_not", [Call(mask(4)), *_INTEGERS], [Call(real(2))]),
    *(Op(name, _LOGICAL + _BINARY, _MISFITS) for name in ("logical_and", "logical_or")),
    Op(
        "isclose",
        [Call(real(9), real(9), 0.5, 0.5)],
        [*_MISFITS, Call(real(2), below(3, 2)), Call(real(2), real(2), -1.0)],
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
]

_ONE_DIM = [
    Call(real(2, 3)),
    Call(real()),
    Call(real(), 0),
    Call(real(2, 3, 4), 1),
    Call(real(2, 3, 4), -1, keepdim=True),
    Call(real(0, 3), 1),
    Call(real(2, 3), axis=0, keepdims=True),
]
_MANY_DIMS = [Call(real(2, 3, 4), (0, 2)), Call(real(2, 3, 4), [-1, 1], keepdim=True)]
_REPEATED_DIM = [Call(real(2, 3), (0, -2))]
_NOTHING_TO_PICK = [Call(real(0)), Call(real(0, 3), 0)]

REDUCTIONS = [
    Op(
        "sum",
        [*_ONE_DIM, *_MANY_DIMS, *_INTEGERS, Call(real(0, 3), 0), Call(mask(2, 3), 1)],
        _BAD_DIMS + _REPEATED_DIM,
    ),
    Op("mean", _ONE_DIM + _MANY_DIMS, _BAD_DIMS + _REPEATED_DIM + _INTEGERS),
    *(
        Op(
            name,
            [
                _ONE_DIM[0],
                *_ONE_DIM[3:5],
                *_MANY_DIMS,
                Call(real(2, 4), 1, correction=0),
                Call(real(4), unbiased=False),
                Call(real(4), False),
            ],
            _BAD_DIMS + _INTEGERS,
        )
        for name in ("var", "std")
    ),
    Op(
        "norm",
        [
            Call(real(2, 3)),
            Call(real(0)),
            Call(real(2, 3), dim=(0, 1), keepdim=True),
            *(Call(real(2, 3), p, 1) for p in (0, 1, 2, 3, inf, -inf)),
        ],
        [Call(real(2), 2, 1), Call(real(2), "max"), *_INTEGERS],
    ),
    Op("logsumexp", [*_ONE_DIM[2:], *_MANY_DIMS], _BAD_DIMS),
    *(Op(name, _ONE_DIM + _MANY_DIMS, _BAD_DIMS + _NOTHING_TO_PICK) for name in ("amax", "amin")),
    *(
        Op(
            name,
            [*_ONE_DIM, *_INTEGERS, *_BINARY, Call(real(3), other=real(3))],
            _BAD_DIMS + _NOTHING_TO_PICK,
        )
        for name in ("max", "min")
    ),
    *(
        Op(name, [*_ONE_DIM, Call(real(2, 3), keepdim=True)], _BAD_DIMS + _NOTHING_TO_PICK)
        for name in ("argmax", "argmin")
    ),
    *(
        Op(
            name,
            [*_ONE_DIM, Call(mask(4, 2), 1), Call(mask(2, 2, 3), (0, 1)), Call(mask(0))],
            _BAD_DIMS,
        )
        for name in ("any", "all")
    ),
    Op(
        "Tensor.sum_to_size",
        [Call(real(2, 3, 4), 3, 1), Call(real(1, 3), (3,))],
        [Call(real(2, 3), 2)],
    ),
]

_RESHAPES = [
    Call(real(2, 6), (3, -1)),
    Call(real(), (1, 1)),
    Call(real(0, 3), (3, 0)),
    Call(real(1), ()),
]
_BAD_RESHAPES = [
    Call(real(6), (4,)),
    Call(real(6), (-1, -1)),
    Call(real(0), (0, -1)),
    Call(real(6), (-2, -3)),
    Call(real(6), (2.0, 3)),
]

SHAPES = [
    Op("reshape", [*_RESHAPES, Call(real(4), shape=(2, 2))], _BAD_RESHAPES),
    Op(
        "Tensor.view",
        [Call(real(2, 6), 2, 3, -1), Call(real(4), size=(2, 2)), *_RESHAPES[1:], *BIT_CASTS],
        [*_BAD_RESHAPES, Call(real(3), Named("int64")), Call(real(), Named("int8"))],
        prepare=lambda _, x: x if x.is_floating_point() else x.contiguous(),
    ),
    Op("Tensor.view_as", [Call(real(6), mask(2, 3))], [Call(real(6), real(4))]),
    Op("Tensor.reshape_as", [Call(real(3, 2), mask(2, 3))], [Call(real(6), real(4))]),
    Op(
        "Tensor.contiguous",
        _UNARY,
        [
            Call(real(2, 3), memory_format=Named("channels_last")),
            Call(real(2), memory_format="rows"),
        ],
    ),
    Op(
        "flatten",
        [*_UNARY, Call(real(2, 3, 2), 1), Call(real(2, 3, 2), 0, -2)],
        [*_BAD_DIMS, Call(real(2, 3), 1, 0)],
    ),
    Op(
        "unflatten",
        [Call(real(2, 6), 1, (2, -1)), Call(real(0, 4), -1, (-1, 2))],
        [Call(real(6), 0, (4, 2))],
    ),
    Op(
        "squeeze",
        [Call(real(1, 2, 1)), Call(real(1, 2, 1), -1), Call(real(1, 2), (0, 1)), Call(real(), 0)],
        _BAD_DIMS,
    ),
    Op("unsqueeze", [Call(real(2, 3), 1), Call(real(2), -1), Call(real(), 0)], [Call(real(2), 2)]),
    Op(
        "permute",
        [Call(real(2, 3, 4), dims=(2, 0, -2)), Call(real(), ())],
        [Call(real(2, 3), (0,)), *_REPEATED_DIM],
    ),
    Op("transpose", [Call(real(2, 3, 4), 0, -1), Call(real(), 0, 0)], [Call(real(2, 3), 0, 2)]),
    Op("t", _UNARY, [Call(real(2, 2, 2))]),
    Op(
        "movedim",
        [Call(real(2, 3, 4), 0, -1), Call(real(2, 3, 4), (0, 1), (2, 0))],
        [Call(real(2, 3), (0, 1), (0,))],
    ),
    *(
        Op(
            path,
            [Call(real(3, 1), (2, -1, 4)), Call(real(), size=(2,)), Call(real(1), (0,))],
            [Call(real(3), (4,)), Call(real(2, 3), (3,)), Call(real(3), (-1, 3))],
        )
        for path in ("Tensor.expand", "broadcast_to")
    ),
    Op("Tensor.expand_as", [Call(real(3), mask(2, 3))], [Call(real(3), real(4))]),
    Op(
        "cat",
        [
            Call([real(2, 3), real(1, 3)]),
            Call((real(2, 1), real(2, 0), real(2, 3)), -1),
            Call([real(0), real(2, 2)], axis=1),
            Call([below(3, 2), real(2)]),
        ],
        [
            Call([]),
            Call([real(), real()]),
            Call([real(2, 3), real(2, 4)]),
            Call([real(2)], 1),
            Call(real(2)),
        ],
    ),
    Op(
        "stack",
        [Call([real(2, 3), real(2, 3)], 1), Call([real(), real()], -1)],
        [Call([]), Call([real(2), real(3)])],
    ),
    Op(
        "split",
        [Call(real(5, 2), 2), Call(real(2, 5), [1, 0, 4], -1), Call(real(0), 2)],
        [Call(real(5), [2, 2]), Call(real(5), 0), Call(real(), 1)],
    ),
    Op(
        "chunk",
        [Call(real(5, 2), 3), Call(real(2, 2), 4, -1), Call(real(0), 2)],
        [Call(real(5), 0)],
    ),
    Op("unbind", [Call(real(3, 2)), Call(real(3, 2), -1)], [Call(real()), *_BAD_DIMS]),
    Op(
        "Tensor.repeat",
        [Call(real(2, 3), 2, 1, 2), Call(real(), 3), Call(real(2), 0), Call(real(2), repeats=(1,))],
        [Call(real(2, 3), 2), Call(real(2), -1)],
    ),
    Op(
        "repeat_interleave",
        [
            Call(real(2, 3), 2),
            Call(real(2, 3), 3, 0, output_size=6),
            Call(real(2, 3), 1, -1),
            Call(real(2, 4), below(3, 4), axis=1),
            Call(real(2, 2), below(3, low=2)),
            Call(below(3, 5)),
        ],
        [Call(real(2), -1), Call(real(2), 2, 1), Call(real(2), below(3, 3))],
    ),
]

_INDICES = [
    1,
    -1,
    (1, 2, 3),
    slice(1, None),
    (_ALL, slice(None, None, 2)),
    (..., None, 0),
    (),
    slice(2, 1),
    [0, 2],
    (_ALL, [3, 1], [0, -1]),
    ([0, 1], _ALL, [2, 3]),
    (0, _ALL, [1, 2]),
    (..., [[0], [2]]),
    mask(3),
    mask(3, 4),
    (_ALL, mask(4, 5)),
    (None, [1]),
    True,
    False,
    [],
    below(3),
]
_BAD_INDICES = [
    3,
    -4,
    [0, 3],
    (0, 0, 0),
    0.5,
    real(2),
    mask(4),
    ([0, 1], [0, 1, 1]),
    slice(None, None, -1),
]
_BAD_PICKS = [
    Call(real(2, 3), 1, below(5, 2, 2, low=3)),
    Call(real(2, 3), 1, below(3, 4, 2)),
    Call(real(2, 3), 1, real(2, 2)),
]

INDEXING = [
    Op(
        "Tensor.__getitem__",
        [Call(real(3, 4, 5), index) for index in [*_INDICES, [0, 0, 2], below(3, 2, 4, low=-3)]],
        [Call(real(3, 2), index) for index in _BAD_INDICES],
    ),
    Op(
        "Tensor.__setitem__",
        [
            *(Call(real(3, 4, 5), index, value) for index in _INDICES for value in (real(), 2.0)),
            Call(real(3, 4), 1, real(1, 4)),
            Call(real(3, 4), [2, 0], real(4)),
            Call(real(3, 4), (_ALL, [1, 3]), real(3, 2)),
            Call(below(9, 3), 0, 2.5),
        ],
        [*(Call(real(3, 2), index, 0.0) for index in _BAD_INDICES), Call(real(3, 2), 0, real(3))],
    ),
    Op(
        "nonzero",
        [Call(mask(3, 4)), Call(mask(3, 4), as_tuple=True), Call(real())],
        [_NOT_A_TENSOR],
    ),
    Op("select", [Call(real(2, 3), 1, -1)], [Call(real(2), 0, 2), Call(real(), 0, 0)]),
    Op("narrow", [Call(real(2, 5), 1, 1, 3), Call(real(5), 0, -2, 2)], [Call(real(5), 0, 3, 3)]),
    Op(
        "index_select",
        [
            Call(real(2, 3), -1, below(3, 5)),
            Call(real(3), 0, below(3)),
            Call(real(), 0, below(1, 1)),
        ],
        [
            Call(real(3), 0, below(5, 2, low=3)),
            Call(real(3), 0, below(3, 2, 2)),
            Call(real(), 0, below(1, 2)),
        ],
    ),
    Op(
        "gather",
        [
            Call(real(3, 4), 1, below(4, 2, 6)),
            Call(real(), 0, below(1)),
            Call(real(2, 3), 0, below(2, 0, 3)),
        ],
        _BAD_PICKS,
    ),
    *(
        Op(
            name,
            [Call(real(3, 4), 1, below(4, 3, 1), real(3, 1)), *more],
            [
                *(Call(*call.args, real(4, 4)) for call in _BAD_PICKS),
                Call(real(3), 0, below(3, 2), real(1)),
            ],
        )
        for name, more in [
            (
                "scatter",
                [
                    Call(real(3, 4), 0, below(3, 2, 4), 7.0),
                    Call(real(3), 0, below(3, 1), value=1),
                    Call(constant(3), 0, below(3, 8), 1.5, reduce="add"),
                    Call(constant(2, 3), -1, below(3, 2, 4), 2.0, reduce="multiply"),
                ],
            ),
            ("scatter_add", [Call(real(3), 0, below(3, 8), real(8))]),
        ]
    ),
    Op("flip", [Call(real(2, 3), dims=(0, -1)), Call(real(3), ())], _REPEATED_DIM),
    *(
        Op(name, [Call(real(3, 4)), Call(real(2, 4, 3), -1), Call(mask(3, 3), 1)], [Call(real(3))])
        for name in ("tril", "triu")
    ),
]

_PRODUCT_SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3, 2)),
    ((3,), (2, 3, 2)),
    ((2, 3), (2, 3, 2)),
    ((2, 1, 2, 3), (3, 3, 1)),
    ((2, 2, 3), (3,)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (3, 2)),
]

PRODUCTS = [
    Op(
        "matmul",
        [
            *(Call(real(*a), real(*b)) for a, b in _PRODUCT_SHAPES),
            Call(below(5, 2, 3), below(5, 3, 2)),
        ],
        [
            Call(real(2, 3), real(2, 3)),
            Call(real(), real(1)),
            Call(real(2, 1, 3), real(3, 3, 1)),
            Call(real(2), below(3, 2)),
        ],
    ),
    Op(
        "mm",
        [Call(real(2, 3), real(3, 4))],
        [Call(real(3), real(3, 2)), Call(real(2, 3), real(2, 3))],
    ),
    Op("bmm", [Call(real(2, 2, 3), real(2, 3, 4))], [Call(real(1, 2, 3), real(2, 3, 4))]),
    Op(
        "dot",
        [Call(real(3), real(3)), Call(real(0), real(0))],
        [Call(real(3), real(4)), Call(real(1, 3), real(3))],
    ),
    Op("outer", [Call(real(2), real(3))], [Call(real(2, 2), real(3))]),
]

OPS = ELEMENTWISE + REDUCTIONS + SHAPES + INDEXING + PRODUCTS
