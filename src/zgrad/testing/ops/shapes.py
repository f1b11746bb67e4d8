"""Records of the views, and of the ops that join, repeat, flip and pad."""

from zgrad.testing.ops.common import BAD_DIMS, REPEATED_DIM, UNARY
from zgrad.testing.ops.creation import BIT_CASTS
from zgrad.testing.ops.records import Call, Named, Op, below, mask, real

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


_NOT_A_TENSOR = [Call("text")]
_RANKS = [Call(real(*shape)) for shape in [(), (3,), (2, 3), (2, 1, 2), (0, 2)]]
_PAIRS = [Call([real(*shape), real(*shape)]) for shape in [(), (3,), (2, 3), (2, 1, 2), (0, 2)]]


_OFFSETS = [Call(real(3, 4), offset) for offset in (0, 2, -1, 5)]


OPS = [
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
        UNARY,
        [
            Call(real(2, 3), memory_format=Named("channels_last")),
            Call(real(2), memory_format="rows"),
        ],
    ),
    Op(
        "flatten",
        [*UNARY, Call(real(2, 3, 2), 1), Call(real(2, 3, 2), 0, -2)],
        [*BAD_DIMS, Call(real(2, 3), 1, 0)],
    ),
    Op(
        "unflatten",
        [Call(real(2, 6), 1, (2, -1)), Call(real(0, 4), -1, (-1, 2))],
        [Call(real(6), 0, (4, 2))],
    ),
    Op(
        "squeeze",
        [Call(real(1, 2, 1)), Call(real(1, 2, 1), -1), Call(real(1, 2), (0, 1)), Call(real(), 0)],
        BAD_DIMS,
    ),
    Op("unsqueeze", [Call(real(2, 3), 1), Call(real(2), -1), Call(real(), 0)], [Call(real(2), 2)]),
    Op(
        "permute",
        [Call(real(2, 3, 4), dims=(2, 0, -2)), Call(real(), ())],
        [Call(real(2, 3), (0,)), *REPEATED_DIM],
    ),
    Op("transpose", [Call(real(2, 3, 4), 0, -1), Call(real(), 0, 0)], [Call(real(2, 3), 0, 2)]),
    Op("t", UNARY, [Call(real(2, 2, 2))]),
    Op(
        "movedim",
        [Call(real(2, 3, 4), 0, -1), Call(real(2, 3, 4), (0, 1), (2, 0))],
        [Call(real(2, 3), (0, 1), (0,))],
    ),
    *Op.each(
        "Tensor.expand broadcast_to",
        [Call(real(3, 1), (2, -1, 4)), Call(real(), size=(2,)), Call(real(1), (0,))],
        [Call(real(3), (4,)), Call(real(2, 3), (3,)), Call(real(3), (-1, 3))],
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
    Op("unbind", [Call(real(3, 2)), Call(real(3, 2), -1)], [Call(real()), *BAD_DIMS]),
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
    *Op.each("ravel diagflat", _RANKS, _NOT_A_TENSOR),
    Op("flipud", _RANKS[1:], _RANKS[:1]),
    Op("fliplr", _RANKS[2:], _RANKS[:2]),
    Op(
        "rot90",
        [*_RANKS[2:], *(Call(real(2, 1, 3), k, (-1, 0)) for k in range(-1, 4))],
        [*_RANKS[:2], Call(real(2, 2), 1, (0, 0)), Call(real(2, 2), 1, (0,))],
    ),
    *Op.each(
        "atleast_1d atleast_2d atleast_3d",
        [*_RANKS, Call(real(), real(2)), _PAIRS[1]],
        _NOT_A_TENSOR,
    ),
    *Op.each(
        "hstack vstack dstack column_stack",
        [*_PAIRS, Call([real(2), below(3, 2)])],
        [Call([]), Call([real(2, 3), real(3, 2)])],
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
    Op("concatenate", _PAIRS[2:3], [Call([]), Call([real(2, 3), real(2, 4)])]),
    *Op.each("moveaxis swapaxes swapdims", [Call(real(2, 1, 3), 0, -1)], [Call(real(2, 3), 0, 2)]),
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
