"""Records of the ops that reduce, sort, accumulate and count."""

from math import inf

from zgrad.testing.ops.common import BAD_DIMS, BINARY, INTEGERS, REPEATED_DIM
from zgrad.testing.ops.records import Call, Named, Op, Values, below, constant, mask, real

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
_NOTHING_TO_PICK = [Call(real(0)), Call(real(0, 3), 0)]

REDUCTIONS = [
    Op(
        "sum",
        [*_ONE_DIM, *_MANY_DIMS, *INTEGERS, Call(real(0, 3), 0), Call(mask(2, 3), 1)],
        BAD_DIMS + REPEATED_DIM,
    ),
    Op("mean", _ONE_DIM + _MANY_DIMS, BAD_DIMS + REPEATED_DIM + INTEGERS),
    *Op.each(
        "var std",
        [
            _ONE_DIM[0],
            *_ONE_DIM[3:5],
            *_MANY_DIMS,
            Call(real(2, 4), 1, correction=0),
            Call(real(4), unbiased=False),
            Call(real(4), False),
        ],
        BAD_DIMS + INTEGERS,
    ),
    Op(
        "norm",
        [
            Call(real(2, 3)),
            Call(real(0)),
            Call(real(2, 3), dim=(0, 1), keepdim=True),
            *(Call(real(2, 3), p, 1) for p in (0, 1, 2, 3, inf, -inf)),
        ],
        [Call(real(2), 2, 1), Call(real(2), "max"), *INTEGERS],
    ),
    Op("logsumexp", [*_ONE_DIM[2:], *_MANY_DIMS], BAD_DIMS),
    *Op.each("amax amin", _ONE_DIM + _MANY_DIMS, BAD_DIMS + _NOTHING_TO_PICK),
    *Op.each(
        "max min",
        [*_ONE_DIM, *INTEGERS, *BINARY, Call(real(3), other=real(3))],
        BAD_DIMS + _NOTHING_TO_PICK,
    ),
    *Op.each(
        "argmax argmin", [*_ONE_DIM, Call(real(2, 3), keepdim=True)], BAD_DIMS + _NOTHING_TO_PICK
    ),
    *Op.each(
        "any all",
        [*_ONE_DIM, Call(mask(4, 2), 1), Call(mask(2, 2, 3), (0, 1)), Call(mask(0))],
        BAD_DIMS,
    ),
    Op(
        "Tensor.sum_to_size",
        [Call(real(2, 3, 4), 3, 1), Call(real(1, 3), (3,))],
        [Call(real(2, 3), 2)],
    ),
]

_REFUSED_DIMS = [Call(real(2, 3), 2), Call(real(2, 3), -3), Call([1.0, 2.0], 0)]
_ALONG = [
    Call(real(5), 0),
    Call(real(3, 4), 0),
    Call(real(2, 3, 2), dim=-2),
    Call(real(2, 3), axis=1),
    Call(real(), -1),
    Call(real(0, 2), 1),
]
_ALONG_NOTHING = [Call(real(0, 2), 0)]
_KEEPING = [Call(real(3, 4), 0, True), Call(real(), 0, keepdim=True)]
_TIES = [Call(below(3, 2, 9), 1)]
_MODES = ("linear", "lower", "higher", "midpoint", "nearest")

SORTING = [
    *Op.each(
        "sort argsort",
        [
            *_ALONG,
            *_ALONG_NOTHING,
            Call(real(2, 3)),
            Call(real(3, 2), 0, True),
            *(Call(below(3, 20), descending=flag, stable=True) for flag in (False, True)),
            Call(mask(9), stable=True),
        ],
        _REFUSED_DIMS,
    ),
    Op(
        "topk",
        [
            Call(real(2, 5), 3),
            Call(real(4, 3), 2, 0, False),
            Call(real(2, 30), k=3, dim=-1),
            Call(real(30, 2), 2, 0, largest=False),
            Call(real(3), 1, sorted=False),
            Call(real(3), 0),
            Call(real(), 1),
            Call(real(0, 20), 2),
            Call(below(10**6, 5), 5),
        ],
        [Call(real(3), 4), Call(real(3), -1), Call(real(3), 1, 1), Call(real(3), 1.5)],
    ),
    Op(
        "kthvalue",
        [Call(real(2, 5), 2), Call(real(4, 3), 4, -2, True), Call(real(), 1), Call(real(0, 2), 1)],
        [Call(real(3), 0), Call(real(3), 4), Call(real(3), 1, 1)],
    ),
    *Op.each(
        "median nanmedian",
        [*_ALONG, *_KEEPING, Call(real(2, 3)), Call(real()), Call(constant(0)), Call(below(9, 6))],
        _REFUSED_DIMS + _ALONG_NOTHING,
    ),
    Op("mode", [*_ALONG, *_KEEPING, *_TIES, Call(real(2, 3))], _REFUSED_DIMS + _ALONG_NOTHING),
    Op(
        "quantile",
        [
            *(Call(real(2, 4), 0.4, -1, interpolation=mode) for mode in _MODES),
            Call(real(2, 3), 0.5),
            Call(real(2, 3), 1.0, keepdim=True),
            Call(real(3, 2, 2), Values((2,), 0, 1), 0, True),
            Call(real(3, 2, 2), Values((3,), 0, 1), 0),
            Call(real(), 0.3),
            Call(real(), 0.3, 0, True),
        ],
        [
            Call(real(3), 1.5),
            Call(real(0), 0.5),
            Call(below(3, 3), 0.5),
            Call(real(3), 0.5, 1),
            Call(real(3), 0.5, interpolation="cubic"),
        ],
    ),
]

_RUNNING = [*_ALONG, *_ALONG_NOTHING, *_TIES]

SCANS = [
    *Op.each(
        "cumsum cumprod",
        [
            *_RUNNING,
            Call(below(4, 3), 0, dtype=Named("int16")),
            Call(mask(4), 0),
            Call(Values((4,), 1, 4, "uint8"), 0),
        ],
        _REFUSED_DIMS,
    ),
    *Op.each("cummax cummin", _RUNNING, _REFUSED_DIMS),
    Op("logcumsumexp", _ALONG + _ALONG_NOTHING, _REFUSED_DIMS),
    Op(
        "prod",
        [
            *_RUNNING,
            *_KEEPING,
            Call(real(2, 3)),
            Call(real(0)),
            Call(mask(2)),
            Call(below(4, 3), dtype=Named("int16")),
        ],
        _REFUSED_DIMS,
    ),
    Op(
        "trapezoid",
        [
            Call(real(2, 3)),
            Call(real(3, 2), dx=0.5, dim=0),
            Call(real(3, 2), real(3), dim=-2),
            Call(real(2, 2, 3), real(2, 3)),
            Call(below(9, 4)),
            Call(real(2, 1)),
        ],
        [Call(real()), Call(real(3), real(2)), Call(real(3), real(3), dx=1)],
    ),
    Op(
        "diff",
        [
            *(Call(real(2, 4), n) for n in (0, 1, 2, 5)),
            Call(real(3, 2), dim=-2, prepend=real(1, 2), append=real(2, 2)),
            Call(mask(6)),
            Call(real(0, 2)),
        ],
        [Call(real()), Call(real(3), -1), Call(real(2, 3), prepend=real(3, 1))],
    ),
]

_AXES = [*_ALONG, *_ALONG_NOTHING, Call(real(2, 3)), Call(real(2, 3, 2), (0, -1))]
_SPREADS = [
    Call(real(2, 3)),
    Call(real(2, 3), False),
    Call(real(3, 2), 0, False, True),
    Call(real(2, 3, 2), (0, -1), correction=2),
    Call(real(), correction=0),
]
_OBSERVATIONS = [Call(real(3, 5)), Call(real(4)), Call(below(9, 2, 4))]
_FEW_VALUES = [Call(below(3, *shape)) for shape in [(9,), (2, 4), (), (0,)]]
_GROUPINGS = [
    *_FEW_VALUES,
    *(Call(*call.args, return_inverse=True, return_counts=True) for call in _FEW_VALUES),
    Call(constant(4), return_counts=True),
    Call(mask(7), return_inverse=True),
    Call(below(2, 9, 2), return_inverse=True, return_counts=True, dim=0),
    Call(below(2, 1, 2, 9), dim=-1),
]


STATISTICS = [
    Op("count_nonzero", [*_AXES, *_TIES], _REFUSED_DIMS),
    Op(
        "nansum",
        [*_AXES, *_KEEPING, *_TIES, Call(below(4, 3), dtype=Named("int16"))],
        _REFUSED_DIMS,
    ),
    Op("nanmean", [*_ALONG, *_AXES[-2:], *_KEEPING], [*_REFUSED_DIMS, Call(below(3, 2))]),
    Op(
        "aminmax",
        [Call(real(2, 3)), Call(real()), Call(real(3, 2), dim=-2, keepdim=True), Call(mask(3))],
        [Call(real(0)), Call(real(2), dim=1)],
    ),
    *Op.each("var_mean std_mean", _SPREADS, [*_REFUSED_DIMS, Call(below(3, 2))]),
    Op("cov", [*_OBSERVATIONS, Call(real(2, 3), correction=0)], [Call(real(2, 2, 2))]),
    Op("corrcoef", _OBSERVATIONS, [Call(real(2, 2, 2))]),
    Op("unique", [*_GROUPINGS, Call(below(3, 9), True, True)], [Call(below(3, 2), dim=1)]),
    Op("unique_consecutive", _GROUPINGS, [Call(below(3, 2), dim=1)]),
    Op(
        "searchsorted",
        [
            Call(real(5), real(2, 3)),
            Call(below(4, 2, 6), below(4, 2, 3)),
            Call(below(4, 2, 6), below(4, 2, 3), right=True, out_int32=True),
            Call(below(4, 6), 2, side="right"),
            Call(below(4, 6), real()),
            Call(real(0), real(2)),
        ],
        [
            Call(real(), real()),
            Call(real(2, 3), real(3, 3)),
            Call(real(3), real(3), right=True, side="left"),
            Call(real(3), real(3), sorter=below(2, 2)),
        ],
        prepare=lambda _, rows: rows.sort().values,
    ),
    Op(
        "bucketize",
        [
            Call(real(2, 3), real(1)),
            Call(below(2, 6), below(2, 1), right=True, out_int32=True),
            Call(1.5, real(1)),
            Call(real(0), real(0)),
        ],
        [Call(real(2), real(2, 2))],
    ),
    Op(
        "isin",
        [
            Call(below(9, 2, 4), below(9, 2, 2)),
            Call(below(3, 6), 1, invert=True),
            Call(1, below(3, 6)),
            Call(constant(2), below(3, 0)),
        ],
        [Call(below(3, 2), "two")],
    ),
    Op("argwhere", _FEW_VALUES, [Call([1])]),
    Op(
        "bincount",
        [Call(below(5, 9)), Call(below(5, 9), constant(9), 7), Call(below(5, 0), minlength=2)],
        [
            Call(real(2)),
            Call(below(3, 2, 2)),
            Call(below(0, 2, low=-2)),
            Call(below(3, 2), real(3)),
            Call(below(3, 2), minlength=-1),
        ],
    ),
    Op(
        "histc",
        [Call(constant(4, 5), 3), Call(constant(20), bins=4, min=1, max=1.5), Call(constant(0), 2)],
        [Call(real(3), 0), Call(real(3), 2, 1, 0), Call(below(3, 3))],
    ),
]

OPS = REDUCTIONS + SORTING + SCANS + STATISTICS
