"""Convolution, pooling and recurrent layers on the NNPA."""

import itertools

import numpy as np
import pytest

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad import nn
from zgrad.backends import nnpa
from zgrad.backends.nnpa import functions, modes
from zgrad.backends.nnpa.builder import Plan
from zgrad.backends.nnpa.problems import BadStatus
from zgrad.backends.nnpa.tiling import Role
from zgrad.nn import functional as F


def exact(*shape):
    """Small integers, whose sums DLFLOAT16 holds exactly."""
    return zgrad.randint(-2, 3, shape).float()


def placements(mode, compute, tolerance=0, policy=None):
    """Where each kernel ran, once the result is known to be the CPU's."""
    with nnpa.offload(mode, policy) as counts, zgrad.profile() as profile:
        result = compute()
    assert result.is_contiguous()
    assert_close(result, compute(), tolerance)
    assert (counts.reruns, counts.failures) == (0, 0)
    return {row.op: row.reason or row.backend for row in profile.rows}


@pytest.mark.heavy
def test_every_small_window_convolves_on_the_device(mode):
    for length, taps, stride, padding in itertools.product(
        range(1, 6), range(1, 5), (1, 2, 3), range(3)
    ):
        if taps <= length + 2 * padding:
            for sizes, window in [
                ((length,), (taps,)),
                ((length, 3), (taps, 3)),
                ((4, length), (1, taps)),
            ]:
                x, weight, bias = exact(2, 3, *sizes), exact(2, 3, *window), exact(2)
                conv = F.conv1d if len(sizes) == 1 else F.conv2d
                options = x, weight, bias, stride, padding
                assert placements(mode, lambda: conv(*options))["convolution"] == "nnpa"  # noqa: B023


@pytest.mark.parametrize(
    ("op", "compute"),
    [
        ("convolution", lambda x, w: F.conv2d(x, w, padding="same")),
        ("convolution", lambda x, w: F.conv2d(x[0, :, :2, :3].bfloat16(), w.bfloat16())),
        ("max_pool", lambda x, w: F.max_pool2d(x, 2)),
        ("max_pool", lambda x, w: F.max_pool2d(x[0], (3, 1), (1, 2))),
        ("max_pool", lambda x, w: F.adaptive_max_pool1d(x[0], 1)),
        ("avg_pool", lambda x, w: F.avg_pool2d(x, (2, 4))),
        ("avg_pool", lambda x, w: F.adaptive_avg_pool2d(x, (1, 2))),
    ],
)
def test_what_runs_on_the_device(mode, op, compute):
    x, weight = exact(2, 5, 4, 8), exact(70, 5, 2, 3)
    assert placements(mode, lambda: compute(x, weight))[op] == "nnpa"


@pytest.mark.parametrize(
    ("reason", "compute"),
    [
        ("groups", lambda x: F.conv2d(x, x[:, :1], groups=2)),
        ("dilation", lambda x: F.conv2d(x, x[..., :2, :2], dilation=2)),
        ("3 axes", lambda x: F.conv3d(x[None], x[None])),
        ("limits", lambda x: F.conv2d(x, x[..., :2, :2], stride=14)),
        ("limits", lambda x: F.conv2d(x, x[..., :2, :65])),
        ("limits", lambda x: F.max_pool2d(x, 2, 31)),
        ("limits", lambda x: F.max_pool1d(x.repeat(1, 1, 1, 16)[0], 2)),
        ("negative", lambda x: F.conv_general(x, x[..., :1, :1], padding=-1)),
        ("negative", lambda x: F.conv_general(x, x[..., :1, :1], padding=[0, (0, -1)])),
        ("padded", lambda x: F.max_pool2d(x, 3, padding=1)),
        ("uneven", lambda x: F.adaptive_avg_pool2d(x, 4)),
        ("divisor", lambda x: F.avg_pool2d(x, 2, divisor_override=3)),
        ("no such op", lambda x: F.conv_transpose2d(x, x[..., :2, :2])),
    ],
)
def test_what_stays_on_the_cpu_says_why(mode, reason, compute):
    x = exact(2, 2, 4, 70)
    assert any(reason in text for text in placements(mode, lambda: compute(x)).values())


def test_images_stay_on_the_device_from_op_to_op(mode):
    x, first, second = exact(2, 3, 6, 6), exact(4, 3, 3, 3), exact(4, 4, 1, 1)

    def compute():
        y = F.max_pool2d(F.conv2d(x, first, padding=1).relu(), 2)
        return F.conv2d(y, second) + y * 2

    with nnpa.offload(mode) as counts:
        result = compute()
        assert (counts.ops, counts.uploads, counts.downloads) == (6, 3, 0)
        rows = result.softmax(-1)  # along the host's rows, not the device's
    assert_close(result, compute(), 0.004)
    assert_close(rows, result.softmax(-1), 0.004)


def test_changed_filters_are_converted_again(mode):
    x, weight = zgrad.ones(1, 1, 3, 3), zgrad.ones(1, 1, 3, 3)
    with nnpa.offload(mode):
        before = F.conv2d(x, weight).item()
        weight.mul_(2)
        assert (before, F.conv2d(x, weight).item()) == (9, 18)


def test_a_batch_is_tiled_between_its_images(install):
    install("1.0", 16, limits=(64, 10 * 4096))
    x, weight = exact(7, 2, 4, 5), exact(3, 2, 2, 2)
    ran = placements("require", lambda: F.max_pool2d(F.conv2d(x, weight), 2), policy="all")
    assert (ran["convolution"], ran["max_pool"]) == ("nnpa", "nnpa")
    tall = exact(1, 2, 11, 5)
    assert (
        "limits"
        in placements("require", lambda: F.conv2d(tall, weight), policy="all")["convolution"]
    )


def test_infinity_sends_pooling_back_to_the_cpu(mode):
    x = zgrad.tensor([[[-np.inf, 1, np.inf, 2]]])
    with nnpa.offload(mode), pytest.warns(nnpa.RangeWarning):
        assert F.max_pool1d(x, 2).tolist() == [[[1, np.inf]]]


@pytest.mark.heavy
def test_the_cost_model_counts_taps_and_padded_channels(mode):
    zgrad.set_num_threads(1)

    def placed(shape, outputs, taps):
        x, weight = exact(*shape), exact(outputs, shape[1], taps, taps)
        return placements(mode, lambda: F.conv2d(x, weight, padding="same"), 0.002, "cost")[
            "convolution"
        ]

    assert placed((2, 64, 32, 32), 64, 3) == "nnpa"
    assert "faster" in placed((2, 1, 32, 32), 4, 3)


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
@pytest.mark.parametrize("backward", [False, True])
def test_every_product_of_a_recurrent_layer_is_offloaded(mode, kind, backward):
    layer, x = kind(5, 6, 2, bidirectional=True), zgrad.randn(4, 3, 5)

    def outcome():
        return results_and_gradients(zgrad, lambda *_: layer(x)[:1], list(layer.parameters()))

    with nnpa.offload(mode, backward=backward), zgrad.profile() as profile:
        offloaded = outcome()
    for pair in zip(offloaded, outcome(), strict=True):
        assert_close(*pair, 0.02)
    assert {
        (row.op, row.backend) for row in profile.rows if row.op in ("linear", "grad_matmul")
    } == {
        ("linear", "nnpa"),
        ("grad_matmul", "nnpa" if backward else "simd"),
    }


def test_windows_are_checked_before_the_library_sees_them():
    device = modes.device_for("sim-z16")

    def ones(*shape, role=Role.FEATURES):
        return Plan(device).temporary(shape)._replace(role=role)

    x, filters = ones(1, 4, 4, 2), ones(2, 2, 2, 3, role=Role.FILTERS)
    for misuse in [
        lambda: functions.pool("max_pool", x, (5, 1), (1, 1)),
        lambda: functions.pool("max_pool", x, (2, 2), (0, 0)),
        lambda: functions.pool("avg_pool", ones(1, 4, 4), (2, 2), (1, 1)),
        lambda: functions.convolve(ones(1, 4, 4, 3), filters, None, (1, 1), True, False),
        lambda: functions.convolve(x, ones(2, 2, 2, 3), None, (1, 1), True, False),
        lambda: functions.convolve(x, filters, ones(1, 1, 2), (1, 1), True, False),
        lambda: functions.convolve(x, filters, None, (1, 0), False, False),
        lambda: functions.convolve(ones(1, 2, 4, 2), filters, None, (1, 1), False, False),
    ]:
        with pytest.raises(BadStatus, match="shape"):
            misuse()
