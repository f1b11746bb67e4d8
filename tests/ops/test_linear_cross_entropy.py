"""The output layer and cross-entropy as one op."""

import math

import pytest

import zgrad
from helpers import assert_close
from zgrad.autograd import gradcheck, gradgradcheck
from zgrad.backends import _native
from zgrad.nn import functional as F
from zgrad.ops.nn.losses import linear_cross_entropy as linear_loss
from zgrad.ops.nn.losses.linear_cross_entropy import linear_cross_entropy, linear_row_losses


def operands(rows=7, classes=11, dtype=zgrad.float32):
    x, weight = (
        zgrad.randn(*shape, dtype=dtype).requires_grad_() for shape in ((2, rows, 5), (classes, 5))
    )
    return x, weight, zgrad.randint(classes, (2, rows)).where(zgrad.rand(2, rows) < 0.7, -100)


@pytest.mark.parametrize("chunk", [1, 40, 10**6])
def test_any_chunks_give_the_unfused_loss_and_gradients(monkeypatch, isa, chunk):
    monkeypatch.setattr(linear_loss, "CHUNK_LOGITS", chunk)
    x, weight, target = operands()
    fused, plain = (
        linear_cross_entropy(x, weight, target),
        F.cross_entropy(F.linear(x, weight).mT, target),
    )
    assert_close(fused, plain)
    for factor in (1, 3, 1):  # and again over the retained graph
        grads = [
            zgrad.autograd.grad(loss * factor, (x, weight), retain_graph=True)
            for loss in (fused, plain)
        ]
        for pair in zip(*grads, strict=True):
            assert_close(*pair)
            pair[0].zero_()


def test_gradients_of_first_and_second_order(monkeypatch):
    monkeypatch.setattr(linear_loss, "CHUNK_LOGITS", 8)
    x, weight, target = operands(3, 4, zgrad.float64)
    for check in (gradcheck, gradgradcheck):
        assert check(lambda x, weight: linear_cross_entropy(x, weight, target, 2.5), (x, weight))


def test_what_is_added_to_some_rows_learns(monkeypatch):
    monkeypatch.setattr(linear_loss, "CHUNK_LOGITS", 8)
    x, weight, target = operands(3, 4, zgrad.float64)
    ids, more = zgrad.tensor([3, 1]), zgrad.randn(2, 5, dtype=zgrad.float64).requires_grad_()

    def loss(x, more):
        return linear_cross_entropy(x, weight.detach(), target, added=(ids, more))

    assert_close(loss(x, more), linear_cross_entropy(x, weight.index_add(0, ids, more), target))
    for check in (gradcheck, gradgradcheck):
        assert check(loss, (x, more))
    step = zgrad.compile(lambda x: zgrad.autograd.grad(loss(x, more), more)[0])
    for x in zgrad.randn(4, 2, 3, 5, dtype=zgrad.float64):
        assert_close(step(x), zgrad.autograd.grad(loss(x, more), more)[0])


def test_with_every_label_ignored_the_mean_is_nan_and_the_gradient_zero():
    x, weight, target = operands()
    loss = linear_cross_entropy(x, weight, target.fill_(-100))
    loss.backward()
    assert math.isnan(loss.item())
    assert not x.grad.any()
    assert not weight.grad.any()


def test_only_counted_rows_and_wanted_gradients_are_computed():
    x, weight, target = operands()
    with zgrad.profile() as profile:
        linear_cross_entropy(x, weight.detach(), target).backward()
    product = 2 * (target != -100).sum().item() * weight.numel()
    flops = {row.phase: row.flops for row in profile.rows if row.op in ("linear", "grad_matmul")}
    assert flops == {"forward": product, "backward": product}


def test_without_gradients_the_loss_is_the_same_and_none_is_formed():
    x, weight, target = operands()
    with zgrad.no_grad(), zgrad.profile() as profile:
        loss = linear_cross_entropy(x, weight, target)
    assert_close(loss, linear_cross_entropy(x, weight, target))
    assert "cross_entropy_gradient_" not in {row.op for row in profile.rows}


@pytest.mark.heavy
def test_the_whole_of_the_logits_never_exists(monkeypatch):
    monkeypatch.setattr(linear_loss, "CHUNK_LOGITS", 100_000)
    x, weight, target = operands(1000, 5000)
    _native.empty_cache()
    before = _native.memory_use()[0]
    linear_cross_entropy(x, weight, target).backward()
    assert max(_native.memory_use()) - before < 4 * target.numel() * len(weight) / 10


def test_bad_input_is_refused_by_name():
    x, weight, target = operands()
    for args in ((x, weight.t(), target), (x, weight, target[0]), (x, weight, target.float())):
        with pytest.raises(RuntimeError, match="linear_cross_entropy: expected"):
            linear_cross_entropy(*args)
    with pytest.raises(IndexError, match="index 11 is out of bounds for 11 classes"):
        linear_cross_entropy(x, weight, target.fill_(11))


@pytest.mark.parametrize("chunk", [8, 10**6])
@pytest.mark.parametrize("learning", [(0,), (1,), (0, 2), (0, 1, 2)])
def test_each_rows_loss_may_count_for_something_else(monkeypatch, chunk, learning):
    monkeypatch.setattr(linear_loss, "CHUNK_LOGITS", chunk)
    shapes, ids, target = [(6, 5), (4, 5), (2, 5)], zgrad.tensor([3, 1]), zgrad.randint(4, (6,))
    x, weight, more = given = [
        zgrad.randn(shape, dtype=zgrad.float64).requires_grad_(n in learning)
        for n, shape in enumerate(shapes)
    ]

    def losses(x, weight, more):
        return linear_row_losses(x, weight, target, (ids, more))

    logits = F.linear(x, weight.index_add(0, ids, more))
    assert_close(losses(*given), F.cross_entropy(logits, target, reduction="none"))
    assert gradcheck(losses, given)
    assert gradgradcheck(losses, given)
