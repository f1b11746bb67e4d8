"""Quantisation: worked examples, error bounds, and the straight-through rules."""

import math

import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad import quantization as q

ROUND_TRIPS = {
    "int8": (q.quantize_int8, q.dequantize_int8, {}),
    "int4": (q.quantize_int4, q.dequantize_int4, {}),
    "e4m3": (q.quantize_fp8, q.dequantize_fp8, {"format": "e4m3"}),
    "e5m2": (q.quantize_fp8, q.dequantize_fp8, {"format": "e5m2"}),
}


def test_ties_go_to_even_and_extremes_saturate():
    x = zgrad.tensor([0.5, 1.5, -2.5, 1e9, math.inf, -math.inf, math.nan])
    assert q.quantize_int8(x, 1.0).tolist() == [0, 2, -2, 127, 127, -128, 0]
    assert q.quantize_int8(x, 1.0, 3).tolist() == [3, 5, 1, 127, 127, -128, 3]


def test_int4_packs_the_first_of_a_pair_low():
    codes = q.quantize_int4(zgrad.tensor([1.0, 2, -1, -8, 9, -9]), 1.0)
    assert (codes.dtype, codes.tolist()) == (zgrad.uint8, [0x21, 0x8F, 0x87])
    assert q.dequantize_int4(codes, 0.5).tolist() == [0.5, 1, -0.5, -4, 3.5, -4]


@pytest.mark.parametrize(
    ("format", "saturated", "overflowed"),
    [("e4m3", 0x7E, 0x7F), ("e5m2", 0x7B, 0x7C)],
)
def test_fp8_overflow(format, saturated, overflowed):
    x = zgrad.tensor([1e6, -math.inf, math.nan, -0.0])
    assert q.quantize_fp8(x, 1.0, format).tolist() == [saturated, saturated + 128, 0x7F, 0x80]
    codes = q.quantize_fp8(x, 1.0, format, saturate=False)
    assert codes.tolist() == [overflowed, overflowed + 128, 0x7F, 0x80]


@pytest.mark.parametrize("format", ROUND_TRIPS)
@pytest.mark.parametrize("grain", [{}, {"dim": 0}, {"dim": -1}, {"block_size": 4}])
@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.bfloat16])
def test_a_round_trip_is_close_and_is_what_fake_quantize_gives(format, grain, dtype):
    quantize, dequantize, options = ROUND_TRIPS[format]
    x = (zgrad.randn(3, 8) * zgrad.tensor([[0.0], [1e-3], [50]])).to(dtype)
    scale = q.absmax_scale(x, format, **grain)
    back = dequantize(quantize(x, scale, **options), scale, **options)
    assert zgrad.equal(back.to(dtype), q.fake_quantize(x, scale, format))
    step = scale.repeat_interleave(4, 1) if "block_size" in grain else scale
    relative, absolute = {"e4m3": (2**-4, 2**-10), "e5m2": (2**-3, 2**-17)}.get(format, (0, 0.5))
    assert ((back - x).abs() <= (x.abs() * relative).maximum(step * absolute) * 1.001).all()


def test_a_scale_may_cover_blocks_of_two_dimensions():
    scale = zgrad.tensor([[1.0, 2], [4, 8]])
    codes = q.quantize_int8(zgrad.full((4, 4), 8.0), scale)
    assert codes.tolist() == [[8, 8, 4, 4]] * 2 + [[2, 2, 1, 1]] * 2


@pytest.mark.parametrize(
    ("format", "zero_point", "steps", "levels", "passes"),
    [
        ("int8", 0, [0.25, 127.25, 127.75, -200], [0, 127, 127, -128], [1, 1, 0, 0]),
        ("int4", 2, [-1.75, -10.25, 5.75, -11], [-2, -10, 5, -10], [1, 1, 0, 0]),
        ("e4m3", 0, [17.5, 460, 470, -1e4], [18, 448, 448, -448], [1, 1, 0, 0]),
        ("e5m2", 0, [-8.5, 6e4, 7e4, math.inf], [-8, 57344, 57344, 57344], [1, 1, 0, 0]),
    ],
)
def test_the_straight_through_rule(format, zero_point, steps, levels, passes):
    x, scale = leaf([step / 2 for step in steps]), leaf([0.5] * 4)
    grad = leaf([1, 2, 3, 4])
    y = q.fake_quantize(x, scale, format, zero_point)
    assert_close(y, [level / 2 for level in levels], 0)
    grad_x, grad_scale = zgrad.autograd.grad(y, (x, scale), grad, create_graph=True)
    slopes = [n - step if kept else n for n, step, kept in zip(levels, steps, passes, strict=True)]
    assert_close(grad_x, grad * zgrad.tensor(passes), 0)
    assert_close(grad_scale, grad * zgrad.tensor(slopes), 0)
    assert_close(zgrad.autograd.grad(grad_x.sum(), grad)[0], passes, 0)


@pytest.mark.parametrize("format", ROUND_TRIPS)
@pytest.mark.parametrize("dtype", [zgrad.float16, zgrad.float32])
def test_the_default_scale_cuts_off_no_gradient(format, dtype):
    x = zgrad.randn(50).to(dtype).requires_grad_()
    q.fake_quantize(x, format=format).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (dtype, [1] * 50)


def test_a_shared_scale_gets_the_sum_over_its_block():
    scale = leaf([1, 2])
    q.fake_quantize(zgrad.tensor([0.25, 1.75, 3.5, 100]), scale, "int4").sum().backward()
    assert scale.grad.tolist() == [-0.25 + 0.25, 0.25 + 7]


@pytest.mark.parametrize("format", ROUND_TRIPS)
def test_fake_quantize_does_not_hide_nan(format):
    x = zgrad.tensor([1, math.nan])
    assert q.fake_quantize(x, 1.0, format).isnan().tolist() == [False, True]
    with pytest.raises(ValueError, match="fake_quantize: every scale must be positive and finite"):
        q.fake_quantize(x, format=format)
