"""Records of the ops that are short uses of others."""

from typing import Any

from zgrad.testing.ops.records import Call, Op, below, mask, positive, real, small

_NO_TENSOR = [Call([1.0])]


def _dominant(framework: Any, x: Any) -> Any:
    """Far from singular, as a square matrix of the same elements."""
    size = round(x.numel() ** 0.5)
    return x + 3 * framework.eye(size, dtype=x.dtype).view(x.shape)


OPS = [
    Op("positive", [Call(real(3))], [Call(mask(2))]),
    Op("rsub", [Call(real(2, 3), real(3), alpha=2), Call(real(3), 1)], [Call(real(2), real(3))]),
    Op("msort", [Call(real(4, 3))], _NO_TENSOR),
    Op("dsplit", [Call(real(2, 1, 4), 2), Call(real(1, 2, 5), [1, 3])], [Call(real(2, 2, 3), 2)]),
    Op("row_stack", [Call([real(3), real(2, 3)])], [Call([])]),
    Op(
        "as_strided",
        [
            Call(real(9), (2, 3), (1, 2)),
            Call(real(8), (3, 3), (2, 1)),
            Call(real(7), (2,), (3,), 2),
        ],
        [Call(real(4), (3, 3), (3, 1)), Call(real(4), (2,), (-1,))],
    ),
    Op(
        "put",
        [
            Call(real(2, 3), below(6, 4, low=-6), real(2, 2), True),
            Call(real(4), below(4, 1), real(1)),
        ],
        [Call(real(3), below(3, 2), real(3))],
    ),
    Op(
        "diagonal_scatter",
        [Call(real(3, 4), real(3), 1), Call(real(2, 3, 2), real(3, 2), 0, 0, 2)],
        [Call(real(3, 3), real(2))],
    ),
    Op(
        "index_reduce",
        [
            Call(real(3, 2), 0, below(3, 4), real(4, 2), "amax"),
            Call(real(2, 3), 1, below(3, 4), real(2, 4), "mean", include_self=False),
            Call(real(3), 0, below(3, 3), real(3), "prod"),
        ],
        [Call(real(3), 0, below(3, 2), real(2), "sum")],
    ),
    Op("nanquantile", [Call(real(3, 5), 0.3, 1), Call(real(6), 0.5)], [Call(real(3), 2.0)]),
    *Op.each(
        "trapz cumulative_trapezoid",
        [Call(real(3, 4), real(4)), Call(real(3, 2), dx=0.5, dim=0)],
        [Call(real(3), real(4))],
    ),
    Op(
        "cholesky_inverse",
        [Call(small(3, 3)), Call(small(2, 2), upper=True)],
        [Call(real(2, 3))],
        prepare=lambda framework, x: _dominant(framework, x.diagonal().diag()),
        takes_halves=False,
    ),
    Op(
        "linalg.tensorinv",
        [Call(small(2, 2, 4)), Call(small(4, 2, 2), 1)],
        [Call(real(2, 3, 4))],
        prepare=_dominant,
        takes_halves=False,
    ),
    Op(
        "linalg.tensorsolve",
        [Call(small(2, 2, 4), real(2, 2))],
        [Call(real(2, 3), real(2))],
        prepare=_dominant,
        takes_halves=False,
    ),
    Op("linalg.vander", [Call(real(2, 3)), Call(real(3), N=2)], [Call(real(3), N=1)]),
    Op(
        "linalg.householder_product",
        [Call(small(2, 4, 3), positive(2, 2))],
        [Call(real(2, 3), real(2))],
        takes_halves=False,
    ),
]
