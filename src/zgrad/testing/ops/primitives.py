"""Records of `zgrad.primitives`."""

from collections.abc import Sequence
from typing import Any

from zgrad.testing.ops import primitive_definitions
from zgrad.testing.ops.records import Call, Named, Op, below, constant, mask, real


def _primitive(name: str, samples: Sequence[Call], refused: Sequence[Call]) -> Op:
    return Op(f"primitives.{name}", samples, refused, getattr(primitive_definitions, name))


# Each is a layout, then the shapes of the input, the starts, a slice and the result.
_SLICINGS: list[Any] = [
    ({"start_dims": [0], "slice_dims": [1], "collapsed_dims": [0]}, (4, 2), (6, 1), (1, 2), (6, 2)),
    (
        {"start_dims": [-1, 0], "slice_dims": [0, -1], "index_dim": 0},
        (4, 5),
        (2, 4),
        (2, 3),
        (2, 4, 3),
    ),
    (
        {"start_dims": [0], "slice_dims": [], "collapsed_dims": [0], "index_dim": 2},
        (3,),
        (2, 3),
        (1,),
        (2, 3),
    ),
    ({"start_dims": [1], "slice_dims": [1, 2]}, (3, 3), (0, 1), (2, 2), (0, 2, 2)),
    ({"start_dims": [], "slice_dims": []}, (), (2, 0), (), (2,)),
]
_ROWS = _SLICINGS[0][0]

OPS = [
    _primitive(
        "gather_slices",
        [
            Call(real(*shape), below(5, *starts, low=-1), sizes, **layout)
            for layout, shape, starts, sizes, _ in _SLICINGS
        ],
        [
            Call(real(4, 2), real(3, 1), (1, 2), **_ROWS),
            Call(real(4, 2), below(4, 3, 2), (1, 2), **_ROWS),
            Call(real(4, 2), below(4, 3, 1), (2, 2), **_ROWS),
            Call(real(4, 2), below(4, 3, 1), (1, 3), **_ROWS),
            Call(real(4, 2), below(4, 3, 1), (1, 2), start_dims=[0], slice_dims=[1]),
        ],
    ),
    _primitive(
        "scatter_slices",
        [
            Call(real(*shape), below(4, *starts, low=-1), real(*updates), reduce, **layout)
            for reduce in ("sum", "prod", "amax", "amin")
            for layout, shape, starts, _, updates in _SLICINGS
        ],
        [
            Call(real(4, 2), below(4, 3, 1), real(2, 2), "sum", **_ROWS),
            Call(real(4, 2), below(4, 3, 1), real(3, 3), "sum", **_ROWS),
            Call(real(4, 2), below(4, 3, 1), real(3, 2), "mean", **_ROWS),
        ],
    ),
    _primitive(
        "dynamic_slice",
        [
            Call(real(4, 5), below(3, 2), (2, 3)),
            Call(real(4, 3), [below(9, low=5), -2], [2, 2]),
            Call(real(3), below(3, 1), [0]),
            Call(real(), [], []),
        ],
        [Call(real(3), [0], [4]), Call(real(3), [0, 0], [1]), Call(real(3), real(1), [1])],
    ),
    _primitive(
        "dynamic_update_slice",
        [
            Call(real(4, 4), real(2, 3), below(2, 2)),
            Call(real(4, 3), real(2, 2), [below(9, low=5), -2]),
            Call(real(3), real(0), [1]),
            Call(real(), real(), []),
        ],
        [Call(real(3), real(4), [0]), Call(real(3), real(1, 1), [0]), Call(real(3), mask(1), [0])],
    ),
    _primitive(
        "set_rows",
        [
            Call(real(9, 2), below(9, 2), real(2, 2)),
            Call(real(2, 3, 2), below(3, 2, 1), real(2, 1, 2)),
            Call(real(2, 3, 2), below(3, 1), real(2, 1, 2)),
            Call(real(3, 2), below(3, 0), real(0, 2)),
        ],
        [
            Call(real(3, 2), below(3, 1), real(1, 3)),
            Call(real(3, 2), below(3, 2), real(1, 2)),
            Call(real(3, 2), below(9, 1, low=3), real(1, 2)),
        ],
    ),
    _primitive(
        "strided_update",
        [
            Call(real(3, 4), real(2, 2), (4, 1), 5),
            Call(real(2, 3), real(2, 3), (1, 1), offset=1, accumulate=True),
            Call(real(), real(), ()),
            Call(real(2), real(0), (9,)),
        ],
        [
            Call(real(4), real(2), (2,), 2),
            Call(real(4), real(2), ()),
            Call(real(4), real(2), (-1,)),
        ],
    ),
    _primitive(
        "mask_above_diagonal",
        [
            Call(real(2, 2, 4), 1, -9.0),
            Call(real(3, 3), diagonal=-1, value=0.5),
            Call(constant(2, 3)),
            Call(real(0, 2)),
        ],
        [Call(real(3)), Call(below(3, 2, 2))],
    ),
    _primitive(
        "broadcast_in_dim",
        [
            Call(real(2), (2, 3), [0]),
            Call(real(2, 1), (3, 2, 2), [-1, 0]),
            Call(real(), (2,), []),
            Call(real(1), (0, 2), [0]),
        ],
        [Call(real(2), (3, 2), [0]), Call(real(2), (2, 2), [0, 1]), Call(real(1), (), [0])],
    ),
    _primitive(
        "sum_tiles",
        [
            Call(real(4, 6), (2, 2)),
            Call(real(2, 4), (2,)),
            Call(real(), ()),
            Call(real(0, 2), (3, 1)),
        ],
        [Call(real(3), (2,)), Call(real(2), (1, 2)), Call(real(2), (0,))],
    ),
    _primitive(
        "iota",
        [Call((2, 3), 0), Call((2, 3, 2), -2, dtype=Named("float32")), Call((0, 2), 1)],
        [Call((), 0), Call((2,), 1), Call((-2,), 0)],
    ),
    *(
        _primitive(name, [Call(real(2, 3), real(), mask(0)), Call(real())], [Call(real(2), 2)])
        for name in ("optimization_barrier", "scheduling_barrier")
    ),
    _primitive(
        "dot_general",
        [
            Call(real(2, 3), real(3, 2), ([1], [0])),
            Call(real(3, 2, 2), real(2, 1, 3, 2), ([0], [-2]), batch=([-1], [0])),
            Call(real(2, 3), real(3, 2), ([1, 0], [0, 1])),
            Call(real(2, 3), real(2), ([], []), ([0], [0])),
            Call(real(), real(), ([], [])),
            Call(real(2, 0), real(0, 2), ([1], [0])),
            Call(below(9, 2, 3), below(9, 3), ([1], [0])),
        ],
        [
            Call(real(2, 3), real(2, 3), ([1], [0])),
            Call(real(2, 2), real(2, 2), ([0], [0]), ([0], [1])),
            Call(real(2, 2), real(3, 2), ([1], [1]), ([0], [0])),
            Call(real(), real(), ([0], [0])),
            Call(real(2), real(2), ([0],)),
            Call(real(2), below(3, 2), ([0], [0])),
        ],
    ),
    _primitive(
        "pad_general",
        [
            Call(real(2, 3), [(1, 0, 1), (0, 2, 2)]),
            Call(real(4), [(-1, -4, 2)], real()),
            Call(real(2), [(-5, 4, 1)], value=0.5),
            Call(real(2), [(3, -4, 0)], 1),
            Call(real(0), [(1, 1, 3)], 7),
            Call(real(), []),
            Call(below(9, 3), [(1, 1, 1)], -1),
        ],
        [
            Call(real(2), [(1, 1)]),
            Call(real(2), [(0, 0, -1)]),
            Call(real(2), [(-2, -1, 0)]),
            Call(real(2), [(0, 0, 0)], real(2)),
        ],
    ),
    _primitive(
        "reduce_window",
        [
            *(
                call
                for reduce in ("sum", "prod", "amax", "amin")
                for call in (
                    Call(real(3, 5), reduce, (2, 3), (1, 2), [(0, 1), (1, -1)]),
                    Call(real(4), reduce, [3], [2], input_dilation=[3], window_dilation=[2]),
                    Call(below(9, 5, low=-9), reduce, [2], padding=[(1, 0)]),
                )
            ),
            Call(real(4, 3), "mean", (2, 2), (2, 1), [(1, 1), (0, 0)]),
            Call(real(2), "sum", [3]),
            Call(real(), "sum", []),
            Call(real(0, 3), "amax", [1, 2]),
        ],
        [
            Call(real(3), "median", [2]),
            Call(below(3, 3), "mean", [2]),
            Call(real(3, 3), "sum", [2]),
            Call(real(3), "sum", [2], [0]),
            Call(real(3), "sum", [2], [1], [(1,)]),
        ],
    ),
    _primitive(
        "select_and_scatter",
        [
            *(
                call
                for select in ("amax", "amin")
                for call in (
                    Call(constant(3, 5), real(2, 3), select, (2, 3), (1, 2), [(0, 0), (1, 1)]),
                    Call(below(2, 8), below(9, 8), select, [3], padding=[(3, -1)]),
                )
            ),
            Call(constant(), real(), "amax", []),
            Call(constant(0), real(0), "amax", [1]),
        ],
        [Call(real(4), real(2), "amax", [2]), Call(real(4), real(3), "sum", [2])],
    ),
]
