"""Records of the ops on complex numbers."""

from zgrad.testing.ops.records import Call, Op, below, complex_, positive, real

_SHAPES = [(), (2, 3), (0, 2)]
_COMPLEX = [Call(complex_(*shape)) for shape in _SHAPES]
_EITHER = [*_COMPLEX, Call(real(3)), Call(below(5, 3, low=-5))]
_NOT_A_TENSOR = Call([1j])
_BAD_PARTS = [Call(real(2), real(3)), Call(below(3, 2), below(3, 2)), Call(real(2), complex_(2))]

OPS = [
    *Op.each("real conj conj_physical resolve_conj angle sgn", _EITHER, [_NOT_A_TENSOR]),
    Op("imag", _COMPLEX, [_NOT_A_TENSOR, Call(real(2))]),
    Op("view_as_real", _COMPLEX[:2], [_NOT_A_TENSOR, Call(real(2))]),
    Op(
        "view_as_complex",
        [Call(real(2)), Call(real(2, 3, 2))],
        [Call(real(2, 3)), Call(real()), Call(below(3, 2))],
        prepare=lambda _, pairs: pairs.contiguous(),
        takes_halves=False,
    ),
    *Op.each(
        "complex polar",
        [Call(positive(2, 1), real(3)), Call(positive(), real()), Call(positive(0), real(1))],
        _BAD_PARTS,
        takes_halves=False,
    ),
    Op("adjoint", [Call(complex_(2, 3, 2)), Call(real(0, 2))], [Call(complex_(2))]),
    Op(
        "vdot",
        [Call(complex_(3), complex_(3)), Call(real(3), real(3)), Call(real(0), real(0))],
        [Call(real(3), real(4)), Call(real(3), complex_(3))],
    ),
]
