"""Records of the ops that read and write chosen elements."""

from zgrad.testing.ops.common import NOT_A_TENSOR, REPEATED_DIM
from zgrad.testing.ops.records import Call, Op, below, constant, mask, real

_ALL = slice(None)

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


_SCATTER = Call(real(3, 4), 1, below(4, 3, 1), real(3, 1))
_BAD_SCATTERS = [
    *(Call(*call.args, real(4, 4)) for call in _BAD_PICKS),
    Call(real(3), 0, below(3, 2), real(1)),
]
_REDUCTIONS = [
    (reduce, {"include_self": flag})
    for reduce in ("sum", "prod", "mean", "amax", "amin")
    for flag in (True, False)
]
_SLICES = [
    (real(4, 2), 0, below(4, 3), real(3, 2)),
    (real(2, 3), -1, below(3, 5), real(2, 5)),
    (real(3), 0, below(3, 0), real(0)),
    (real(), 0, below(1, 1), real()),
]
_BAD_SLICES = [
    (real(3), 0, below(9, 2, low=3), real(2)),
    (real(3, 2), 0, below(3, 2), real(3, 2)),
    (real(3), 1, below(3, 2), real(2)),
    (real(3), 0, real(2), real(2)),
    (real(3), 0, below(3, 2), below(3, 2)),
]


OPS = [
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
        [NOT_A_TENSOR],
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
    Op(
        "scatter",
        [
            _SCATTER,
            Call(real(3, 4), 0, below(3, 2, 4), 7.0),
            Call(real(3), 0, below(3, 1), value=1),
            Call(constant(3), 0, below(3, 8), 1.5, reduce="add"),
            Call(constant(2, 3), -1, below(3, 2, 4), 2.0, reduce="multiply"),
        ],
        _BAD_SCATTERS,
    ),
    Op("scatter_add", [_SCATTER, Call(real(3), 0, below(3, 8), real(8))], _BAD_SCATTERS),
    Op("flip", [Call(real(2, 3), dims=(0, -1)), Call(real(3), ())], REPEATED_DIM),
    *Op.each(
        "tril triu",
        [Call(real(3, 4)), Call(real(2, 4, 3), -1), Call(mask(3, 3), 1)],
        [Call(real(3))],
    ),
    Op(
        "masked_select",
        [
            Call(real(2, 3), mask(3)),
            Call(real(3), mask(2, 3)),
            Call(real(), mask()),
            Call(real(0), mask(0)),
        ],
        [Call(real(2), real(2)), Call(real(2), mask(3))],
    ),
    Op(
        "take",
        [
            Call(real(2, 3), below(6, 2, 4, low=-6)),
            Call(real(), below(1)),
            Call(real(2), below(2, 0)),
        ],
        [Call(real(2), below(9, 2, low=2)), Call(real(2), real(2))],
    ),
    Op(
        "take_along_dim",
        [
            Call(real(2, 3), below(6, 2, 2)),
            Call(real(2, 3, 2), below(3, 2, 4, 1), -2),
            Call(real(1, 3), below(3, 2, 2, low=-3), dim=1),
            Call(real(0, 3), below(3, 1, 2), 1),
        ],
        [Call(real(2, 3), below(3, 3), 1), Call(real(2, 3), below(3, 3, 1), 1)],
    ),
    Op(
        "scatter_reduce",
        [
            *(Call(real(2, 4), -1, below(3, 2, 4), real(2, 4), r, **k) for r, k in _REDUCTIONS),
            *(
                Call(below(9, 4, low=-9), 0, below(3, 6), below(9, 7, low=-9), r, **k)
                for r, k in _REDUCTIONS
            ),
            Call(real(), 0, below(1), real(), "amax"),
            Call(real(3), 0, below(3, 0), real(0), "mean"),
        ],
        [
            *(Call(*args, "sum") for args in _BAD_SLICES[2:] + _BAD_SLICES[:1]),
            Call(real(3), 0, below(3, 2), real(1), "sum"),
            Call(real(3), 0, below(3, 2), real(2), "median"),
        ],
    ),
    Op(
        "index_add",
        [*(Call(*args) for args in _SLICES), Call(*_SLICES[1], alpha=-0.5)],
        [Call(*args) for args in _BAD_SLICES],
    ),
    Op(
        "index_copy",
        [Call(real(2, 9), -1, below(9, 3), real(2, 3)), *(Call(*args) for args in _SLICES[2:])],
        [Call(*args) for args in _BAD_SLICES],
    ),
    Op(
        "index_fill",
        [
            *(Call(*args[:3], 7) for args in _SLICES),
            Call(real(4, 2), 0, below(4, 2, low=-4), real()),
        ],
        [Call(*args[:3], 7) for args in (_BAD_SLICES[0], *_BAD_SLICES[2:4])],
    ),
    Op(
        "index_put",
        [
            Call(real(9, 2), (below(9, 3),), real(3, 2)),
            Call(real(2, 3), (below(2, 4, 1), below(3, 2, low=-3)), real(2), True),
            Call(real(2, 3, 2), (mask(2, 3),), real(), accumulate=True),
            Call(real(3), (below(3, 0),), real(0)),
        ],
        [
            Call(real(3), (below(9, 2, low=3),), real(2)),
            Call(real(3), (below(3, 2),), real(3)),
            Call(real(3), (mask(2),), real()),
            Call(real(3), (below(3, 2), below(3, 2)), real()),
        ],
    ),
    Op(
        "masked_scatter",
        [
            Call(real(2, 3), mask(3), real(3, 2)),
            Call(real(3), mask(2, 3), real(7)),
            Call(real(), mask(), real(1)),
            Call(real(0), mask(0), real(0)),
        ],
        [Call(real(9), mask(9), real(1)), Call(real(2), real(2), real(2))],
    ),
    Op(
        "slice_scatter",
        [
            Call(real(2, 5), real(2, 2), -1, 1, 5, 2),
            Call(real(3), real(1), start=-1),
            Call(real(3), real(0), end=0),
        ],
        [Call(real(3), real(1)), Call(real(3), real(3), 1), Call(real(3), real(3), step=0)],
    ),
    Op(
        "select_scatter",
        [Call(real(2, 3), real(2), -1, -2), Call(real(3), real(), 0, 1)],
        [Call(real(2, 3), real(2), 0, 0), Call(real(3), real(), 0, 3)],
    ),
]
