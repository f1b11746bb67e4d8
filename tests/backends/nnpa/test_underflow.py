"""What is too small for DLFLOAT16 goes to the CPU, and the profile says so."""

import numpy as np
import pytest

import zgrad
from helpers import values
from zgrad import nn
from zgrad.backends import nnpa
from zgrad.nn import functional as F

REASON = "nnpa: values are too small for DLFLOAT16"


def scaled(x, index, factor):
    x = x.double().clone()
    x[index] *= factor
    return x


def images(x):
    return x.view(2, 2, 4, 4)


def filters(x):
    return x[:3].view(3, 2, 2, 2)


# Each takes a positive (8, 8) matrix, and a function that rounds to the dtype under test.
CASES = {
    "a tiny factor": lambda x, to: to(x * 1e-12) @ to(x),
    "a tiny weight": lambda x, to: F.linear(to(x), to(x * 1e-12)),
    "a tiny bias": lambda x, to: F.linear(to(x * 0), to(x), to(x[0] * 1e-12)),
    "a tiny product": lambda x, to: to(x * 1e-6) @ to(x * 1e-6),
    "one tiny row": lambda x, to: to(scaled(x, 3, 1e-12)) @ to(x),
    "one small row": lambda x, to: to(scaled(x, 3, 1e-7)) @ to(x * 1e-4),
    "one small column": lambda x, to: F.linear(to(x * 1e-4), to(scaled(x, 3, 1e-7))),
    "one tiny batch": lambda x, to: to(scaled(images(x), 1, 1e-8)) @ to(images(x) * 1e-3),
    "one tiny element": lambda x, to: to(scaled(x, (1, 2), 1e-12)) @ to(zgrad.eye(8)),
    "a tiny feature": lambda x, to: to(scaled(x, (..., 2), 1e-10)) @ to(scaled(x, 2, 1e9)),
    "a lone tiny term": lambda x, to: (
        to(zgrad.tensor([[1, 1e-6, 0]])) @ to(zgrad.tensor([[0], [1e-6], [1]]))
    ),
    "a chain": lambda x, to: to(x) * 1e-6 * 1e-6 * 1e6,
    "mul": lambda x, to: to(x * 1e-6) * to(x * 1e-6),
    "div": lambda x, to: to(x * 1e-6) / to(x * 1e6),
    "by a tiny divisor": lambda x, to: to(x * 1e-9) / to(x * 1e-12),
    "add": lambda x, to: to(x * 1e-12) + to(x * 0),
    "sub": lambda x, to: to(x * 0 + 1.125 * 2**-30) - to(x * 0 + 2**-30),
    "less a number": lambda x, to: to(x * 0 + 1.125 * 2**-30) - 2**-30,
    "maximum": lambda x, to: to(x * 1e-12).maximum(to(-x)),
    "relu": lambda x, to: to(x * 1e-12).relu(),
    "tanh": lambda x, to: to(x * 1e-12).tanh(),
    "log": lambda x, to: to(x * 1e-12).log(),
    "exp": lambda x, to: to(x - 40).exp(),
    "sigmoid": lambda x, to: to(x - 40).sigmoid(),
    "silu": lambda x, to: F.silu(to(x - 30)),
    "swiglu": lambda x, to: F.swiglu(to(x * 1e-6), to(x * 1e-6)),
    "gelu": lambda x, to: F.gelu(to(x * 0 - 6.5), approximate="tanh"),
    "softmax": lambda x, to: to(zgrad.eye(8) * 30).softmax(-1),
    "log_softmax": lambda x, to: to(zgrad.eye(8) * 30).log_softmax(-1),
    "tiny images": lambda x, to: F.conv2d(to(images(x) * 1e-12), to(filters(x))),
    "convolution": lambda x, to: F.conv2d(to(scaled(images(x), 1, 1e-8)), to(filters(x) * 1e-4)),
    "max_pool": lambda x, to: F.max_pool2d(to(images(x) * 1e-12), 2),
    "avg_pool": lambda x, to: F.avg_pool2d(to(images(zgrad.eye(8)) * 2**-30), 4),
}


def assert_relatively_close(actual, expected):
    np.testing.assert_allclose(values(actual), values(expected), 0.02, 0)


@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_small_values_survive(mode, case, dtype):
    x = zgrad.rand(8, 8, dtype=zgrad.float64) + 1
    with nnpa.offload(mode), zgrad.profile() as profile:
        actual = case(x, lambda operand: operand.to(dtype))
    assert_relatively_close(actual, case(x, lambda operand: operand.to(dtype).double()))
    assert REASON in [row.reason for row in profile.rows]


@pytest.mark.parametrize(("inputs", "row"), [(1e-12, 1), (1, 1e-20)])
def test_small_gradients_survive(mode, inputs, row):
    x, weight = (zgrad.rand(8, 8) + 1) * inputs, zgrad.rand(8, 8) + 1
    seed, operands = scaled(weight, 2, row).float(), (x.requires_grad_(), weight.requires_grad_())
    with nnpa.offload(mode, backward=True):
        actual = zgrad.autograd.grad(x @ weight, operands, seed)
    for pair in zip(actual, zgrad.autograd.grad(x @ weight, operands, seed), strict=True):
        assert_relatively_close(*pair)


def test_true_zeros_and_harmless_tiny_values_stay_on_the_device(mode):
    x, layer = zgrad.randn(8, 64), nn.Linear(64, 64, bias=False)
    stray = scaled(x, (0, 0), 1e-20).float()
    x[3], x[0, 0], layer.weight.detach()[0, 1] = 0, 1e-7, 1e-7
    with nnpa.offload(mode), zgrad.profile() as profile:
        layer(x), layer(stray), stray.exp(), x * x.sign(), x - x, x * 0, F.silu(x).relu()
    assert {row.op for row in profile.rows if row.backend != "nnpa"} == {"sign"}


@pytest.mark.parametrize("stray", [1e-6, 1e-20], ids=["a tiny term", "a lost element"])
def test_large_terms_that_cancel_stay_on_the_device(mode, stray):
    x, weight = zgrad.tensor([[1, 1, stray, 0]]), zgrad.tensor([[1, -1, 0, 1e-6], [1, 1, 1, 1]])
    with nnpa.offload(mode) as counts:
        assert F.linear(x, weight).tolist() == [[0, 2]]
    assert counts.ops == 1
