"""Optimizers and clipping at the edges of the dtypes, against the same steps in float64."""

import io
import math
from functools import partial

import numpy as np
import pytest

import zgrad
from helpers import assert_close, values
from zgrad import nn, optim

MAKERS = {
    "SGD": partial(optim.SGD, momentum=0.9),
    "unfused": partial(optim.Adam, fused=False),
    "amsgrad": partial(optim.AdamW, amsgrad=True),
    "centered": partial(optim.RMSprop, centered=True, momentum=0.5),
    "Adafactor": partial(optim.Adafactor, eps=(1e-7, 1e-3)),
    **{
        name: getattr(optim, name)
        for name in ("Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Adagrad", "RMSprop", "Adadelta")
    },
    "Muon": optim.Muon,
}
every_optimizer = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
halves = pytest.mark.parametrize("dtype", [zgrad.float16, zgrad.bfloat16], ids=str)


def gradients(scales, dtype):
    draws = np.random.default_rng(0).uniform(-1, 1.5, (len(scales), 3, 7))
    return [zgrad.tensor(x * scale).to(dtype) for x, scale in zip(draws, scales, strict=True)]


def trained(make, grads, dtype, start=0.0, pause=None):
    weight = nn.Parameter(zgrad.full((3, 7), start, dtype=dtype))
    optimizer = make([weight])
    for number, grad in enumerate(grads):
        if number == pause:
            zgrad.save(optimizer.state_dict(), file := io.BytesIO())
            optimizer = make([weight])
            optimizer.load_state_dict(zgrad.load(io.BytesIO(file.getvalue())))
        weight.grad = grad.to(dtype)
        optimizer.step()
    return values(weight)


def assert_follows_float64(make, grads, tolerance):
    actual = trained(make, grads, grads[0].dtype)
    expected = trained(make, grads, zgrad.float64)
    tolerance = max(tolerance, 0.05 * (make is optim.Muon))  # which rounds to bfloat16
    assert_close(actual / abs(expected).max(), expected / abs(expected).max(), tolerance)
    assert (trained(make, grads, grads[0].dtype, pause=3) == actual).all()


@every_optimizer
@pytest.mark.parametrize(
    "scales",
    [[1e12] * 8, [1e25] * 8, [2e37] * 8, [1e-25] * 8, [1, 1, 1e30, 1, 1, 1, 1, 1]],
    ids=["large", "huge", "largest", "tiny", "spike"],
)
def test_float32_gradients_of_any_size(make, scales):
    assert_follows_float64(make, gradients(scales, zgrad.float32), 1e-4)


@pytest.mark.parametrize("name", ["Adam", "unfused", "NAdam", "Adagrad", "RMSprop"])
def test_tiny_gradients_without_eps(name):
    assert_follows_float64(
        partial(MAKERS[name], eps=0), gradients([1e-30] * 8, zgrad.float32), 1e-4
    )


@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.float64], ids=str)
def test_adam_recovers_from_squares_that_overflow(isa, dtype):
    make = partial(optim.Adam, lr=1, betas=(0, 0.01))
    grads = [zgrad.full((3, 7), size, dtype=dtype) for size in [zgrad.finfo(dtype).max] + [1] * 330]
    assert_close(trained(make, grads[:1], dtype), np.full((3, 7), -1))
    last_step = trained(make, grads, dtype) - trained(make, grads[:-1], dtype)
    assert_close(last_step, np.full((3, 7), -1), 1e-3)


@every_optimizer
@halves
@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_half_precision_parameters(make, dtype, scale):
    grads = gradients([0] + [scale] * 7, dtype)
    assert_follows_float64(make if make is optim.Muon else partial(make, lr=0.1), grads, 0.01)


@halves
@pytest.mark.parametrize("make", [optim.SGD, optim.Adam])
@pytest.mark.parametrize("wrap", [lambda step: step, zgrad.compile], ids=["eager", "compiled"])
def test_steps_below_a_halfs_spacing_add_up(make, dtype, wrap):
    weight = nn.Parameter(zgrad.ones(2, dtype=dtype))
    optimizer = make([weight], lr=2**-13)

    @wrap
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for _ in range(64):
        step()
    assert weight.tolist() == [1 - 2**-7] * 2
    weight.detach()[0] = 0
    step()
    assert weight.tolist() == pytest.approx([-(2**-13), 1 - 2**-7], rel=1e-3)


@halves
def test_a_state_saved_in_half_precision_goes_on_in_float32(dtype):
    weight = nn.Parameter(zgrad.zeros(2, dtype=dtype))
    optimizer, weight.grad = optim.Adam([weight], lr=0.25), zgrad.ones_like(weight)
    old = {"step": zgrad.tensor(1e6), "exp_avg": weight.grad, "exp_avg_sq": weight.grad}
    optimizer.load_state_dict({**optimizer.state_dict(), "state": {0: old}})
    optimizer.step()
    assert weight.tolist() == [-0.25] * 2
    assert {x.dtype for x in optimizer.state[weight].values()} == {zgrad.float32}


@halves
@pytest.mark.parametrize("make", [optim.SGD, optim.Adagrad, optim.SparseAdam])
def test_sparse_gradients_in_half_precision(make, dtype):
    table = nn.Parameter(zgrad.zeros(3, 2, dtype=dtype))
    rows = nn.functional.embedding(zgrad.tensor([2]), table, sparse=True)
    rows.backward(zgrad.tensor([[0, 2**-14]], dtype=dtype))
    make([table], 2**14 if make is optim.SGD else 1).step()
    assert_close(table, [[0, 0], [0, 0], [0, -1]], 0.01)


def test_centered_rmsprop_survives_a_steady_gradient():
    grads = gradients([1], zgrad.float32) * 60
    assert np.isfinite(
        trained(partial(optim.RMSprop, alpha=0.6, centered=True), grads, zgrad.float32)
    ).all()


@pytest.mark.parametrize("order", [1, 2, 3, math.inf])
@pytest.mark.parametrize(
    ("dtype", "size", "limit"),
    [
        (zgrad.float32, 1e25, 1),
        (zgrad.float32, 1e37, 1e-10),
        (zgrad.float32, 1e-25, 1e-30),
        (zgrad.float32, 1e-9, 1e-7),
        (zgrad.float16, 6e4, 1),
        (zgrad.float16, 1e-6, 1),
        (zgrad.bfloat16, 1e30, 1),
        (zgrad.float64, 1e200, 1),
        (zgrad.float64, 1e-200, 1e-210),
    ],
)
def test_clipping(dtype, size, limit, order):
    weights = [nn.Parameter(zgrad.zeros(count, dtype=dtype)) for count in (5, 11)]
    for weight in weights:
        weight.grad = zgrad.full_like(weight, size)
    size, growth = weights[0].grad[0].item(), 16 ** (1 / order)
    measured = nn.utils.get_total_norm([weight.grad for weight in weights], order)
    norm = nn.utils.clip_grad_norm_(weights, limit, order, error_if_nonfinite=True)
    assert measured.item() == norm.item() == pytest.approx(size * growth, 1e-5, 0)
    expected = pytest.approx(min(size, limit / growth), max(zgrad.finfo(dtype).eps, 1e-5), 0)
    assert [x for weight in weights for x in weight.grad.tolist()] == [expected] * 16


def test_clipping_finite_gradients_whose_norm_overflows():
    weight = nn.Parameter(zgrad.zeros(16))
    weight.grad = zgrad.full((16,), 3e38)
    assert nn.utils.clip_grad_norm_(weight, 1).item() == math.inf
    assert_close(weight.grad, [0.25] * 16)
