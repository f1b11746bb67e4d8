"""Records of the rarer functions of `zgrad.nn.functional`, which are made of other ops."""

from zgrad.testing.ops.records import Call, Op, Values, below, positive, real

_INTEGERS = [Call(below(3, 2))]
_DRAWS = {axes: Values((2, 2, axes), 0.05, 0.1, differentiable=False) for axes in (2, 3)}


def _grid(*shape: int) -> Values:
    return Values(shape, -1.3, 1.3)


FUNCTIONS = [
    Op("hardshrink", [Call(real(3, 7)), Call(real(5), 1.0)], _INTEGERS),
    Op("softshrink", [Call(real(3, 7)), Call(real(5), 0.3)], [*_INTEGERS, Call(real(2), -1.0)]),
    Op("tanhshrink", [Call(real(3, 7))], [Call([1.0])]),
    Op("threshold", [Call(real(3, 7), 0.5, -3.0)], [Call([1.0], 0, 1)]),
    Op("softmin", [Call(real(3, 7), 1)], [Call([1.0], 0)]),
    Op(
        "rrelu",
        [Call(real(3, 7)), Call(real(5), 0.1, 0.5)],
        [Call(real(2), 0.5, 0.1)],
        random_samples=[Call(real(9), training=True)],
    ),
    Op("gumbel_softmax", [], _INTEGERS, random_samples=[Call(real(3, 4), 2.0)]),
    *Op.each(
        "alpha_dropout feature_alpha_dropout",
        [Call(real(3, 4))],
        [Call(real(2, 2), 1.5)],
        random_samples=[Call(real(3, 4, 2), 0.3, True)],
    ),
    Op("pdist", [Call(real(4, 3)), Call(real(3, 2), 1.0)], [Call(real(3))]),
    Op("channel_shuffle", [Call(real(2, 6, 2), 3)], [Call(real(2, 5, 2), 2)]),
    Op(
        "local_response_norm",
        [Call(real(2, 5, 3), 3, 0.5), Call(real(1, 3, 2, 2), 2, 1.0, 0.5, 2.0)],
        [Call(real(2, 3), 2)],
    ),
    *(
        Op(
            f"lp_pool{axes}d",
            [Call(real(2, *[4] * axes), 2, 2), Call(positive(1, 1, *[3] * axes), 1.5, 2, 2, True)],
            [Call(real(3), 2, 2)],
        )
        for axes in (1, 2, 3)
    ),
    *(
        Op(
            f"fractional_max_pool{axes}d",
            [Call(real(2, 2, *(6, 5, 4)[:axes]), 2, 2, None, True, _DRAWS[axes])],
            [Call(real(1, 1, *[3] * axes), 2, 3), Call(real(1, 1, *[3] * axes), 2)],
            random_samples=[Call(real(1, *[4] * axes), 2, output_ratio=0.5)],
        )
        for axes in (2, 3)
    ),
    Op(
        "grid_sample",
        [
            Call(real(2, 2, 3, 4), _grid(2, 2, 3, 2), align_corners=False),
            Call(real(1, 2, 3, 4), _grid(1, 2, 2, 2), "bicubic", "reflection", True),
            Call(real(1, 2, 3, 4), _grid(1, 2, 2, 2), "nearest", "border", False),
            Call(real(1, 1, 2, 3, 2), _grid(1, 2, 1, 2, 3), "bilinear", "reflection", False),
        ],
        [
            Call(real(2, 1, 3, 3), real(1, 2, 2, 2)),
            Call(real(1, 1, 3, 3), real(1, 2, 2, 2), "area"),
        ],
    ),
    Op(
        "affine_grid",
        [Call(real(2, 2, 3), (2, 1, 3, 4), False), Call(real(1, 3, 4), (1, 1, 2, 3, 2), True)],
        [Call(real(2, 2, 2), (2, 1, 3, 3))],
    ),
    Op(
        "embedding_bag",
        [
            Call(below(5, 3, 4), real(5, 2), padding_idx=1),
            Call(below(5, 2, 3), real(5, 2), mode="max"),
            Call(below(5, 4), real(5, 2), below(1, 2), mode="sum", per_sample_weights=real(4)),
        ],
        [Call(below(5, 4), real(5, 2)), Call(below(5, 2, 2), real(5, 2), mode="min")],
    ),
    Op(
        "gaussian_nll_loss",
        [
            Call(real(3, 4), real(3, 4), positive(3)),
            Call(real(4), real(4), 0.5, True, 1e-6, "none"),
        ],
        [Call(real(3, 4), real(3, 4), positive(2))],
    ),
    Op(
        "multilabel_margin_loss",
        [Call(real(3, 4), below(4, 3, 4, low=-1)), Call(real(5), below(2, 5), reduction="none")],
        [Call(real(3, 4), below(4, 3, 2))],
    ),
    Op(
        "triplet_margin_with_distance_loss",
        [Call(real(3, 4), real(3, 4), real(3, 4), margin=2.0, swap=True)],
        [Call(real(3, 4), real(3, 4), real(3, 4), margin=-1.0)],
    ),
    Op(
        "ctc_loss",
        [
            Call(real(6, 2, 4), below(4, 2, 3, low=1), (6, 5), (3, 2)),
            Call(real(4, 2, 3), below(2, 2, 2), (4, 1), (0, 2), 2, "none", True),
        ],
        [Call(real(4, 2, 3), below(3, 2, 2), (4,), (2, 2))],
        prepare=lambda _framework, scores: scores.log_softmax(-1),
    ),
]
