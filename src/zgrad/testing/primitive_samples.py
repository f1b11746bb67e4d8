"""Records of `zgrad.primitives`."""

from collections.abc import Sequence

from zgrad.testing import primitive_definitions
from zgrad.testing.op_records import Call, Op, below, constant, real


def _primitive(name: str, samples: Sequence[Call], refused: Sequence[Call]) -> Op:
    return Op(f"primitives.{name}", samples, refused, getattr(primitive_definitions, name))


OPS = [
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
            Call(real(2), "sum", [3]),
            Call(real(), "sum", []),
            Call(real(0, 3), "amax", [1, 2]),
        ],
        [
            Call(real(3), "mean", [2]),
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
