"""The tape: accumulation, graphs, hooks, modes and custom functions."""

import gc
import threading
import weakref

import pytest

import zgrad
from helpers import assert_close, leaf
from zgrad.autograd import Function, grad, gradcheck, gradgradcheck
from zgrad.backends import simd
from zgrad.nn import functional as F


def test_gradients_accumulate_over_uses_and_calls():
    x = leaf([1, 2])
    for _ in range(2):
        y = x * x
        (y + y + x).sum().backward()
    assert x.grad.tolist() == [10, 18]


def test_a_shared_gradient_is_never_summed_into():
    a, b = leaf([1]), leaf([1])
    seed = zgrad.ones(1)
    u, v = a * 2, b * 3
    ((u + v) * 1 + u + u.view(1)).backward(seed)
    assert (a.grad.item(), b.grad.item(), seed.item()) == (6, 3, 1)


def test_a_gradient_takes_its_leafs_dtype_and_layout():
    x = zgrad.ones(2, 3, dtype=zgrad.float16).t().requires_grad_()
    (x * zgrad.ones(3, 2, dtype=zgrad.float64)).sum().backward()
    assert (x.grad.dtype, x.grad.stride()) == (zgrad.float16, x.stride())


def test_a_second_backward_needs_retain_graph():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.backward()


def test_create_graph_reaches_any_order():
    x = leaf(2.0)
    y, derivatives = x**4, []
    for _ in range(4):
        (y,) = grad(y, x, create_graph=True)
        derivatives.append(y.item())
    assert derivatives == [32, 48, 48, 24]
    (x**3).backward(create_graph=True)
    assert grad(x.grad, x)[0].item() == 12


def test_a_fused_op_keeps_related_inputs_apart_under_create_graph():
    x = zgrad.randn(1, 2, 3, 2, dtype=zgrad.float64, requires_grad=True)

    def attend(x):
        return F.scaled_dot_product_attention(x, x, x * 2)

    assert_close(grad(attend(x).sum(), x, create_graph=True)[0], grad(attend(x).sum(), x)[0])
    assert gradgradcheck(attend, x)


def test_grad_returns_only_what_is_asked_and_computes_no_more():
    x, w, unused = leaf([[1, 2]]), leaf([[3], [4]]), leaf(0.0)
    hidden = x @ w
    with zgrad.profile() as profile:
        grad_x, grad_hidden = grad((hidden * 2).sum(), (x, hidden))
    assert (grad_x.tolist(), grad_hidden.tolist()) == ([[6, 8]], [[2]])
    assert [row.flops for row in profile.rows if row.op == "grad_matmul"] == [4]
    assert x.grad is None
    assert w.grad is None
    assert grad(x.sum(), unused, allow_unused=True) == (None,)
    with pytest.raises(RuntimeError, match="do not depend on input 1"):
        grad(x.sum(), (x, unused))


def test_backward_can_be_limited_to_some_inputs():
    a, b = leaf(2.0), leaf(3.0)
    middle = a * b
    (middle * 5).backward(inputs=[a, middle])
    assert (a.grad.item(), middle.grad.item(), b.grad) == (15, 5, None)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: leaf([1, 2]).backward(), "only for scalar outputs"),
        (lambda: zgrad.ones(1).backward(), "does not require grad"),
        (lambda: leaf([1, 2]).backward(zgrad.ones(3)), r"shape \[2\], its gradient \[3\]"),
        (lambda: zgrad.arange(2).requires_grad_(), "only floats"),
        (lambda: (leaf(1.0) * 2).requires_grad_(False), "only a leaf"),
        (lambda: setattr(leaf([1]), "grad", zgrad.ones(2)), r"expected float32 \[1\]"),
        (lambda: leaf([1]).numpy(), "detach"),
        (lambda: zgrad.ones(1).register_hook(print), "does not require grad"),
    ],
)
def test_misuse(action, message):
    with pytest.raises(RuntimeError, match=message):
        action()


def test_hooks_see_the_whole_gradient_and_may_replace_it():
    x, seen = leaf([1, 2]), []
    y = x * 3
    y.retain_grad()
    y.register_hook(lambda g: seen.append(g.tolist()))
    y.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: g * 0).remove()
    x.register_hook(lambda g: g + 1)
    (y + y).sum().backward()
    assert (seen, y.grad.tolist(), x.grad.tolist()) == ([[2, 2]], [20, 20], [61, 61])

    x.register_hook(lambda g: g[:1])
    with pytest.raises(RuntimeError, match=r"must return float32 \[2\]"):
        x.sum().backward()


def test_freezing_stops_gradients_and_keeps_hooks():
    x = leaf(1.0)
    x.register_hook(lambda g: g * 2)
    y = x * 1
    x.requires_grad_(False)
    y.backward()
    assert x.grad is None
    x.requires_grad_().backward()
    assert x.grad.item() == 2


def test_grad_modes_nest_decorate_and_stay_in_their_thread():
    x, seen = leaf(1.0), []

    @zgrad.no_grad
    def items():
        yield (x * 1).requires_grad
        yield (x * 1).requires_grad

    assert [(inside, zgrad.is_grad_enabled()) for inside in items()] == [(False, True)] * 2
    with zgrad.inference_mode():
        assert not (x * 1).requires_grad
        assert zgrad.enable_grad()(lambda: x * 1)().requires_grad
        thread = threading.Thread(target=lambda: seen.append((x * 1).requires_grad))
        thread.start()
        thread.join()
    assert seen == [True]
    with pytest.raises(KeyError), zgrad.set_grad_enabled(False):
        raise KeyError
    assert zgrad.set_grad_enabled(False)(zgrad.is_grad_enabled)() is False
    assert zgrad.is_grad_enabled()


def test_saved_tensors_are_freed_without_the_collector():
    gc.collect()
    gc.disable()
    try:
        x = zgrad.ones(1000, requires_grad=True)
        before = simd.memory_use().live
        hidden = x.exp()
        watcher, loss = weakref.ref(hidden), (hidden * hidden).softmax(0).sum()
        del hidden
        loss.backward()
        x.grad = None
        assert watcher() is None
        assert simd.memory_use().live - before < 1000
    finally:
        gc.enable()


class ScaledPair(Function):
    @staticmethod
    def forward(ctx, x, scale, y):
        ctx.scale, ctx.needs = scale, ctx.needs_input_grad
        power, positive = (x * scale).exp(), x > 0
        ctx.save_for_backward(power, y, x)
        return power, x * y, positive, "note"

    @staticmethod
    def backward(ctx, grad_power, grad_product, _grad_positive, _grad_note):
        power, y, x = ctx.saved_tensors
        grad_y = grad_product * x if ctx.needs[2] else None
        return grad_power * power * ctx.scale + grad_product * y, None, grad_y


def test_a_custom_function_with_several_inputs_and_outputs():
    x, y = (zgrad.randn(3, dtype=zgrad.float64, requires_grad=True) for _ in range(2))
    for inputs in [(x, 0.5, y), (x, 0.5, y.detach())]:
        assert gradcheck(ScaledPair.apply, inputs)
        assert gradgradcheck(ScaledPair.apply, inputs)
    power, _, positive, note = ScaledPair.apply(x, 0.5, y)
    assert (positive.requires_grad, note, repr(power.grad_fn)) == (
        False,
        "note",
        "<ScaledPairBackward>",
    )
    power.add_(1)
    with pytest.raises(RuntimeError, match=r"ScaledPair: .* modified"):
        power.sum().backward()


class DoubleInPlace(Function):
    @staticmethod
    def forward(x):
        x.detach().numpy()[...] *= 2
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.mark_dirty(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def test_a_custom_function_can_write_in_place():
    x = leaf([1, 2])
    y = x * 1
    part = y[1:]
    assert DoubleInPlace.apply(part) is part
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([1, 4], [1, 2])


def identity_returning(result):
    class Identity(Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: result)

    return Identity.apply


def test_a_custom_functions_gradient_is_checked_and_never_kept():
    kept, x = zgrad.ones(2), leaf([1, 2])
    for _ in range(2):
        identity_returning(kept)(x).sum().backward()
    assert (kept.tolist(), x.grad.tolist(), x.is_leaf) == ([1, 1], [2, 2], True)
    for result, message in [((kept, kept), "2 gradients for 1"), (zgrad.ones(3), r"shape \[2\]")]:
        with pytest.raises(RuntimeError, match=message):
            identity_returning(result)(x).sum().backward()
    with pytest.raises(RuntimeError, match="custom Function"):
        identity_returning(kept)(x * 1).mul_(2)
