"""Convolutional, pooling, normalising and recurrent layers, beside PyTorch's."""

import itertools
import math

import numpy as np
import pytest
import torch

import zgrad
from helpers import assert_close, results_and_gradients

# PyTorch warns that it copies for uneven padding, and that oneDNN has no LSTM with projections.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def layer(name, *args, **kwargs):
    return pytest.param(lambda nn: getattr(nn, name)(*args, **kwargs), id=f"{name}{args}{kwargs}")


def cases(*rows):
    return [pytest.param(*built.values, *rest, id=built.id) for built, *rest in rows]


def normal(fw, *shape, seed=0):
    return fw.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def flattened(result):
    if isinstance(result, tuple | list):
        return [tensor for part in result for tensor in flattened(part)]
    return [] if result is None else [result]


def assert_same_outcome(build, shape, call=lambda fw, module, x: module(x), tolerance=3e-5):
    """With the same random weights: the results, every gradient, and the state afterwards."""
    torch.manual_seed(0)
    ours, theirs = build(zgrad.nn), build(torch.nn)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for parameter in theirs.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    ours.load_state_dict({key: zgrad.from_dlpack(x) for key, x in theirs.state_dict().items()})

    def outcome(fw, module):
        x = normal(fw, *shape).requires_grad_()
        variables = [x, *module.parameters()]
        results = results_and_gradients(fw, lambda *_: flattened(call(fw, module, x)), variables)
        return [*results, *module.buffers()]

    for mine, other in zip(outcome(zgrad, ours), outcome(torch, theirs), strict=True):
        assert str(mine.dtype).split(".")[1] == str(other.dtype).split(".")[1]
        assert_close(mine, other, tolerance)


LINE, IMAGE, VOLUME = (3, 4, 9), (3, 4, 7, 6), (2, 4, 4, 5, 6)
SHAPES = dict(enumerate([LINE, IMAGE, VOLUME], 1))
FILTERS = cases(
    *(
        (layer(f"Conv{n}d", 4, 6, 3, padding=padding, padding_mode=mode, groups=2), shape)
        for n, shape in SHAPES.items()
        for mode, padding in [("zeros", 2), ("reflect", "same"), ("replicate", 1), ("circular", 2)]
    ),
    (layer("Conv2d", 4, 4, (2, 4), padding="same", dilation=(3, 1), groups=4, bias=False), IMAGE),
    (layer("Conv2d", 4, 5, (2, 4), padding="same", padding_mode="reflect"), IMAGE[1:]),
    (layer("Conv1d", 4, 5, 2, 3, "valid"), LINE),
    *((layer(f"ConvTranspose{n}d", 4, 6, 3, 2, 1, 1, 2), shape) for n, shape in SHAPES.items()),
    (layer("ConvTranspose2d", 4, 3, 2, (3, 1), bias=False, dilation=2), IMAGE[1:]),
)
NORMS = cases(
    *((layer(f"BatchNorm{n}d", 4), shape) for n, shape in SHAPES.items()),
    *((layer(f"InstanceNorm{n}d", 4), shape[1:]) for n, shape in SHAPES.items()),
    (layer("BatchNorm1d", 4, 0.1, None), (9, 4)),
    (layer("BatchNorm2d", 4, momentum=0.5, bias=False), (5, 4, 1, 1)),
    (layer("BatchNorm2d", 4, affine=False, track_running_stats=False), IMAGE),
    (layer("InstanceNorm2d", 4, 0.1, 0.3, True, True), IMAGE),
    (layer("GroupNorm", 2, 4), IMAGE),
    (layer("GroupNorm", 1, 4, 0.1, False), (3, 4)),
)
PLAIN = cases(
    *(
        (layer(f"{name}{n}d", *args), shape)
        for n, shape in SHAPES.items()
        for name, *args in [
            ("MaxPool", 2),
            ("MaxPool", 2, 2, 1, 2, True, True),
            ("AvgPool", 3, 2, 1, True, False),
            ("AdaptiveMaxPool", 3, True),
            ("AdaptiveAvgPool", 4),
            ("ZeroPad", (1, 2) * n),
            ("ConstantPad", 1, 2.5),
            ("ReflectionPad", 2),
            ("ReplicationPad", (3, 0) * n),
            ("CircularPad", 1),
        ]
    ),
    (layer("AvgPool2d", 2, divisor_override=3), IMAGE),
    (layer("Upsample", (5, 9, 4), mode="trilinear", align_corners=True), VOLUME),
    (layer("Upsample", scale_factor=1.5, mode="linear", recompute_scale_factor=True), LINE),
    (layer("UpsamplingNearest2d", scale_factor=2), IMAGE),
    (layer("UpsamplingBilinear2d", 5), IMAGE),
    (layer("PixelShuffle", 2), IMAGE),
    (layer("PixelUnshuffle", 3), (2, 6, 9)),
    (layer("Unfold", 2, 2, 1, (1, 2)), IMAGE),
    (layer("Fold", (5, 4), 2, (1, 1), 0, (1, 1)), (2, 8, 12)),
)
RECURRENT = [
    layer("RNN", 4, 5),
    layer("RNN", 4, 5, 2, "relu", False, True, bidirectional=True),
    layer("GRU", 4, 5, 2, bidirectional=True),
    layer("GRU", 4, 5, bias=False, batch_first=True),
    layer("LSTM", 4, 5, 3, batch_first=True),
    layer("LSTM", 4, 5, 2, False, bidirectional=True),
    layer("LSTM", 4, 5, 2, bidirectional=True, proj_size=3),
]
CELLS = [
    layer("RNNCell", 4, 5),
    layer("RNNCell", 4, 5, False, "relu"),
    layer("GRUCell", 4, 5),
    layer("LSTMCell", 4, 5),
    layer("LSTMCell", 4, 5, bias=False),
]


@pytest.mark.parametrize(("build", "shape"), FILTERS + PLAIN)
def test_layers(build, shape):
    assert_same_outcome(build, shape)


@pytest.mark.parametrize(("build", "shape"), NORMS)
def test_norms_train_twice_and_then_evaluate(build, shape):
    assert_same_outcome(
        build, shape, lambda fw, norm, x: [norm(x), norm(2 * x + 1), norm.eval()(x)]
    )


@pytest.mark.parametrize(
    "build", [*(case.values[0] for case in FILTERS + NORMS), *RECURRENT, *CELLS]
)
def test_descriptions_and_starting_values(build):
    def many(nn):
        return [build(nn).state_dict() for _ in range(60)]

    ours, theirs = many(zgrad.nn), many(torch.nn)
    for key in theirs[0]:
        mine, other = (np.array([state[key].tolist() for state in side]) for side in (ours, theirs))
        assert mine.shape == other.shape
        assert (mine.min(), mine.max()) == pytest.approx((other.min(), other.max()), rel=0.15), key
    assert repr(build(zgrad.nn)).replace("'", "") == repr(build(torch.nn)).replace("'", "")


@pytest.mark.parametrize("axes", SHAPES)
def test_unpooling(axes):
    def call(fw, unpool, x):
        pooled = getattr(fw.nn, f"MaxPool{axes}d")(2, return_indices=True)(x)
        return unpool(*pooled, output_size=x.shape)

    assert_same_outcome(lambda nn: getattr(nn, f"MaxUnpool{axes}d")(2), SHAPES[axes], call)


def test_a_transpose_reaches_the_size_that_is_asked_for():
    def call(fw, module, x):
        for size in [(12, 12), (15, 12), (3, 13, 12)]:
            with pytest.raises(ValueError, match=r"output.size"):
                module(x, size)
        return module(x, (14, 12)), module(x, output_size=(3, 3, 13, 11))

    assert_same_outcome(lambda nn: nn.ConvTranspose2d(4, 3, 3, 2, 1), IMAGE, call)


@pytest.mark.parametrize("build", RECURRENT)
@pytest.mark.parametrize("shape", [(6, 3, 4), (6, 4), (1, 1, 4)])
def test_recurrent_layers_from_zeros_and_from_a_state(build, shape):
    def call(fw, module, x):
        output, state = module(x)
        return output, state, module(2 * x, state), module(x)[1]

    assert_same_outcome(build, shape, call)


@pytest.mark.parametrize("build", RECURRENT)
def test_second_order_gradients_of_recurrent_layers(build):
    def call(fw, module, x):
        loss = sum(y.square().sum() for y in flattened(module(x)))
        return fw.autograd.grad(loss, x, create_graph=True)

    with torch.backends.mkldnn.flags(enabled=False):
        assert_same_outcome(build, (3, 2, 4), call, 1e-4)


@pytest.mark.parametrize("build", CELLS)
@pytest.mark.parametrize("shape", [(3, 4), (4,)])
def test_cells(build, shape):
    assert_same_outcome(build, shape, lambda fw, cell, x: cell(2 * x, cell(x)))


@pytest.mark.parametrize("build", RECURRENT)
@pytest.mark.parametrize("lengths", [[6, 4, 4, 1], [2, 5, 1, 3], [3, 3, 3, 3]])
def test_packed_sequences(build, lengths):
    def call(fw, module, x):
        tools = fw.nn.utils.rnn
        packed = tools.pack_padded_sequence(x, lengths, enforce_sorted=lengths[0] == 6)
        first, state = module(packed)
        second, last = module(packed, state)
        return tools.pad_packed_sequence(first, True, 9.0, 7), tools.unpack_sequence(second), last

    assert_same_outcome(build, (6, 4, 4), call)


def test_padding_and_packing_lists():
    def call(fw, _, x):
        tools, items = fw.nn.utils.rnn, [x[:2], x, x[1:4]]
        return (
            tools.pad_sequence(items, True, -1.0, "left"),
            tools.unpad_sequence(tools.pad_sequence(items), fw.tensor([2, 5, 3])),
            tools.pack_sequence(items, enforce_sorted=False).to(fw.float64),
            tools.pack_padded_sequence(x, fw.tensor([3, 3, 2, 1, 1]), batch_first=True),
        )

    assert_same_outcome(lambda nn: nn.Identity(), (5, 3), call)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
def test_resizing_between_any_lengths(mode):
    """Tall, since on small images PyTorch's "nearest" rounds a factor such as 1.1 or 2.05 away."""
    blends = mode.startswith("bi")
    variants = itertools.product([False, True], repeat=2) if blends else [(None, False)]
    goals = [{"size": (130, n)} for n in range(1, 24)]
    goals += [{"scale_factor": (1.0, factor)} for factor in (1.0, 1.1, 1.5, 2.0, 2.05, 0.7, 1 / 3)]
    for (corners, antialias), length, goal in itertools.product(variants, range(3, 16), goals):
        options = {"mode": mode, "align_corners": corners, "antialias": antialias, **goal}
        ours, theirs = (
            fw.nn.functional.interpolate(normal(fw, 1, 2, 130, length), **options)
            for fw in (zgrad, torch)
        )
        assert_close(ours, theirs, 2e-5, (length, options))


def test_pooling_with_every_small_window():
    for length, size, stride, padding, ceil in itertools.product(
        range(1, 8), range(1, 6), range(1, 5), range(3), [False, True]
    ):
        for name, last in [
            ("max_pool1d", (1, ceil)),
            *(("avg_pool1d", (ceil, n)) for n in (False, True)),
        ]:
            outcomes = []
            for fw in (zgrad, torch):
                x = normal(fw, 1, 2, length).requires_grad_()
                try:
                    outcomes.append(
                        getattr(fw.nn.functional, name)(x, size, stride, padding, *last)
                    )
                except RuntimeError:
                    outcomes.append(math.nan)
            assert_close(*outcomes, context=(name, length, size, stride, padding, last))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_pooling_of_ties_infinities_and_nan(dtype):
    values = np.random.default_rng(0).choice(
        [0, 1, -np.inf, np.inf, np.nan], (2, 9, 6, 7), p=[0.2, 0.2, 0.5, 0.05, 0.05]
    )

    def outcome(fw):
        x = fw.from_numpy(values.astype(dtype)).requires_grad_()
        return results_and_gradients(
            fw, lambda x: fw.nn.functional.max_pool2d(x, 2, 1, 1, return_indices=True), [x]
        )

    for pair in zip(outcome(zgrad), outcome(torch), strict=True):
        assert_close(*pair)
