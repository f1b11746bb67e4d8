"""Records of the Fourier, linear-algebra and sparse ops."""

import functools
from math import inf
from typing import Any

from zgrad.testing.ops.records import (
    Call,
    Named,
    Op,
    Values,
    below,
    complex_,
    constant,
    positive,
    real,
)

_Op = functools.partial(Op, takes_halves=False)
_each = functools.partial(Op.each, takes_halves=False)
_NORMS = ("forward", "backward", "ortho")


def _transforms(name: str, takes_complex: bool) -> list[Op]:
    signal = complex_ if takes_complex else real
    unfit = [Call([1.0]), *([] if takes_complex else [Call(complex_(4, 4))])]
    one = [
        Call(signal(4)),
        Call(real(2, 5)),
        Call(below(9, 3)),
        Call(signal(3, 2), 7, 0),
        Call(signal(2, 6), n=3),
        Call(signal(2), n=1),
        *(Call(signal(3, 2), dim=-2, norm=norm) for norm in _NORMS),
    ]
    several = [
        Call(signal(2, 2, 3)),
        Call(signal(3, 4), (2, 5), norm="ortho"),
        Call(signal(3, 2, 2), s=(-1, 3), dim=(-1, 0), norm="forward"),
    ]
    bad_one = [Call(real()), Call(real(0)), Call(real(4), 0), Call(real(4), dim=1)]
    bad_several = [Call(real(2, 2), dim=(0, 0)), Call(real(2, 2), (2,), (0, 1))]
    return [
        _Op(f"fft.{name}", one, [*unfit, *bad_one, Call(real(4), norm="both")]),
        _Op(f"fft.{name}2", several, [*unfit, *bad_several, Call(real(4))]),
        _Op(f"fft.{name}n", [*several, Call(signal(2, 3), s=(4,))], unfit + bad_several),
    ]


FOURIER = [
    *(op for name in ("fft", "ifft", "irfft", "hfft") for op in _transforms(name, True)),
    *(op for name in ("rfft", "ihfft") for op in _transforms(name, False)),
    *Op.each(
        "fft.fftshift fft.ifftshift",
        [Call(real(5)), Call(complex_(3, 4)), Call(real(3, 4), -1), Call(real(0, 3), (1,))],
        [Call(real(2), 1)],
    ),
    *Op.each(
        "fft.fftfreq fft.rfftfreq",
        [Call(5), Call(4, 0.1), Call(1, dtype=Named("float16"))],
        [Call(-4)],
    ),
]


def _regular(fw: Any, x: Any) -> Any:
    """Well conditioned, with eigenvalues and singular values that lie apart."""
    rows, columns = x.shape[-2:]
    return x / 4 + fw.eye(rows, columns, dtype=x.dtype) * (1 + fw.arange(columns))


def _hermitian(fw: Any, x: Any) -> Any:
    """Positive definite too. Finite differences must keep it Hermitian."""
    return _regular(fw, (x + x.mH) / 2)


_of_regular = functools.partial(_each, prepare=_regular)
_of_hermitian = functools.partial(_each, prepare=_hermitian)


def _projectors(vectors: Any) -> Any:
    """Each column times its own adjoint, which neither sign nor phase changes."""
    return vectors.unsqueeze(-2) * vectors.conj().unsqueeze(-3)


def _svd_terms(fw: Any, U: Any, S: Any, Vh: Any) -> Any:
    k = S.shape[-1]
    terms = U[..., :k].mT.unsqueeze(-1) * Vh[..., :k, :].unsqueeze(-2)
    return S, terms, _projectors(U[..., :k]), fw.tensor([U.shape, Vh.shape])


def _sorted_pairs(_fw: Any, result: Any) -> Any:
    """An order of eigenvalues that also tells conjugates apart."""
    values = result[0] if isinstance(result, tuple) else result
    order = (values.real + values.imag / 100).argsort(-1)
    if not isinstance(result, tuple):
        return values.gather(-1, order)
    vectors = result[1].gather(-1, order.unsqueeze(-2).expand(result[1].shape))
    return values.gather(-1, order), _projectors(vectors)


_SQUARE = [Call(real(3, 3)), Call(complex_(2, 2, 2)), Call(real(1, 1)), Call(real(0, 2, 2))]
_ALL_SQUARE = [*_SQUARE, Call(complex_(3, 3)), Call(real(0, 0))]
_OBLONG = [Call(real(4, 2)), Call(real(2, 2, 3)), Call(complex_(3, 2)), Call(complex_(2, 3))]
_ANY = [*_ALL_SQUARE, *_OBLONG, Call(real(0, 2))]
_NOT_MATRICES = [Call(real(3)), Call(below(3, 2, 2)), Call([[1.0]])]
_NOT_SQUARE = [*_NOT_MATRICES, Call(real(2, 3))]
_SINGULAR = Values((2, 2), 0, 0)
_SYSTEMS = [
    Call(real(3, 3), real(3, 2)),
    Call(complex_(2, 1, 2, 2), complex_(3, 2, 1)),
    Call(real(0, 0), real(0, 2)),
]
_BAD_SYSTEMS = [
    Call(real(2, 3), real(2, 1)),
    Call(real(2, 2), real(3, 1)),
    Call(real(2, 2, 2), real(3, 2, 1)),
]


def _with(calls: list[Call], **options: Any) -> list[Call]:
    return [Call(*call.args, **call.kwargs, **options) for call in calls]


SOLVING = [
    *_of_regular(
        "linalg.solve",
        [
            *_SYSTEMS,
            Call(real(2, 3, 3), real(3)),
            Call(real(2, 2, 2), real(2, 2)),
            Call(complex_(2, 2), complex_(3, 2), left=False),
        ],
        [*_BAD_SYSTEMS, Call(_SINGULAR, real(2)), Call(real(2, 2), complex_(2))],
    ),
    *_of_regular(
        "linalg.solve_triangular",
        [
            *_with(_SYSTEMS, upper=True),
            *_with(_SYSTEMS, upper=False, unitriangular=True),
            Call(complex_(3, 3), complex_(2, 3), upper=False, left=False),
        ],
        _with([*_BAD_SYSTEMS, Call(real(2, 2), real(2))], upper=True),
    ),
    *_of_regular("linalg.inv inverse", _ALL_SQUARE, [*_NOT_SQUARE, Call(_SINGULAR)]),
    *_each("linalg.det det", _ALL_SQUARE, _NOT_SQUARE),
    *_each(
        "linalg.slogdet slogdet", _ALL_SQUARE, _NOT_SQUARE, prepare=lambda fw, x: -_regular(fw, x)
    ),
    *_of_regular("logdet", _ALL_SQUARE, _NOT_SQUARE),
    _Op(
        "cholesky_solve",
        [
            Call(real(2, 2, 3), constant(2, 2)),
            Call(complex_(2, 1), Values((2, 2), 1, 2, None, False, True), upper=True),
        ],
        [Call(real(3, 1), real(2, 2))],
    ),
    *_of_regular(
        "linalg.lstsq",
        [
            Call(real(4, 2), real(4, 3)),
            Call(real(2, 3), real(2)),
            Call(complex_(2, 3, 2), complex_(1, 3, 1)),
        ],
        [Call(real(3, 2), real(2, 2)), Call(real(3), real(3))],
    ),
    *_of_regular("linalg.pinv", [*_ANY, Call(real(3, 2), rtol=1e-3, atol=1e-3)], _NOT_MATRICES),
    *_of_regular("pinverse", _OBLONG, _NOT_MATRICES),
    *_of_regular(
        "linalg.matrix_rank",
        [*_ANY, *_with(_SQUARE, atol=1.5), *_with(_SQUARE, rtol=0.5, hermitian=True)],
        _NOT_MATRICES[:2],
    ),
    *_of_regular(
        "linalg.matrix_power matrix_power",
        [Call(*call.args, n) for call in _SQUARE[:2] for n in (0, 1, 2, 3, -2)],
        [Call(real(2, 3), 2), Call(real(2, 2), 0.5), Call(_SINGULAR, -1)],
    ),
    *_each("linalg.matrix_exp matrix_exp", _ALL_SQUARE, _NOT_SQUARE),
]

FACTORING = [
    *_of_hermitian(
        "linalg.cholesky",
        [*_ALL_SQUARE, *_with(_SQUARE, upper=True)],
        [*_NOT_SQUARE, Call(_SINGULAR)],
    ),
    *_of_regular(
        "linalg.qr",
        [
            *_ANY,
            Call(real(2, 3), "complete"),
            Call(constant(3, 2), "complete"),
            Call(constant(3, 2), mode="r"),
        ],
        [*_NOT_MATRICES, Call(real(2, 2), "raw")],
    ),
    *_of_regular(
        "linalg.svd",
        [*_ANY, *_with(_OBLONG, full_matrices=False)],
        _NOT_MATRICES,
        observe=lambda fw, result: _svd_terms(fw, *result),
    ),
    *_of_regular(
        "svd",
        [*_OBLONG, *_with(_OBLONG[:1], some=False), Call(constant(3, 2), compute_uv=False)],
        _NOT_MATRICES,
        observe=lambda fw, result: _svd_terms(fw, result.U, result.S, result.V.mH),
    ),
    *_of_regular("linalg.svdvals", _ANY, _NOT_MATRICES),
    *_of_hermitian(
        "linalg.eigh",
        [*_ALL_SQUARE, *_with(_SQUARE, UPLO="U")],
        [*_NOT_SQUARE, Call(real(2, 2), "D")],
        observe=lambda _, result: (result.eigenvalues, _projectors(result.eigenvectors)),
    ),
    *_of_hermitian("linalg.eigvalsh", [*_ALL_SQUARE, *_with(_SQUARE, UPLO="U")], _NOT_SQUARE),
    *_each(
        "linalg.eig linalg.eigvals",
        [*_ALL_SQUARE, Call(real(4, 4))],
        _NOT_SQUARE,
        observe=_sorted_pairs,
    ),
]

_ORDERS = (1, -1, 2, -2, inf, -inf)

NORMS = [
    Op(
        "linalg.vector_norm",
        [
            *(Call(x) for x in (real(2, 3), real(), real(0), complex_(3))),
            *(
                Call(x, order, -1)
                for x in (positive(2, 3), complex_(3))
                for order in (*_ORDERS, 0, 3.5)
            ),
            Call(real(2, 3, 2), dim=(0, 2), keepdim=True),
        ],
        [
            Call(real(0), inf),
            Call(real(2), "fro"),
            Call(real(2), dim=1),
            Call(below(3, 2)),
            Call(real(2), dtype=Named("float16")),
        ],
    ),
    _Op(
        "linalg.matrix_norm",
        [
            *(
                Call(x, order)
                for x in (real(2, 2, 3), complex_(3, 2))
                for order in (*_ORDERS, "fro", "nuc")
            ),
            *(Call(real(2, 3, 2), order, (2, 0), True) for order in (1, 2, "fro")),
            Call(real(0, 2)),
        ],
        [Call(real(3)), Call(real(2, 2), 3), Call(real(2, 2), dim=(0, 0))],
    ),
    _Op(
        "linalg.norm",
        [
            *(Call(real(*shape)) for shape in ((), (3,), (2, 2, 2))),
            *(Call(real(*shape), order) for shape in ((3,), (2, 3)) for order in (1, 2, inf)),
            Call(real(2, 3), axis=1, keepdims=True),
            Call(complex_(2, 3, 2), "nuc", (0, 1)),
        ],
        [Call(real(2, 2, 2), 2), Call(real(3), "fro"), Call(real(2, 2, 2), dim=(0, 1, 2))],
    ),
    *_of_regular(
        "linalg.cond",
        [*_OBLONG, Call(real(3, 3), -2), *(Call(constant(3, 3), order) for order in (1, "fro"))],
        [Call(real(3)), Call(real(2, 3), 1)],
    ),
    Op(
        "linalg.vecdot",
        [Call(real(2, 3), real(3)), Call(complex_(2, 3), complex_(2, 1), dim=0)],
        [Call(real(2), real(3))],
    ),
    Op(
        "linalg.multi_dot",
        [
            Call([positive(2, 3), positive(3, 1), positive(1, 4), positive(4, 2)]),
            Call([real(2), real(2, 3), real(3)]),
            Call([complex_(2, 0), complex_(0, 2)]),
        ],
        [Call([real(2, 2)]), Call([real(2, 3), real(2, 3)]), Call([real(2), real(2), real(2)])],
    ),
    Op("linalg.diagonal", [Call(real(2, 3, 4)), Call(real(3, 2), offset=-1)], [Call(real(3))]),
    Op(
        "linalg.cross",
        [Call(real(3, 3), real(1, 3)), Call(complex_(3, 2), complex_(3, 2), dim=0)],
        [Call(real(3, 2), real(3, 2))],
    ),
    Op("linalg.matmul", [Call(real(2, 3), real(3))], [Call(real(2), real(3))]),
]


def _sparse(fw: Any, x: Any) -> Any:
    """Out of order, with each entry stored as two halves, and with none near zero."""
    index = (x.detach().abs() > 1).nonzero().t().flip([1]).repeat(1, 2)
    return fw.sparse_coo_tensor(index, x[tuple(index)] / 2, x.shape, check_invariants=True)


def _parts(_fw: Any, result: Any) -> Any:
    return result.coalesce().indices(), result.coalesce().values(), result.to_dense()


_checked = functools.partial(Call, check_invariants=True)  # PyTorch warns unless it is told

SPARSE = [
    Op(
        "nn.functional.embedding",
        [
            Call(below(4, 2, 3), real(4, 2), sparse=True),
            Call(below(3, 0), real(3, 2), sparse=True),
            Call(below(3, 4), constant(4, 2), None, 2.0, 1.0),
        ],
        [Call(below(9, 2, low=4), real(4, 2), sparse=True), Call(below(4, 2), real(4, 2), 4)],
    ),
    Op(
        "sparse_coo_tensor",
        [
            _checked(below(2, 2, 6), real(6), (2, 3)),
            _checked(below(3, 1, 4), complex_(4, 2)),
            _checked([[0, 2]], [1, 2], dtype=Named("int8")),
            _checked(below(2, 2, 0), real(0), (2, 2)),
            _checked([[0, 1]], real(2), is_coalesced=True),
        ],
        [
            _checked([[2]], real(1), (2,)),
            _checked([[0, 1]], real(3)),
            _checked([[0]], real(1), (2, 2)),
            _checked([[1, 0]], real(2), (2,), is_coalesced=True),
        ],
        observe=_parts,
    ),
    Op(
        "Tensor.to_sparse",
        [
            Call(real(2, 3)),
            Call(real(2, 3), 1),
            Call(below(2, 3, 4)),
            Call(below(2, 5, 2), 1),
            Call(constant()),
        ],
        [Call(real(2), 2)],
        observe=_parts,
    ),
    Op(
        "Tensor.to_dense",
        [Call(real(3, 4)), Call(complex_(5)), Call(real(0, 2))],
        [Call([1.0])],
        prepare=_sparse,
    ),
    Op("Tensor.coalesce", [Call(real(3, 4))], [Call(real(2))], prepare=_sparse, observe=_parts),
    Op(
        "sparse.mm",
        [
            Call(real(3, 4), real(4, 2)),
            Call(complex_(2, 3), complex_(3, 1)),
            Call(real(0, 2), real(2, 2)),
        ],
        [Call(real(3), real(3, 2))],
        prepare=_sparse,
    ),
    Op(
        "sparse.sum",
        [Call(real(3, 4)), Call(real(3, 4), 0), Call(real(2, 3, 2), (-1, 0)), Call(real(5), 0)],
        [Call(real(2), 0)],
        prepare=_sparse,
        observe=lambda _, result: result.to_dense(),
    ),
]

OPS = FOURIER + SOLVING + FACTORING + NORMS + SPARSE
