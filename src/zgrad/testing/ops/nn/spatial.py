"""Records of convolution, pooling and their norms."""

import itertools
from typing import Any

from zgrad.testing.ops.records import Call, Op, Values, below, constant, real, small


def _convolutions(axes: int) -> list[Op]:
    sizes, taps, uneven = (4, 5, 6)[-axes:], (2, 3, 2)[-axes:], (2, 1, 3)[-axes:]
    x, ones = small(2, 4, *sizes), (1,) * axes
    shared = [
        Call(small(1, 3, *sizes), small(3, 1, *taps), small(3), padding=1, groups=3),
        Call(small(4, *sizes), small(4, 4, *ones), stride=2),
        Call(constant(1, 1, *sizes), small(1, 1, *taps), dilation=(1,) * (axes - 1) + (3,)),
        Call(small(0, 4, *sizes), small(4, 4, *taps), small(4)),
    ]
    refused = [
        Call(x, real(2, 3, *taps)),
        Call(x, real(4, 4, *taps), real(3)),
        Call(x, real(4, 4, *taps, 1)),
        Call(real(*sizes), real(4, 4, *taps)),
        Call(x, real(4, 4, *taps), stride=0),
        Call(x, real(4, 4, *taps), padding=-1),
        Call(x, real(4, 4, *taps), stride=(1,) * (axes + 1)),
        Call(x, real(4, 4, *taps), groups=3),
        Call(x, below(2, 4, 4, *taps)),
    ]
    forward = [
        Call(x, small(3, 4, *taps), small(3)),
        Call(x, small(6, 2, *taps), None, uneven, uneven[::-1], 2, 2),
        Call(x, small(2, 4, *(3,) * axes), padding="same", dilation=uneven),
        Call(x, small(8, 1, *taps), stride=2, padding="valid", groups=4),
        Call(below(5, 1, 2, *sizes), below(5, 2, 2, *taps), below(5, 2)),
    ]
    transposed = [
        Call(x, small(4, 3, *taps), small(3)),
        Call(x, small(4, 3, *taps), small(6), uneven, 1, tuple(n - 1 for n in uneven), 2),
        Call(small(1, 2, *taps), small(2, 1, *taps), stride=2, output_padding=1, dilation=2),
    ]
    bad_forward = [
        Call(x, real(2, 4, *taps), dilation=9),
        Call(x, real(2, 4, *taps), stride=2, padding="same"),
        Call(x, real(2, 4, *taps), padding="full"),
    ]
    bad_transposed = [
        Call(x, real(4, 2, *taps), stride=2, output_padding=2),
        Call(x, real(4, 2, *taps), padding=9),
    ]
    return [
        Op(f"conv{axes}d", [*forward, *shared], [*refused, *bad_forward]),
        Op(f"conv_transpose{axes}d", [*transposed, *shared], [*refused, *bad_transposed]),
    ]


def _conv_general(framework: Any, x: Any, weight: Any, bias: Any = None, **options: Any) -> Any:
    axes, usual = x.ndim - 2, tuple(range(x.ndim))
    x = x.permute(options.get("input_dims", usual))
    weight = weight.permute(options.get("weight_dims", usual))
    stride, dilation, spacing = (
        options.get(name, (1,) * axes) for name in ("stride", "dilation", "input_dilation")
    )
    padding = options.get("padding", [(0, 0)] * axes)
    groups, batch_groups = options.get("groups", 1), options.get("batch_groups", 1)
    (outputs, inputs, *taps), batch = weight.shape, len(x) // batch_groups
    spaced = [(x.shape[2 + d] - 1) * spacing[d] + 1 for d in range(axes)]
    sizes = [
        (spaced[d] + sum(padding[d]) - (taps[d] - 1) * dilation[d] - 1) // stride[d] + 1
        for d in range(axes)
    ]
    results = []
    for channel, *place in itertools.product(range(outputs), *map(range, sizes)):
        item = channel * batch_groups // outputs * batch
        first = channel * groups // outputs * inputs
        total = x.new_zeros(batch) if bias is None else bias[channel].expand(batch)
        for tap in itertools.product(*map(range, taps)):
            at = [place[d] * stride[d] + tap[d] * dilation[d] - padding[d][0] for d in range(axes)]
            if all(0 <= at[d] < spaced[d] and at[d] % spacing[d] == 0 for d in range(axes)):
                values = x[item : item + batch, first : first + inputs]
                values = values[(..., *(at[d] // spacing[d] for d in range(axes)))]
                total = total + values @ weight[(channel, slice(None), *tap)]
        results.append(total)
    y = framework.stack(results, 1).reshape(batch, outputs, *sizes)
    return y.movedim(usual, options.get("output_dims", usual))


def _conv_batch_norm_relu(
    framework: Any,
    x: Any,
    weight: Any,
    *norm: Any,
    training: bool = False,
    eps: float = 1e-5,
    **options: Any,
) -> Any:
    functional = framework.nn.functional
    y = getattr(functional, f"conv{x.ndim - 2}d")(x, weight, **options)
    return functional.batch_norm(y, *norm, training=training, eps=eps).relu()


def _pools(axes: int) -> list[Op]:
    sizes, uneven = (4, 5, 7)[-axes:], (2, 1, 3)[-axes:]
    x, empty = real(1, 2, *sizes), real(0, 2, *sizes)
    sliding = [
        Call(x, 2),
        Call(real(2, *sizes), uneven, 1),
        Call(x, 3, 2, 1),
        Call(x, 2, stride=3, padding=1, ceil_mode=True),
        Call(x, kernel_size=3, stride=uneven, ceil_mode=True),
        Call(empty, 2),
    ]
    largest = [
        Call(x, 2, 1, 1, dilation=2, return_indices=True),
        Call(real(2, *sizes), 3, ceil_mode=True, return_indices=True),
    ]
    means = [Call(x, 3, 2, 1, True, False), Call(x, 4, 3, 2, ceil_mode=True)]
    if axes > 1:
        largest.append(Call(below(4, 1, 2, *sizes, low=-4), 2, padding=1, return_indices=True))
        means.append(Call(x, 2, padding=1, divisor_override=3))
    adaptive = [Call(x, 1), Call(x, 3), Call(real(2, *sizes), (3, 2, 9)[-axes:]), Call(empty, 2)]
    if axes > 1:
        adaptive.append(Call(x, (None, *uneven[1:])))
    bad_sliding = [
        Call(x, 0),
        Call(x, 9),
        Call(x, 2, 0),
        Call(x, 2, padding=2),
        Call(x, (2,) * (axes + 1)),
        Call(real(*sizes), 2),
    ]
    bad_adaptive = [Call(x, (2,) * (axes + 1)), Call(real(1, 2, *sizes[1:], 0), 2)]
    pooled = (2, 3, *(1,) * axes)  # one index a channel, since random ones could repeat
    values, places, far = real(*pooled), below(3**axes, *pooled), (4,) * axes
    unpooled = [
        Call(values, places, 3),
        Call(values, places, 5, 2, 1, far),
        Call(real(0, *pooled[1:]), below(2, 0, *pooled[1:]), 2),
    ]
    bad_unpooled = [
        Call(values, values, 2),
        Call(values, below(999, *pooled, low=900), 2),
        Call(values, places, 6, output_size=(30,) * axes),
    ]
    return [
        Op(f"max_unpool{axes}d", unpooled, bad_unpooled),
        Op(f"max_pool{axes}d", [*sliding, *largest], bad_sliding),
        Op(f"avg_pool{axes}d", [*sliding, *means], bad_sliding),
        Op(f"adaptive_max_pool{axes}d", [*adaptive, Call(x, 3, True)], bad_adaptive),
        Op(f"adaptive_avg_pool{axes}d", adaptive, bad_adaptive),
    ]


_LINE, _IMAGE, _VOLUME = real(2, 2, 5), real(1, 2, 4, 5), real(1, 1, 2, 3, 4)
_INTERPOLATIONS = [
    *(
        Call(x, mode=mode, **options)
        for x, modes in (
            (_LINE, ("nearest", "linear", "area")),
            (_IMAGE, ("nearest", "nearest-exact", "bilinear", "bicubic")),
            (_VOLUME, ("nearest-exact", "trilinear")),
        )
        for mode in modes
        for options in ({"size": 3}, {"scale_factor": 1.7})
    ),
    Call(_LINE, 1, mode="linear", align_corners=True),
    Call(_IMAGE, scale_factor=2),
    Call(_IMAGE, (7, 3), mode="bilinear", align_corners=True),
    Call(_IMAGE, (4, 8), mode="bicubic", align_corners=True),
    Call(_IMAGE, None, (0.6, 1.5), "bilinear", False, True),
    Call(_IMAGE, (2, 7), mode="bilinear", antialias=True),
    Call(_IMAGE, (6, 2), mode="bicubic", antialias=True),
    Call(real(0, 2, 3), 4),
    Call(Values((1, 2, 3, 3), 0, 255, "uint8"), scale_factor=2),
]
_BAD_INTERPOLATIONS = [
    Call(_IMAGE),
    Call(_IMAGE, 2, 2),
    Call(_IMAGE, (2, 2, 2)),
    Call(_IMAGE, scale_factor=0.1),
    Call(_IMAGE, 2, mode="linear"),
    Call(_IMAGE, 2, mode="cubic"),
    Call(_IMAGE, 2, align_corners=True),
    Call(_IMAGE, 2, antialias=True),
    Call(_IMAGE, 2, recompute_scale_factor=True),
    Call(real(2, 3), 2),
]

_BATCH, _RUNNING, _AFFINE = real(3, 4, 5), (constant(4), constant(4)), (real(4), real(4))
_FILTERED = small(3, 2, 4, 3), small(4, 2, 2, 2)

FUNCTIONS = [
    *(op for axes in (1, 2, 3) for op in (*_convolutions(axes), *_pools(axes))),
    Op(
        "conv_general",
        [
            Call(real(2, 2, 4), real(3, 2, 2), real(3), input_dilation=(2,), padding=[(2, -1)]),
            Call(
                real(1, 4, 3, 4),
                small(2, 2, 2, 2),
                stride=(1, 2),
                padding=[(0, 1), (-1, 3)],
                dilation=(2, 1),
                input_dilation=(1, 2),
                groups=2,
            ),
            Call(real(4, 1, 2, 2, 3), small(4, 1, 1, 2, 2), batch_groups=2),
            Call(
                real(2, 3, 4, 2),
                small(2, 3, 2, 1),
                input_dims=(0, 3, 1, 2),
                weight_dims=(3, 2, 0, 1),
                output_dims=(0, -1, 1, 2),
            ),
            Call(real(0, 1, 3), real(2, 1, 2)),
        ],
        [
            Call(real(2, 4), real(3, 2, 2)),
            Call(real(3, 2, 4), real(4, 2, 2), batch_groups=2),
            Call(real(2, 2, 4), real(3, 2, 2), padding=[(1, 1), (1, 1)]),
            Call(real(2, 2, 4), real(3, 2, 2), padding=-2),
            Call(real(2, 2, 4), real(3, 2, 2), input_dilation=0),
            Call(real(2, 2, 4), real(3, 2, 2), input_dims=(0, 1)),
        ],
        _conv_general,
    ),
    Op(
        "conv_batch_norm_relu",
        [
            Call(*_FILTERED, *_RUNNING, *_AFFINE, padding=1),
            Call(*_FILTERED, *_RUNNING, *_AFFINE, training=True, eps=0.1),
            Call(small(2, 2, 7), small(4, 1, 2), *_RUNNING, bias=real(4), stride=2, groups=2),
            Call(small(2, 1, 3, 3, 3), real(2, 1, 2, 1, 2), None, None, training=True, dilation=2),
            Call(real(0, 2, 3), real(4, 2, 2), *_RUNNING, *_AFFINE),
        ],
        [
            Call(*_FILTERED, None, None),
            Call(*_FILTERED, constant(3), constant(3)),
            Call(real(2, 4, 3), real(4, 2, 2, 2), *_RUNNING),
        ],
        _conv_batch_norm_relu,
    ),
    Op(
        "unfold",
        [
            Call(_IMAGE, 2),
            Call(real(2, 4, 5), (2, 3), (2, 1), 1, (1, 2)),
            Call(real(0, 1, 2, 2), 1),
        ],
        [Call(_IMAGE, 5), Call(real(4, 4), 2), Call(_IMAGE, 2, stride=0)],
    ),
    Op(
        "fold",
        [
            Call(real(1, 8, 6), (3, 4), 2),
            Call(real(6, 12), (4, 5), (2, 3), (2, 1), 1, (1, 2)),
            Call(real(0, 1, 4), 2, 1),
        ],
        [Call(real(1, 7, 6), (3, 4), 2), Call(real(1, 8, 5), (3, 4), 2), Call(real(4), 2, 2)],
    ),
    Op(
        "pixel_shuffle",
        [
            Call(real(2, 8, 1, 3), 2),
            Call(real(2, 2, 2), 1),
            Call(below(9, 9, 2, 1), 3),
            Call(constant(0, 4, 1, 1), 2),
        ],
        [Call(_IMAGE, 2), Call(_IMAGE, 0), Call(real(4, 4), 2)],
    ),
    Op(
        "pixel_unshuffle",
        [Call(real(2, 2, 2, 4), 2), Call(real(1, 3, 3), downscale_factor=3)],
        [Call(_IMAGE, 2), Call(_IMAGE, 0), Call(real(4, 4), 2)],
    ),
    Op("interpolate", _INTERPOLATIONS, _BAD_INTERPOLATIONS),
    Op(
        "batch_norm",
        [
            Call(_BATCH, *_RUNNING, *_AFFINE),
            Call(_BATCH, *_RUNNING, *_AFFINE, True, 0.3, 0.1),
            Call(real(6, 4), None, None, real(4), training=True),
            Call(real(2, 4), *_RUNNING, bias=real(4)),
            Call(constant(1, 4, 2, 3), None, None, *_AFFINE, training=True),
            Call(real(0, 4, 2), *_RUNNING, *_AFFINE, training=True),
        ],
        [
            Call(_BATCH, None, None),
            Call(_BATCH, constant(4), None, training=True),
            Call(_BATCH, *_RUNNING, real(3)),
            Call(real(1, 4), *_RUNNING, training=True),
            Call(real(4), *_RUNNING),
            Call(below(3, 2, 4), *_RUNNING),
        ],
    ),
    Op(
        "group_norm",
        [
            Call(_BATCH, 2, *_AFFINE),
            Call(real(2, 4), 1, eps=0.1),
            Call(constant(1, 4, 2, 3), 4, *_AFFINE),
            Call(_BATCH, 1, real(4)),
            Call(real(0, 4, 2), 2),
        ],
        [Call(_BATCH, 3), Call(_BATCH, 2, real(2)), Call(real(4), 2), Call(real(1, 4), 4)],
    ),
    Op(
        "instance_norm",
        [
            Call(_BATCH),
            Call(real(2, 4, 2, 3), *_RUNNING, *_AFFINE, momentum=0.3, eps=0.1),
            Call(_BATCH, *_RUNNING, *_AFFINE, use_input_stats=False),
            Call(real(0, 4, 3)),
        ],
        [Call(real(2, 4, 1)), Call(_BATCH, use_input_stats=False), Call(_BATCH, weight=real(3))],
    ),
    Op(
        "normalize",
        [
            Call(real(3, 4)),
            Call(_BATCH),
            Call(_BATCH, dim=-1, eps=2.5),
            Call(_BATCH, 1, 0),
            Call(_BATCH, p=3, dim=(0, -1)),
            Call(real(), dim=0, eps=9),
            Call(real(0, 3)),
        ],
        [Call(real(3)), Call(below(3, 2, 2))],
    ),
]
