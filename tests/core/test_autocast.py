"""Autocast by itself. tests/parity compares it with PyTorch's."""

import threading

import pytest

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad import nn
from zgrad.backends import nnpa, simd
from zgrad.nn import functional as F
from zgrad.ops.nn.losses.linear_cross_entropy import linear_cross_entropy
from zgrad.ops.nn.low_rank import low_rank_linear
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS
from zgrad.utils.checkpoint import checkpoint

bf16 = zgrad.autocast("cpu", dtype=zgrad.bfloat16)


def product_dtype():
    return (zgrad.ones(2, 2) @ zgrad.ones(2, 2)).dtype


def leaves(*shapes):
    return [zgrad.randn(shape, requires_grad=True) for shape in shapes]


def assert_near(actual, expected, tolerance=2e-2):
    assert (actual.float() - expected).abs().max() <= tolerance * expected.abs().max()


def test_it_nests_decorates_and_is_restored_after_an_error():
    with bf16:
        assert product_dtype() is zgrad.bfloat16
        with zgrad.autocast("cpu", enabled=False):
            assert product_dtype() is zgrad.float32
        with zgrad.amp.autocast("cpu", zgrad.float16), bf16:
            assert product_dtype() is zgrad.bfloat16
        assert zgrad.is_autocast_enabled("cpu")
    assert zgrad.autocast("cpu", zgrad.float16)(product_dtype)() is zgrad.float16
    with pytest.raises(RuntimeError, match="cannot multiply"), bf16:
        F.mse_loss(zgrad.ones(2) @ zgrad.ones(3), zgrad.ones(()))
    assert product_dtype() is zgrad.float32
    assert not zgrad.is_autocast_enabled("cpu")


def test_it_belongs_to_a_thread():
    seen = []
    with bf16:
        other = threading.Thread(
            target=lambda: seen.extend([product_dtype(), bf16(product_dtype)()])
        )
        other.start()
        other.join()
        assert product_dtype() is zgrad.bfloat16
    assert seen == [zgrad.float32, zgrad.bfloat16]


def test_bad_arguments():
    with pytest.raises(RuntimeError, match="expected the device type 'cpu', got 'tpu'"):
        zgrad.autocast("tpu")
    with pytest.raises(TypeError, match="expected a dtype"):
        zgrad.autocast("cpu", "bfloat16")
    for arguments in (("cpu", zgrad.float32), ("cuda",)):
        with pytest.warns(UserWarning, match="so it is off"), zgrad.autocast(*arguments):
            assert product_dtype() is zgrad.float32


def test_float64_and_integers_are_left_alone():
    with bf16:
        for dtype in (zgrad.float64, zgrad.int64):
            x = zgrad.ones(2, 2, dtype=dtype)
            assert F.linear(x, x).dtype is dtype
        with pytest.raises(RuntimeError, match="one dtype"):
            F.linear(zgrad.ones(2, 2), zgrad.ones(2, 2).double())
    with pytest.raises(RuntimeError, match="one dtype"):
        F.linear(zgrad.ones(2, 2).bfloat16(), zgrad.ones(2, 2))


def test_operands_are_rounded_but_a_weights_gradient_is_not(isa):
    x = zgrad.tensor([[1 + 2.0**-10], [2.0**-12]], requires_grad=True)
    weight = zgrad.tensor([[3 + 2.0**-9]], requires_grad=True)
    with bf16:
        y = F.linear(x, weight)
    y.sum().backward()
    assert y.tolist() == [[3], [3 * 2.0**-12]]
    assert (x.grad.tolist(), weight.grad.tolist()) == ([[3], [3]], [[1 + 2.0**-12]])
    assert x.grad.dtype is weight.grad.dtype is zgrad.float32


def test_no_cast_copy_of_a_weight_is_kept():
    layer, x = nn.Linear(512, 512), zgrad.randn(4, 512, requires_grad=True)
    bf16(layer)(x)
    before = simd.memory_use().live
    y = bf16(layer)(x)
    assert y.requires_grad
    assert simd.memory_use().live - before < layer.weight.numel() // 4


def test_backward_and_the_step_are_the_same_inside_the_block():
    def trained(around):
        zgrad.manual_seed(0)
        (weight,) = leaves((4, 4))
        optimizer = zgrad.optim.Muon([weight])
        loss = bf16(lambda: zgrad.linalg.inv(weight @ weight + 9 * zgrad.eye(4)).square().sum())()
        with around:
            loss.backward()
            optimizer.step()
        return weight

    assert trained(bf16).equal(trained(zgrad.enable_grad()))


def test_a_checkpoint_recomputes_under_autocast():
    layer, (x,) = nn.TransformerEncoderLayer(8, 2, 16, 0.0), leaves((3, 2, 8))
    plain, again = (
        zgrad.autograd.grad(bf16(run)(x).square().sum(), [x, *layer.parameters()])
        for run in (layer, lambda x: checkpoint(layer, x, use_reentrant=False))
    )
    assert all(map(zgrad.equal, plain, again))


FUSED = {
    "linear": (F.linear, [(2, 5, 8), (6, 8), (6,)]),
    "matmul": (zgrad.matmul, [(2, 5, 8), (2, 8, 6)]),
    "low_rank": (
        lambda x, down, up: low_rank_linear(x, zgrad.eye(6, 8), zgrad.ones(6), down, up, 0.5),
        [(2, 5, 8), (2, 8), (6, 2)],
    ),
    "loss": (lambda x, w: linear_cross_entropy(x, w, zgrad.arange(5)), [(5, 8), (6, 8)]),
    "attention": (F.scaled_dot_product_attention, [(2, 5, 8)] * 3),
}


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("dtype", [zgrad.bfloat16, zgrad.float16])
@pytest.mark.parametrize("create_graph", [False, True])
def test_fused_ops_stay_near_float32(name, dtype, create_graph):
    function, shapes = FUSED[name]
    operands = leaves(*shapes)
    exact, lowered = function(*operands), zgrad.autocast("cpu", dtype)(function)(*operands)
    assert lowered.dtype is (zgrad.float32 if name == "loss" else dtype)
    assert_near(lowered, exact)
    seed = zgrad.randn_like(exact)
    grads = zgrad.autograd.grad(lowered, operands, seed, create_graph=create_graph)
    for grad, expected in zip(grads, zgrad.autograd.grad(exact, operands, seed), strict=True):
        assert grad.dtype is zgrad.float32
        assert_near(grad, expected, 3e-2)


@pytest.mark.parametrize("op", [op for op in OPS if op.definition], ids=lambda op: op.path)
def test_ops_that_pytorch_lacks_run_under_it(op):
    for call in op.samples[:2]:
        function, variables = prepared(op, call, zgrad, "float32")
        lowered = results_and_gradients(zgrad, bf16(function), variables)
        for actual, exact in zip(lowered, function(*variables), strict=False):
            assert_close(actual, exact, 0.1, call)


@pytest.mark.parametrize("backward", [False, True])
def test_with_offload(backward):
    model = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 4))
    x, classes = zgrad.randn(8, 16), zgrad.arange(8) % 4
    expected = zgrad.autograd.grad(F.cross_entropy(model(x), classes), model.parameters())
    with nnpa.offload("sim-z16", backward=backward), zgrad.profile() as profile:
        with bf16:
            loss = F.cross_entropy(logits := model(x), classes)
        grads = zgrad.autograd.grad(loss, model.parameters())
    assert (logits.dtype, loss.dtype) == (zgrad.bfloat16, zgrad.float32)
    placed = {row.op: row.backend for row in profile.rows}
    assert (placed["linear"], placed["grad_matmul"]) == ("nnpa", "nnpa" if backward else "simd")
    for pair in zip(grads, expected, strict=True):
        assert_near(*pair)
