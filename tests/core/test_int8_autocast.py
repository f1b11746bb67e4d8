"""Autocast to int8: which products it takes, and how near they stay to float32's."""

import copy
import weakref
from collections import Counter

import numpy as np
import pytest

import zgrad
import zgrad.nn.functional as F
from zgrad import nn
from zgrad.ops.nn.gated_units import lean_swiglu
from zgrad.ops.nn.losses import linear_cross_entropy as fused
from zgrad.ops.nn.low_rank import low_rank_linear
from zgrad.utils.checkpoint import checkpoint

int8 = zgrad.autocast("cpu", dtype=zgrad.int8)


def leaves(*shapes):
    zgrad.manual_seed(0)
    return [(zgrad.randn(shape) / shape[-1] ** 0.25).requires_grad_() for shape in shapes]


def outcome(function, operands):
    """The result and the gradients, and how often each kernel ran."""
    with zgrad.profile() as profile:
        result = function(*operands)
        zgrad.manual_seed(1)
        grads = zgrad.autograd.grad(result, operands, zgrad.randn_like(result))
    calls = Counter()
    for row in profile.rows:
        calls[row.op] += row.calls
    return [result, *grads], calls


def loss(x, weight):
    return fused.linear_cross_entropy(x, weight, zgrad.arange(len(x)) % len(weight))


def adapted(x, down, up):
    return low_rank_linear(x, leaves((72, 80))[0].detach(), None, down, up, 2.0)


LARGE = {  # a function, its operands' shapes, and its products in integers
    "linear": (F.linear, [(2, 35, 80), (72, 80), (72,)], 3),
    "few rows": (F.linear, [(3, 80), (72, 80)], 2),
    "transposed": (lambda x, weight: F.linear(x, weight.t()), [(70, 80), (80, 72)], 3),
    "activated": (lambda *x: F.linear_activation(*x, activation="gelu"), [(70, 80), (72, 80)], 3),
    "matmul": (zgrad.matmul, [(2, 35, 80), (80, 72)], 3),
    "addmm": (zgrad.addmm, [(72,), (70, 80), (80, 72)], 3),
    "adapted": (adapted, [(70, 80), (4, 80), (72, 4)], 2),
    "loss in two chunks": (loss, [(140, 80), (72, 80)], 6),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_products_and_their_gradients_run_on_integers(name, monkeypatch):
    monkeypatch.setattr(fused, "CHUNK_LOGITS", 70 * 72)
    function, shapes, products = LARGE[name]
    exact, _ = outcome(function, leaves(*shapes))
    rounded, calls = outcome(int8(function), leaves(*shapes))
    assert calls["int8_linear"] + calls["add_int8_linear_"] == products
    for ours, theirs in zip(rounded, exact, strict=True):
        assert ours.dtype is zgrad.float32
        assert (ours - theirs).norm() < 0.02 * theirs.norm()  # so their cosine is above 0.9998


def test_what_an_output_layers_rows_share_does_not_blur_its_inputs_gradient():
    x, weight = leaves((4, 64), (2100, 64))
    with zgrad.no_grad():
        x /= 100  # so that the logits, which are rounded as ever, hardly matter
        weight += 10 * weight[0].clone()
    (exact,), (rounded,) = (zgrad.autograd.grad(f(x, weight), x) for f in (loss, int8(loss)))
    assert (rounded - exact).norm() < 0.03 * exact.norm()


def test_a_product_is_that_of_its_factors_rotated_and_rounded():
    hadamard = np.array([[(-1) ** (i & j).bit_count() for j in range(64)] for i in range(64)]) / 8
    signs = np.sign(hadamard[:8, :8]).ravel()
    rotation = np.kron(np.eye(2), signs[:, None] * hadamard)[:100]

    def rounded(factor):
        rotated = factor.detach().double().numpy() @ rotation
        steps = np.abs(rotated).max(1, keepdims=True) / 127
        return np.rint(rotated / steps) * steps

    x, weight = leaves((5, 100), (64, 100))
    actual = int8(F.linear)(x, weight).detach().numpy()
    np.testing.assert_allclose(actual, rounded(x) @ rounded(weight).T, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.linear, [(70, 80), (63, 80), (63,)]),
        (zgrad.matmul, [(8, 80), (80, 72)]),
        (zgrad.bmm, [(2, 64, 64), (2, 64, 64)]),
        (lambda x, weight: F.linear(x.double(), weight.double()), [(70, 80), (72, 80)]),
        (F.scaled_dot_product_attention, [(64, 64)] * 3),
        (F.conv1d, [(1, 64, 70), (64, 64, 1)]),
        (lambda x: copy.deepcopy(GRU)(x)[0], [(5, 2, 8)]),
    ],
)
def test_all_else_keeps_its_bits(function, shapes):
    exact, rounded = (outcome(f, leaves(*shapes))[0] for f in (function, int8(function)))
    assert all(a.dtype is b.dtype and a.equal(b) for a, b in zip(exact, rounded, strict=True))


GRU = nn.GRU(8, 8)


def test_a_weight_is_rounded_once_until_it_changes():
    x, weight = leaves((3, 80), (72, 80))

    def roundings(function):
        return outcome(function, [x, weight])[1]["round_rows"]

    uncached = zgrad.autocast("cpu", zgrad.int8, cache_enabled=False)(F.linear)
    assert [roundings(f) for f in (uncached, int8(F.linear), int8(F.linear))] == [2, 2, 0]
    before = int8(F.linear)(x, weight)
    weight.data.mul_(2)
    assert int8(F.linear)(x, weight).equal(2 * before)
    shared = weight.detach().numpy()
    for factor in (4, 8):
        shared *= 2
        assert int8(F.linear)(x, weight).equal(factor * before)


@pytest.mark.parametrize("cheap", [lambda x: F.rms_norm(x, [80]), lambda x: F.swiglu(x, x)])
def test_an_adapter_remakes_a_cheap_input_unless_that_was_changed(cheap):
    def grads(change, **options):
        x, down, up = leaves((2, 35, 80), (4, 80), (72, 4))
        hidden = change(cheap(x))
        array, total = weakref.ref(hidden._array), int8(adapted)(hidden, down, up).square().sum()
        del hidden
        is_kept, found = array() is not None, zgrad.autograd.grad(total, [x, down, up], **options)
        found = zgrad.autograd.grad(found[1].square().sum(), x) if options else found
        return is_kept, zgrad.cat([grad.flatten() for grad in found])

    for options in ({}, {"create_graph": True}):
        remade, saved = grads(lambda x: x, **options), grads(zgrad.clone, **options)
        assert (remade[0], saved[0]) == (False, True)
        assert (remade[1] - saved[1]).norm() <= 1e-5 * len(options) * saved[1].norm()

    def doubled(hidden):
        hidden.detach().mul_(2)
        return hidden

    assert grads(doubled)[1].equal(grads(lambda x: doubled(x.clone()))[1])


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_lean_swiglu_keeps_neither_its_operands_nor_its_result(create_graph):
    def outcome_of(swiglu):
        x, down, up = leaves((2, 35, 80), (4, 80), (72, 4))
        operands = x * 2, x + 1
        hidden = swiglu(*operands)
        arrays = [weakref.ref(each._array) for each in (*operands, hidden)]
        total = int8(adapted)(hidden, down, up).square().sum()
        del operands, hidden
        kept = [array() is not None for array in arrays]
        grads = zgrad.autograd.grad(total, [x, down], create_graph=create_graph)
        return (
            kept,
            total,
            zgrad.autograd.grad(grads[1].square().sum(), x) if create_graph else grads,
        )

    (kept, total, grads), (usual, exact_total, exact) = map(outcome_of, (lean_swiglu, F.swiglu))
    assert (kept, usual) == ([False] * 3, [True, True, False])
    assert total.item() == pytest.approx(exact_total.item(), rel=0.005)
    for ours, theirs in zip(grads, exact, strict=True):
        assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_second_derivatives_are_those_of_the_exact_product():
    def curvature(function):
        x, weight = leaves((70, 80), (72, 80))
        (slope,) = zgrad.autograd.grad(function(x, weight).tanh().sum(), x, create_graph=True)
        return zgrad.autograd.grad(slope.square().sum(), weight)[0]

    exact = curvature(F.linear)
    assert 0 < (curvature(int8(F.linear)) - exact).norm() < 0.03 * exact.norm()


def test_checkpointed_and_compiled_steps_train_as_eager_ones_do():
    def trained(wrap, run):
        zgrad.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 70), nn.GELU(), nn.Linear(70, 64))
        optimizer = zgrad.optim.AdamW(model.parameters(), 0.01)

        @wrap
        def step(x):
            optimizer.zero_grad()
            with zgrad.autocast("cpu", zgrad.int8):
                loss = run(model, x).square().mean()
            loss.backward()
            optimizer.step()

        results = []
        for _ in range(5):
            step(x := zgrad.randn(64, 64))
            results.append(int8(model)(x))  # with codes that a replay must have outdated
        return zgrad.stack(results)

    eager = trained(lambda step: step, lambda model, x: model(x))
    assert trained(zgrad.compile, lambda model, x: model(x)).equal(eager)
    assert trained(lambda step: step, checkpoint).equal(eager)
