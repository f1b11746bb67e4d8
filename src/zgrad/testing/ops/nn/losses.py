"""Records of the pointwise and margin losses, and of the ops that compare vectors."""

from typing import Any

from zgrad.testing.ops.records import Call, Op, Values, below, constant, positive, real


def _chances(*shape: int) -> Values:
    return Values(shape, 0.1, 0.9)


def _sides(*shape: int) -> Values:
    """-1, 0 and 1."""
    return below(2, *shape, low=-1)


def _each_reduction(*args: Any, **kwargs: Any) -> list[Call]:
    return [Call(*args, **kwargs, reduction=how) for how in ("mean", "sum", "none")]


def _pointwise(name: str, input: Any, target: Any, more: list[Call], refused: list[Call]) -> Op:
    """`input` and `target` give the values for a shape."""
    return Op(
        name,
        [
            *_each_reduction(input(2, 3), target(2, 3)),
            Call(input(), target()),
            Call(input(0, 2), target(0, 2), reduction="sum"),
            *more,
        ],
        [Call(input(2), target(3)), Call(input(2), target(2), reduction="max"), *refused],
    )


def _regression(name: str, more: list[Call], *refused: Call) -> Op:
    return _pointwise(name, real, real, more, list(refused))


_ERRORS = real(9), real(9)
_WEIGHTED = _each_reduction(*_ERRORS, weight=positive(9))
_MISWEIGHTED = Call(*_ERRORS, weight=constant(1))
_LOGITS, _TARGETS = real(2, 3), _chances(2, 3)
_TRIPLET = real(4, 3), real(4, 3), real(4, 3)

FUNCTIONS = [
    _regression("l1_loss", [Call(real(4), below(3, 4)), *_WEIGHTED], _MISWEIGHTED),
    _regression(
        "huber_loss",
        [Call(*_ERRORS, "sum", 0.6), *_WEIGHTED],
        Call(*_ERRORS, delta=0),
        _MISWEIGHTED,
    ),
    _regression(
        "smooth_l1_loss",
        [Call(*_ERRORS, beta=1.7), Call(*_ERRORS, beta=0)],
        Call(*_ERRORS, beta=-1),
    ),
    _pointwise(
        "binary_cross_entropy",
        _chances,
        _chances,
        _each_reduction(_TARGETS, _TARGETS, constant(3)),
        [
            Call(Values((2,), 1.1, 2), _chances(2)),
            Call(_chances(2), Values((2,), -2, -1)),
            Call(_chances(2, 1), _chances(2)),
            Call(_chances(2), below(2, 2)),
        ],
    ),
    _pointwise(
        "binary_cross_entropy_with_logits",
        real,
        _chances,
        [
            Call(_LOGITS, _TARGETS, constant(2, 1)),
            Call(_LOGITS, _TARGETS, pos_weight=constant(3)),
            Call(Values((6,), -60, 60), _chances(6), constant(6), pos_weight=constant()),
        ],
        [Call(real(2, 1), _chances(2)), Call(_LOGITS, _TARGETS, pos_weight=constant(2))],
    ),
    Op(
        "kl_div",
        [
            *(Call(_LOGITS, _TARGETS, reduction=how) for how in ("batchmean", "sum", "none")),
            Call(_LOGITS, real(3), reduction="batchmean", log_target=True),
            Call(real(), _chances(), reduction="batchmean"),
            Call(real(0, 2), _chances(0, 2), reduction="sum"),
        ],
        [
            Call(real(2), _chances(3), reduction="sum"),
            Call(real(2), below(2, 2), reduction="sum"),
            Call(_LOGITS, _TARGETS, reduction="max"),
        ],
    ),
    _pointwise(
        "poisson_nll_loss",
        real,
        positive,
        [Call(positive(7), positive(7), False, True, eps=0.1), Call(real(3), below(5, 3))],
        [],
    ),
    _pointwise("hinge_embedding_loss", real, _sides, [Call(real(9), _sides(9), 0.3)], []),
    _pointwise("soft_margin_loss", real, _sides, [Call(real(2, 3), constant(3))], []),
    Op(
        "margin_ranking_loss",
        [
            *_each_reduction(real(7), real(7), _sides(7), 0.5),
            Call(real(2, 3), real(1, 3), constant(2, 1)),
            Call(real(), real(), constant()),
            Call(real(0), real(0), _sides(0), reduction="sum"),
        ],
        [Call(real(2), real(2, 2), _sides(2)), Call(real(2), real(3), _sides(2))],
    ),
    Op(
        "multilabel_soft_margin_loss",
        [*_each_reduction(_LOGITS, _TARGETS, constant(3)), Call(real(3), below(2, 3))],
        [Call(_LOGITS, _chances(2)), Call(_LOGITS, _TARGETS, constant(2))],
    ),
    Op(
        "multi_margin_loss",
        [
            *_each_reduction(real(4, 3), below(3, 4)),
            Call(real(4, 3), below(3, 4), 2, 0.4, constant(3)),
            Call(real(3), below(3), reduction="none"),
            Call(real(0, 3), below(3, 0), reduction="none"),
        ],
        [
            Call(real(4, 3), below(3, 5)),
            Call(real(4, 3), below(9, 4, low=3)),
            Call(real(4, 3), below(3, 4), 3),
            Call(real(4, 3), below(3, 4), weight=constant(2)),
            Call(real(4, 3, 2), below(2, 4)),
        ],
    ),
    Op(
        "cosine_embedding_loss",
        [
            *_each_reduction(real(8, 3), real(8, 3), _sides(8), -0.2),
            Call(real(3), real(3), below(2, low=1)),
            Call(real(0, 3), real(0, 3), _sides(0), reduction="sum"),
        ],
        [Call(real(2, 3), real(2, 3), _sides(2, 1)), Call(real(2, 3), real(2, 4), _sides(2))],
    ),
    Op(
        "triplet_margin_loss",
        [
            *_each_reduction(*_TRIPLET),
            Call(*_TRIPLET, 2.0, 3, 0.01, True),
            Call(real(3), real(3), constant(3), margin=5),
        ],
        [Call(*_TRIPLET, margin=0), Call(real(3), *_TRIPLET[1:])],
    ),
    Op(
        "cosine_similarity",
        [
            Call(real(2, 3), real(2, 3)),
            Call(real(2, 1, 3), real(2, 3), -1),
            Call(real(3, 2), real(1, 2), dim=0),
            Call(constant(2, 3), constant(2, 3), eps=9.0),
            Call(real(), real(), 0),
            Call(real(0, 3), real(3)),
        ],
        [Call(real(3), real(3)), Call(real(2, 3), real(2, 4)), Call(below(3, 2), below(3, 2), 0)],
    ),
    Op(
        "pairwise_distance",
        [
            Call(real(2, 3), real(3)),
            Call(real(2, 3), real(2, 3), 1, 0.1, True),
            Call(real(), real()),
            Call(real(0, 3), real(0, 3), p=3),
        ],
        [Call(real(2), real(3))],
    ),
    Op(
        "bilinear",
        [
            Call(real(2, 3), real(2, 2), real(4, 3, 2), real(4)),
            Call(real(3), real(2), real(1, 3, 2)),
            Call(real(2, 1, 2), constant(2, 1, 3), real(2, 2, 3)),
            Call(real(0, 3), real(0, 2), real(4, 3, 2), real(4)),
        ],
        [
            Call(real(2, 3), real(2, 3), real(4, 3, 2)),
            Call(real(2, 3), real(3, 2), real(4, 3, 2)),
            Call(real(2, 3), real(2, 2), real(4, 3, 2), real(3)),
        ],
    ),
]
