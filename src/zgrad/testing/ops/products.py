"""Records of the products, contractions and distances."""

from math import inf

from zgrad.testing.ops.records import Call, Op, below, mask, real

_PRODUCT_SHAPES = [
    ((3,), (3,)),
    ((2, 3), (3,)),
    ((3,), (3, 2)),
    ((2, 3), (3, 4)),
    ((2, 2, 3), (3, 2)),
    ((3,), (2, 3, 2)),
    ((2, 3), (2, 3, 2)),
    ((2, 1, 2, 3), (3, 3, 1)),
    ((2, 2, 3), (3,)),
    ((2, 0), (0, 3)),
    ((0, 2, 3), (3, 2)),
]


_EQUATIONS: dict[str, list[tuple[int, ...]]] = {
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


_FACTORS = {
    "addmv": [(2,), (2, 3), (3,)],
    "addmm": [(2,), (2, 3), (3, 2)],
    "baddbmm": [(2, 1), (2, 2, 3), (2, 3, 2)],
    "addbmm": [(2, 2), (2, 2, 3), (2, 3, 2)],
    "addr": [(2, 3), (2,), (3,)],
}


def _plus_product(name: str) -> Op:
    addend, *factors = (real(*shape) for shape in _FACTORS[name])
    whole = real(*{"addmm": (2, 2), "baddbmm": (2, 2, 2)}.get(name, addend.shape))
    return Op(
        name,
        [
            Call(addend, *factors),
            Call(real(), *factors),
            Call(whole, *factors, beta=0.5, alpha=-2),
            Call(whole, *factors, beta=0),
            Call(*(below(5, *x.shape) for x in (whole, *factors)), beta=2, alpha=3),
        ],
        [Call(real(5), *factors), Call(addend, factors[0], real(1, 1, 1, 1))],
    )


OPS = [
    Op(
        "matmul",
        [
            *(Call(real(*a), real(*b)) for a, b in _PRODUCT_SHAPES),
            Call(below(5, 2, 3), below(5, 3, 2)),
        ],
        [
            Call(real(2, 3), real(2, 3)),
            Call(real(), real(1)),
            Call(real(2, 1, 3), real(3, 3, 1)),
            Call(real(2), below(3, 2)),
        ],
    ),
    Op(
        "mm",
        [Call(real(2, 3), real(3, 4))],
        [Call(real(3), real(3, 2)), Call(real(2, 3), real(2, 3))],
    ),
    Op("bmm", [Call(real(2, 2, 3), real(2, 3, 4))], [Call(real(1, 2, 3), real(2, 3, 4))]),
    Op(
        "dot",
        [Call(real(3), real(3)), Call(real(0), real(0))],
        [Call(real(3), real(4)), Call(real(1, 3), real(3))],
    ),
    Op("outer", [Call(real(2), real(3))], [Call(real(2, 2), real(3))]),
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
    *map(_plus_product, _FACTORS),
    Op(
        "mv",
        [Call(real(2, 3), real(3)), Call(real(2, 0), real(0))],
        [Call(real(2, 3), real(2)), Call(real(3), real(3))],
    ),
    Op(
        "inner",
        [Call(real(3), real(3)), Call(real(2, 3), real(2, 1, 3)), Call(real(), real(2))],
        [Call(real(2, 3), real(2))],
    ),
    Op(
        "kron",
        [Call(real(2, 2), real(2, 3)), Call(real(2), real(2, 1, 2)), Call(real(), real(0))],
        [Call(real(2), 2)],
    ),
    Op(
        "cross",
        [
            Call(real(3), real(3), 0),
            Call(real(3, 2), real(3, 1), 0),
            Call(real(0, 3), real(1, 3), -1),
        ],
        [Call(real(2), real(2), 0), Call(real(3), real(2, 3), -1), Call(real(3), real(3), 1)],
    ),
    Op(
        "dist",
        [Call(real(2, 3), real(3)), Call(real(3), below(3), 1), Call(real(3), real(3), p=3)],
        [Call(real(2), real(3))],
    ),
    Op(
        "cdist",
        [
            *(Call(real(3, 2), real(2, 2), p) for p in (0, 1, 1.5, 2, inf)),
            Call(real(2, 1, 2, 3), real(2, 2, 3), compute_mode="use_mm_for_euclid_dist"),
            Call(real(26, 4), real(1, 4)),
            Call(real(26, 4), real(1, 4), 2, "donot_use_mm_for_euclid_dist"),
            Call(real(0, 2), real(2, 2)),
        ],
        [
            Call(real(2), real(2)),
            Call(real(2, 2), real(2, 3)),
            Call(real(2, 2), real(2, 2), -1),
            Call(real(2, 2), real(2, 2), 2, "fast"),
        ],
    ),
    Op(
        "renorm",
        [Call(real(4, 2), 2, 0, 1.5), Call(real(2, 2, 3), p=1, dim=-1, maxnorm=4)],
        [Call(real(3), 2, 0, 1), Call(real(2, 2), 0, 0, 1), Call(real(2, 2), 2, 0, -1)],
    ),
]
