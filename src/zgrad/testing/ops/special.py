"""Records of the special functions and the spectrograms."""

from zgrad.testing.ops.records import Call, Op, Values, complex_, positive, real

_NO_TENSOR = [Call([1.0])]
_SHARES = Values((2,), 0.1, 0.9)
_MISFIT = [Call(real(2), real(3))]

OPS = [
    *Op.each(
        "i0 special.i0 special.i0e special.i1 special.i1e special.erfcx special.log_ndtr"
        " special.ndtr",
        [Call(real(1, 2))],
        [Call(complex_(2)), *_NO_TENSOR],
    ),
    Op("special.entr", [Call(positive(3, 4))], _NO_TENSOR),
    Op("special.ndtri", [Call(_SHARES)], _NO_TENSOR),
    Op("special.xlog1py", [Call(real(3, 4), positive(4)), Call(2, positive(3))], _MISFIT),
    *Op.each("logaddexp2 ldexp", [Call(real(3, 4), real(4))], _MISFIT),
    Op("mvlgamma", [Call(Values((5,), 2, 4), 3), Call(positive(2), 1)], [Call(real(2), 0)]),
    Op(
        "stft",
        [
            Call(real(2, 12), 4, 2, window=positive(4), return_complex=True),
            Call(real(9), 5, 3, 2, positive(2), False, normalized=True, return_complex=True),
            Call(complex_(8), 4, window=positive(4)),
        ],
        [Call(real(8), 4), Call(real(8), 4, 0, return_complex=True)],
        takes_halves=False,
    ),
    Op(
        "istft",
        [
            Call(complex_(2, 3, 4), 4, 2, window=positive(4)),
            Call(complex_(4, 3), 4, 1, 3, positive(3), normalized=True, return_complex=True),
        ],
        [Call(real(3, 4), 4), Call(complex_(2, 4), 4)],
        takes_halves=False,
    ),
]
