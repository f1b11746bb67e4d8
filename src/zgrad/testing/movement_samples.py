"""Records of the ops that rearrange, pad, pick and scatter elements."""

from zgrad.testing.op_records import Call, Named, Op, below, mask, real

_NOT_A_TENSOR = [Call("text")]
_RANKS = [Call(real(*shape)) for shape in [(), (3,), (2, 3), (2, 1, 2), (0, 2)]]
_PAIRS = [Call([real(*shape), real(*shape)]) for shape in [(), (3,), (2, 3), (2, 1, 2), (0, 2)]]

REARRANGING = [
    Op(
        "roll",
        [
            Call(real(2, 3), 1),
            Call(real(2, 3), -4, -1),
            Call(real(2, 3), shifts=(1, 2, 0), dims=(0, 1, 1)),
            Call(real(), 1),
            Call(real(0, 2), 1, 0),
        ],
        [Call(real(2, 3), (1, 2)), Call(real(2, 3), 1, (0, 1)), Call(real(2, 3), 1, 2)],
    ),
    Op(
        "tile",
        [
            Call(real(2, 3), (2,)),
            Call(real(2), dims=(2, 1, 3)),
            Call(real(), (2,)),
            Call(real(2), (0,)),
            Call(real(2), ()),
        ],
        [Call(real(2), (-1,)), Call(real(2), (1.5,))],
    ),
    *(Op(name, _RANKS, _NOT_A_TENSOR) for name in ("ravel", "diagflat")),
    Op("flipud", _RANKS[1:], _RANKS[:1]),
    Op("fliplr", _RANKS[2:], _RANKS[:2]),
    Op(
        "rot90",
        [*_RANKS[2:], *(Call(real(2, 1, 3), k, (-1, 0)) for k in range(-1, 4))],
        [*_RANKS[:2], Call(real(2, 2), 1, (0, 0)), Call(real(2, 2), 1, (0,))],
    ),
    *(
        Op(f"atleast_{n}d", [*_RANKS, Call(real(), real(2)), _PAIRS[1]], _NOT_A_TENSOR)
        for n in (1, 2, 3)
    ),
    *(
        Op(
            name,
            [*_PAIRS, Call([real(2), below(3, 2)])],
            [Call([]), Call([real(2, 3), real(3, 2)])],
        )
        for name in ("hstack", "vstack", "dstack", "column_stack")
    ),
    Op(
        "tensor_split",
        [
            Call(real(7), 3),
            Call(real(2), 3),
            Call(real(2, 5), [1, -1], -1),
            Call(real(5), (3, 1, 9)),
            Call(real(5), below(4, low=1)),
            Call(real(5), below(5, 2)),
            Call(real(0, 2), 2),
        ],
        [Call(real(), 1), Call(real(3), 0), Call(real(3), 1, 1)],
    ),
    Op(
        "hsplit",
        [Call(real(4), 2), Call(real(2, 4), [1, 3]), Call(real(0, 2), 2)],
        [Call(real(), 1), Call(real(3), 2), Call(real(2), 0)],
    ),
    Op(
        "vsplit",
        [Call(real(4, 1), 2), Call(real(3, 2), [1])],
        [Call(real(2), 2), Call(real(3, 2), 2)],
    ),
    Op(
        "combinations",
        [Call(real(3)), Call(real(2), 3, True), Call(real(1), r=2), Call(real(2), 0)],
        [Call(real(2, 2)), Call(real(2), -1)],
    ),
    Op(
        "unravel_index",
        [Call(below(24, 2, 3), (2, 3, 4)), Call(below(5), 5), Call(below(4, 0), (2, 2))],
        [Call(real(2), (2,)), Call(below(2, 2), (-2,))],
    ),
    Op(
        "broadcast_tensors",
        [Call(real(2, 1), real(3), real()), Call(real(0), real(1))],
        [Call(real(2), real(3))],
    ),
    Op(
        "meshgrid",
        [
            Call(real(2), real(3), real(), indexing="ij"),
            Call([real(2), real(3), real(2)], indexing="xy"),
            Call(real(0), indexing="xy"),
        ],
        [Call(real(2, 2)), Call(real(2), below(3, 2)), Call(real(2), indexing="ji")],
    ),
    Op(
        "cartesian_prod",
        [Call(real(2), real(3)), Call(real(2)), Call(real(2), real(0))],
        [Call(real(2, 2), real(2))],
    ),
    Op(
        "Tensor.unfold",
        [
            Call(real(7), 0, 3, 1),
            Call(real(8, 2), 0, 3, 2),
            Call(real(2, 7), dimension=-1, size=2, step=3),
            Call(real(3), 0, 0, 1),
            Call(real(), 0, 1, 1),
            Call(real(0, 3), 1, 2, 1),
            Call(below(9, 5), 0, 2, 1),
        ],
        [Call(real(3), 0, 4, 1), Call(real(3), 0, 2, 0), Call(real(3), 1, 1, 1)],
    ),
]

_OFFSETS = [Call(real(3, 4), offset) for offset in (0, 2, -1, 5)]

DIAGONALS = [
    Op(
        "diagonal",
        [*_OFFSETS, Call(real(3, 2, 3), 1, -1, 0), Call(real(0, 2))],
        [Call(real(3)), Call(real(2, 2), 0, 1, -1)],
    ),
    Op("diag", [*_OFFSETS, Call(real(2)), Call(real(2), -1), Call(real(0))], _RANKS[::3]),
    Op(
        "diag_embed",
        [*_RANKS[1:], Call(real(2, 2), 1, 2, 0), Call(real(2), offset=-1)],
        [Call(real()), Call(real(2), 0, 0, 0), Call(real(2), 0, 0, 2)],
    ),
    Op("trace", [*_RANKS[2::2], Call(below(9, 3, 3))], _RANKS[:2]),
    Op(
        "Tensor.fill_diagonal_",
        [Call(real(4, 2), 5), Call(real(2, 2, 2), 0.5), Call(real(0, 0), 1)],
        [Call(real(3), 0), Call(real(2, 2, 3), 0)],
    ),
    Op(
        "block_diag",
        [Call(real(2, 3), real(2), real(), below(5, 1, 1)), Call(real(0, 2), real(2, 0))],
        [Call(real(2, 2, 2))],
    ),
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

SCATTERING = [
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

PADDING = [
    Op(
        "nn.functional.pad",
        [
            Call(real(2, 3), (1, 2)),
            Call(real(3, 4), [-1, 2, 1, -2], value=0.5),
            Call(real(3), (-1, -2)),
            Call(real(), ()),
            Call(real(0, 2), (0, 1, 1, 0), "constant", 7),
            Call(mask(3), (1, 1), value=True),
            *(
                Call(real(*shape), amounts, mode=mode)
                for mode in ("reflect", "replicate", "circular")
                for shape, amounts in [
                    ((2, 4), (3, 1)),
                    ((1, 1, 5), (-1, 3)),
                    ((1, 5), (2, -2)),
                    ((1, 1, 3, 2), (1, 0, 2, 2)),
                    ((1, 2, 2, 2), (1, 0, 0, 1, 1, 1)),
                    ((0, 1, 3), (1, 1)),
                ]
            ),
            Call(real(1, 2), (3, 4), "replicate"),
        ],
        [
            Call(real(3), (1,)),
            Call(real(3), (1, 1, 1, 1)),
            Call(real(3), (-4, 2)),
            Call(real(3), (1, 1), "reflect"),
            Call(real(1, 3), (3, 0), "reflect"),
            Call(real(1, 3), (0, 4), "circular"),
            Call(real(1, 3), (1, 1), "replicate", 2),
            Call(real(1, 3), (1, 1), "mirror"),
        ],
    ),
]

PICKING = [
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
]

SEQUENCES = [
    *(
        Op(
            f"{name}_window",
            [Call(6), Call(5, periodic=False), Call(1), Call(0)],
            [Call(-1), Call(2, dtype=Named("int64"))],
        )
        for name in ("hann", "hamming", "blackman", "bartlett")
    ),
    Op("logspace", [Call(-1, 2, 4), Call(0, 3, 1, base=2), Call(0, 1, 0)], [Call(0, 1, -1)]),
    *(
        Op(
            name,
            [Call(3, 4), Call(4, 3, -1), Call(2, 2, 5, dtype=Named("int32")), Call(0, 2)],
            [Call(-1, 2)],
        )
        for name in ("tril_indices", "triu_indices")
    ),
    Op(
        "broadcast_shapes",
        [Call((2, 1), (3,), ()), Call(0, (1, 1))],
        [Call((2,), (3,))],
        observe=lambda framework, shape: framework.tensor(list(shape)),
    ),
]

SECOND_NAMES = [
    Op("concatenate", _PAIRS[2:3], [Call([]), Call([real(2, 3), real(2, 4)])]),
    *(
        Op(name, [Call(real(2, 1, 3), 0, -1)], [Call(real(2, 3), 0, 2)])
        for name in ("moveaxis", "swapaxes", "swapdims")
    ),
]

OPS = [*REARRANGING, *PICKING, *SEQUENCES, *SECOND_NAMES, *DIAGONALS, *SCATTERING, *PADDING]
