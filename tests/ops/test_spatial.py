"""What the records and the comparison with PyTorch leave open about convolution and its kin."""

import numpy as np
import pytest

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad import nn
from zgrad.backends import _native, dispatch, simd
from zgrad.backends.simd.backend import SimdBackend
from zgrad.backends.storage import adopt
from zgrad.backends.windows import Axis, adaptive_taps, lengths, sliding_taps
from zgrad.nn import functional as F
from zgrad.nn.utils.rnn import PackedSequence, pack_padded_sequence
from zgrad.testing.checks.conformance import check_kernel, listed


def calls(profile):
    return {row.op: row.calls for row in profile.rows}


def large_cases():
    random = np.random.default_rng(0)

    def x(*shape, low=-1):
        return adopt(random.uniform(low, 1, shape).astype(np.float32))

    for batch, groups, inputs, outputs, window in [
        (5, 1, 75, 70, (Axis(9, 9, 3, 1, 1, 1), Axis(13, 13, 3, 1, 1, 1))),
        (25, 1, 150, 17, (Axis(6, 4, 3, 1, 1, 0), Axis(2, 4, 3, 1, 1, 2))),
        (1, 1, 16, 16, (Axis(9, 31, 3, 1, 1, 20), Axis(70, 75, 3, 1, 1, -3))),
        (1, 2, 20, 20, (Axis(45, 23, 3, 2, 1, 1), Axis(40, 14, 4, 3, 2, 3))),
        (2, 37, 1, 1, (Axis(30, 30, 3, 1, 1, 1),) * 2),
        (1, 1, 6, 9, (Axis(3000, 2900, 5, 1, 25, 0),)),
        (40, 1, 400, 33, (Axis(2, 2, 1, 1, 1, 0),) * 2),
        (2, 1, 3, 17, (Axis(12, 6, 3, 2, 1, 1), *(Axis(14, 14, 3, 1, 1, 1),) * 2)),
    ]:
        images = x(batch, groups * inputs, *lengths(window, "input"))
        weight = x(groups * outputs, inputs, *lengths(window, "taps"))
        grad = x(batch, groups * outputs, *lengths(window, "output"))
        yield "convolution", images, weight, x(len(weight)), window, groups, False
        yield "convolution_backward", grad, images, weight, window, groups

    for tables in [
        (sliding_taps(Axis(150, 75, 3, 2, 1, 1), 3),) * 2,
        (sliding_taps(Axis(150, 22, 2, 7, 3, 1)), adaptive_taps(150, 11)),
        (adaptive_taps(150, 200), adaptive_taps(150, 2)),
    ]:
        images, grad = x(11, 150, 150), x(11, *(taps.output for taps in tables))
        yield from ((name, images, tables) for name in ("avg_pool", "max_pool", "max_pool_indices"))
        yield "avg_pool_backward", grad, tables
        yield "max_pool_backward", grad, images, tables

    for shape in [(6, 12, 2500), (3000, 12)]:
        images, grad, weight, wanted = x(*shape), x(*shape, low=0), x(12), (True,) * 3
        yield "batch_norm", images, weight, weight, None, 0.1, True
        yield "batch_norm_backward", grad, images, weight, x(12, 2, low=0), None, 0.1, True, *wanted
        yield "group_norm", images, weight, weight, 3, 0.1
        yield "group_norm_backward", grad, images, weight, x(shape[0], 3, 2, low=0), 0.1, *wanted
    yield "lstm_step", x(90, 300), x(90, 300), x(90, 75)
    yield "gru_step_backward", x(90, 75), x(90, 300), x(90, 75)


@pytest.mark.heavy
def test_work_shared_among_threads_is_right_and_bit_identical(isa):
    for name, *args in large_cases():
        kernel, outcomes = dispatch.registry[name], set()
        run = kernel.place(args, [SimdBackend()]).run
        for threads in (1, 2, 3, 16):
            zgrad.set_num_threads(threads)
            outcomes.add(b"".join(array.tobytes() for array in listed(run(*args))))
        assert len(outcomes) == 1, name
        check_kernel(kernel, run, args)


@pytest.mark.heavy
def test_a_convolution_forms_no_matrix_of_patches():
    x, weight = (
        zgrad.ones(shape, requires_grad=True) for shape in [(4, 8, 128, 128), (8, 8, 5, 5)]
    )
    zgrad.set_num_threads(2)
    simd.empty_cache()
    before = simd.memory_use().live
    F.conv2d(x, weight, padding=2).sum().backward()
    assert simd.memory_use().peak - before < 6 * x.numel() * 4  # the patches are 25 times x


def three_by_three(x, weight, bias, grad, parts=1):
    """The result and two gradients. In parts, the batch is too small for Winograd's method."""
    x, weight = x.clone().requires_grad_(), weight.clone().requires_grad_()
    y = zgrad.cat([F.conv2d(part, weight, bias, padding=1) for part in x.chunk(parts)])
    return [each.detach().numpy() for each in (y, *zgrad.autograd.grad(y, (x, weight), grad))]


def three_by_three_operands():
    shapes = (8, 17, 8, 7), (19, 17, 3, 3), (19,), (8, 19, 8, 7)
    return [zgrad.empty(shape).uniform_(-1, 1) for shape in shapes]


@pytest.mark.always
def test_winograd_s_method_differs_from_the_direct_one_only_by_rounding(isa):
    operands = three_by_three_operands()
    results = three_by_three(*operands), three_by_three(*operands, parts=2)
    for short, direct in zip(*results, strict=True):
        assert 0 < np.abs(short - direct).max() < 3e-6 * np.abs(direct).max()


@pytest.mark.parametrize("value", [np.inf, np.nan, 3e38])
@pytest.mark.parametrize("spoiled", [0, 1, 3])
def test_winograd_s_method_makes_no_result_infinite_or_nan(isa, spoiled, value):
    operands = [each * 0.01 for each in three_by_three_operands()]
    operands[spoiled][1, 2, 1, 1:3] = value  # two neighbours, whose sum overflows
    results = three_by_three(*operands), three_by_three(*operands, parts=2)
    for short, direct in zip(*results, strict=True):
        scale = np.abs(direct[np.isfinite(direct)]).max()
        np.testing.assert_allclose(short, direct, atol=1e-5 * scale)


def test_a_pixel_changes_no_result_outside_its_windows(isa):
    x, *others = three_by_three_operands()
    before = three_by_three(x, *others)[0]
    x[5, 3, 4, 2] = 1e20
    changed = (three_by_three(x, *others)[0] != before).any(axis=1)
    assert np.argwhere(changed).tolist() == [[5, i, j] for i in (3, 4, 5) for j in (1, 2, 3)]


def test_an_input_that_needs_no_gradient_gets_none():
    layer = nn.Conv2d(2, 3, 3)
    with zgrad.profile() as profile:
        layer(zgrad.ones(1, 2, 5, 5)).sum().backward()
    flops = {row.op: row.flops for row in profile.rows}
    assert flops["convolution_backward"] == flops["convolution"] == 2 * 9 * layer.weight.numel()


def test_a_large_mean_does_not_drown_the_variance(isa):
    x = zgrad.tensor([[[9999.0, 10001.0] * 1500]] * 3)
    for y in (F.batch_norm(x, None, None, training=True, eps=1e-9), F.group_norm(x, 1, eps=1e-9)):
        assert_close(y, x - 10000, 1e-3)


@pytest.mark.parametrize("training", [False, True])
def test_the_fused_block_is_fused_and_keeps_the_same_statistics(training):
    x, conv = zgrad.randn(4, 2, 6, 6), nn.Conv2d(2, 3, 3)
    apart, fused = (nn.BatchNorm2d(3).train(training) for _ in range(2))
    tensors = fused.running_mean, fused.running_var, fused.weight, fused.bias
    with zgrad.profile() as profile:
        y = F.conv_batch_norm_relu(x, conv.weight, *tensors, bias=conv.bias, training=training)
    assert_close(y, apart(conv(x)).relu())
    assert_close(fused.running_mean, apart.running_mean)
    assert_close(fused.running_var, apart.running_var)
    passes = {row.op: row.calls for row in profile.rows if row.flops >= y.numel()}
    assert passes == {"convolution": 1} | ({"batch_norm": 1} if training else {})


def test_the_average_of_a_long_signal_is_accurate():
    assert_close(F.adaptive_avg_pool1d(zgrad.full((1, 100_000), 0.7), 1), [[0.7]], 1e-6)


def test_half_precision_input_with_float32_statistics():
    norm, x = nn.BatchNorm2d(3), zgrad.randn(4, 3, 2, 2)
    y = norm(x.bfloat16())
    assert (y.dtype, norm.running_var.dtype) == (zgrad.bfloat16, zgrad.float32)
    assert_close(y, nn.BatchNorm2d(3)(x), 0.03)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_a_layer_takes_one_product_for_all_inputs_and_for_each_weight(kind):
    steps, layer = 5, kind(3, 4)
    with zgrad.profile() as profile:
        layer(zgrad.ones(steps, 2, 3))[0].sum().backward()
    # The first step has no state to multiply.
    assert (calls(profile)["linear"], calls(profile)["grad_matmul"]) == (steps, steps + 1)
    assert {row.backend for row in profile.rows} == {"simd"}


def test_gradients_of_a_projected_lstm_over_packed_sequences():
    layer = nn.LSTM(2, 3, bidirectional=True, proj_size=2, dtype=zgrad.float64)
    inputs = [
        zgrad.randn(shape, dtype=zgrad.float64).requires_grad_()
        for shape in [(3, 2, 2), (2, 2, 2), (2, 2, 3)]
    ]

    def run(x, hidden, cell, *_parameters):
        output, states = layer(
            pack_padded_sequence(x, [2, 3], enforce_sorted=False), (hidden, cell)
        )
        return output.data, *states

    for check in (zgrad.autograd.gradcheck, zgrad.autograd.gradgradcheck):
        assert check(run, [*inputs, *layer.parameters()], fast_mode=True)
    x, *states = inputs
    as_function = zgrad.lstm(x, states, list(layer.parameters()), True, 1, 0.0, False, True, False)
    assert as_function[0].equal(layer(x, states)[0])


def test_dropout_goes_between_layers_and_only_in_training():
    layers, x = nn.LSTM(3, 4, 2, dropout=1.0), zgrad.randn(5, 2, 3)
    (first, (hidden, _)), (second, (other, _)) = layers(x), layers(2 * x)
    assert first.equal(second)  # the last layer sees only zeros
    assert first.all()
    assert not hidden[0].equal(other[0])
    assert not layers.eval()(x)[0].equal(first)
    with pytest.warns(UserWarning, match="only one"):
        nn.GRU(3, 4, dropout=0.5)


def test_results_of_a_recurrent_layer_can_be_changed_in_place():
    layer, x = nn.LSTM(3, 4, batch_first=True), zgrad.randn(2, 5, 3)

    def outcome(double):
        def run(*_):
            output, states = layer(x)
            return [double(y) for y in (output, *states)]

        return results_and_gradients(zgrad, run, list(layer.parameters()))

    for pair in zip(outcome(lambda y: y.mul_(2)), outcome(lambda y: y * 2), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("build", [lambda: nn.Conv1d(3, 4, 2), lambda: nn.GRU(3, 4)])
def test_backward_notices_a_changed_weight(build):
    layer = build()
    y = layer(zgrad.ones(2, 3, 3, requires_grad=True))[0]
    with zgrad.no_grad():
        getattr(layer, "weight_hh_l0", next(layer.parameters())).add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def ones(*shape):
    return zgrad.ones(shape)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("Conv2d", lambda: nn.Conv2d(3, 4, 3, groups=2)),
        ("Conv2d", lambda: nn.Conv2d(3, 4, (1, 2, 3))),
        ("Conv1d", lambda: nn.Conv1d(3, 4, 3, 2, "same")),
        ("Conv1d", lambda: nn.Conv1d(3, 4, 3, padding_mode="mirror")),
        ("ConvTranspose1d", lambda: nn.ConvTranspose1d(3, 4, 3, padding_mode="reflect")),
        ("conv1d", lambda: F.conv1d([1.0], ones(1, 1, 1))),
        ("conv1d", lambda: F.conv1d(ones(1, 1, 1), None)),
        ("conv1d", lambda: F.conv1d(ones(1, 1, 1), ones(1, 1, 1), stride=1.5)),
        ("GroupNorm", lambda: nn.GroupNorm(3, 4)),
        ("BatchNorm2d", lambda: nn.BatchNorm2d(3)(ones(2, 3, 4))),
        ("LSTM", lambda: nn.LSTM(3, 0)),
        ("LSTM", lambda: nn.LSTM(3, 4, proj_size=4)),
        ("LSTM", lambda: nn.LSTM(3, 4)(ones(5, 2, 2))),
        ("LSTM", lambda: nn.LSTM(3, 4)(ones(5, 2, 3), ones(1, 2, 4))),
        ("LSTM", lambda: nn.LSTM(3, 4)(ones(5, 2, 3), (ones(1, 2, 4), ones(1, 1, 4)))),
        ("GRU", lambda: nn.GRU(3, 4)(ones(5, 3), ones(1, 1, 4))),
        ("GRU", lambda: nn.GRU(3, 4)(ones(5, 2, 3).double())),
        ("GRU", lambda: nn.GRU(3, 4)(PackedSequence(ones(3, 3), zgrad.tensor([1, 2])))),
        ("RNN", lambda: nn.RNN(3, 4, nonlinearity="gelu")),
        ("GRUCell", lambda: nn.GRUCell(3, 4)(ones(1, 2, 3))),
        ("pack_padded_sequence", lambda: pack_padded_sequence(ones(3, 2), [1, 2])),
        ("pack_padded_sequence", lambda: pack_padded_sequence(ones(3, 2), [4, 2])),
        ("pack_padded_sequence", lambda: pack_padded_sequence(ones(3, 2), [2, 0])),
    ],
)
def test_bad_input_is_refused_by_name(name, call):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=f"^{name}:"):
        call()


def table(starts, positions):
    return [(3, np.array(starts), np.array(positions), np.ones(len(positions)))]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: _native.convolution(x, x, None, [(4, 1, 3, 1, 1, 0)], 1, False),
        lambda x: _native.convolution(x, x, None, [(3, 1, 3, 0, 1, 0)], 1, False),
        lambda x: _native.convolution(x, x, None, [(3, 1, 3, 1, 1, 0)], 0, False),
        lambda x: _native.convolution(x, x, x, [(3, 1, 3, 1, 1, 0)], 1, False),
        lambda x: _native.convolution(x, x, None, [(3, 2, 3, 2**62, 2**62, 0)], 1, False),
        lambda x: _native.convolution_transposed(x, x, None, [(3, 1, 3, 1, 1, 0)], 1),
        lambda x: _native.convolution_weight_gradient(x, x[:1], [(3, 3, 1, 1, 1, 0)], 1),
        lambda x: _native.resample(x, table([0, 1], [3])),
        lambda x: _native.resample(x, table([0, 2], [0])),
        lambda x: _native.max_pool(x, table([0, 2, 1], [0]), False),
        lambda x: _native.max_pool_backward(x, x, table([0, 1], [0])),
        lambda x: _native.channel_norm(x, x, None, None, 0, 0.1, False),
        lambda x: _native.channel_norm(x, None, None, x, 0, 0.1, False),
        lambda x: _native.channel_norm(x, None, None, None, 3, 0.1, False),
        lambda x: _native.l2_norm(x[0], x, 0.1),
        lambda x: _native.lstm_step(x[0], x[0], x[0]),
    ],
)
def test_the_native_module_refuses_what_would_corrupt_memory(call):
    with pytest.raises(ValueError, match="a native kernel needs"):
        call(np.ones((2, 2, 3), np.float32))
