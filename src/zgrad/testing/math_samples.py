"""Records of the ops that sort, accumulate and contract, with those of their neighbours' files."""

from zgrad.testing import movement_samples, primitive_samples
from zgrad.testing.op_records import Call, Op, Values, below, constant, mask, real

_BAD_DIMS = [Call(real(2, 3), 2), Call(real(2, 3), -3), Call([1.0, 2.0], 0)]
_ALONG = [
    Call(real(5), 0),
    Call(real(3, 4), 0),
    Call(real(2, 3, 2), dim=-2),
    Call(real(), -1),
    Call(real(0, 2), 1),
]
_ALONG_NOTHING = [Call(real(0, 2), 0)]
_KEEPING = [Call(real(3, 4), 0, True), Call(real(), 0, keepdim=True)]
_TIES = [Call(below(3, 2, 9), 1)]
_MODES = ("linear", "lower", "higher", "midpoint", "nearest")

SORTING = [
    *(
        Op(
            name,
            [
                *_ALONG,
                *_ALONG_NOTHING,
                Call(real(2, 3)),
                Call(real(3, 2), 0, True),
                *(Call(below(3, 20), descending=flag, stable=True) for flag in (False, True)),
                Call(mask(9), stable=True),
            ],
            _BAD_DIMS,
        )
        for name in ("sort", "argsort")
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
    *(
        Op(
            name,
            [
                *_ALONG,
                *_KEEPING,
                Call(real(2, 3)),
                Call(real()),
                Call(constant(0)),
                Call(below(9, 6)),
            ],
            _BAD_DIMS + _ALONG_NOTHING,
        )
        for name in ("median", "nanmedian")
    ),
    Op("mode", [*_ALONG, *_KEEPING, *_TIES, Call(real(2, 3))], _BAD_DIMS + _ALONG_NOTHING),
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
    *(
        Op(name, [*_RUNNING, Call(mask(4), 0), Call(Values((4,), 1, 4, "uint8"), 0)], _BAD_DIMS)
        for name in ("cumsum", "cumprod")
    ),
    *(Op(name, _RUNNING, _BAD_DIMS) for name in ("cummax", "cummin")),
    Op("logcumsumexp", _ALONG + _ALONG_NOTHING, _BAD_DIMS),
    Op("prod", [*_RUNNING, *_KEEPING, Call(real(2, 3)), Call(real(0)), Call(mask(2))], _BAD_DIMS),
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

_EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "bhqd, bhkd -> bhqk": [(2, 1, 2, 3), (2, 2, 3, 3)],
    "ij,jk,kl,l->i": [(2, 3), (3, 2), (2, 4), (4,)],
    "bn,anm,bm->ba": [(2, 3), (2, 3, 2), (2, 2)],
    "...ij,...jk": [(2, 1, 2, 3), (2, 3, 2)],
    "i...j,j->...": [(2, 2, 3), (3,)],
    "...i->i": [(2, 2, 3)],
    "ja,aB": [(2, 3), (3, 4)],
    "ij,ij->": [(2, 1), (2, 3)],
    "i,j": [(2,), (3,)],
    "ii": [(3, 3)],
    "iji,j->ji": [(2, 3, 2), (3,)],
    "iii->i": [(2, 2, 2)],
    "ba": [(2, 3)],
    ",i->i": [(), (2,)],
    "": [()],
    "ik,kj": [(2, 0), (0, 3)],
    "bi,bi->b": [(0, 2), (0, 2)],
}

CONTRACTIONS = [
    Op(
        "einsum",
        [
            *(Call(text, *(real(*s) for s in shapes)) for text, shapes in _EQUATIONS.items()),
            Call("i,i", [real(3), real(3)]),
            Call("ij,j", below(5, 2, 3), below(5, 3)),
            Call("ij->i", mask(2, 3)),
            Call("i,j", below(5, 2), real(3)),
            Call(real(2, 3), [0, 30], real(2, 3, 2), [..., 30, 2], [2, ..., 0]),
            Call(real(2, 3), [30, 1]),
        ],
        [
            Call("ij"),
            Call("ij,jk", real(2, 3)),
            Call("ij,jk", real(2, 3), real(4, 2)),
            Call("ij", real(2)),
            Call("i", real(2, 2)),
            Call("ii", real(2, 3)),
            Call("i->ii", real(2)),
            Call("i->j", real(2)),
            Call("i1", real(2, 2)),
            Call("...i...", real(2, 2)),
            Call(real(2), [52]),
        ],
    ),
    Op(
        "tensordot",
        [
            Call(real(2, 3, 2), real(3, 2, 2)),
            Call(real(2), real(3), 0),
            Call(real(), real(2), 0),
            Call(real(2, 3, 4), real(4, 2), dims=([-1, 0], [0, 1])),
            Call(real(2, 0), real(0, 3), 1),
        ],
        [
            Call(real(2, 3), real(2, 3), 1),
            Call(real(2), real(2), 2),
            Call(real(2, 2), real(2, 2), ([0], [0, 1])),
            Call(real(2), below(3, 2), 1),
        ],
    ),
]

OPS = [*SORTING, *SCANS, *CONTRACTIONS, *movement_samples.OPS, *primitive_samples.OPS]
