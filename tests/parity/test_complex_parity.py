"""Complex and unsigned numbers, beside PyTorch."""

import io
import itertools
import math
import warnings

import numpy as np
import pytest
import safetensors.torch
import torch
from op_calls import in_complex, is_complex

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad.autograd import gradcheck
from zgrad.backends import dtypes
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS

NAMES = [dtype._name for dtype in dtypes.ALL]
NEW = ["uint16", "uint32", "uint64", "complex64", "complex128"]
# These have a complex meaning, but PyTorch lacks the kernel or the gradient of some sample.
BEYOND_PYTORCH = {
    "deg2rad",
    "embedding",
    "index_fill",
    "logit",
    "nansum",
    "rad2deg",
    "scatter_reduce",
    "select_scatter",
    "slice_scatter",
    "to_sparse",
    "unique_consecutive",
}
PLAIN_FUNCTIONS = [op for op in OPS if not (op.definition or op.prepare or op.name[0].isupper())]


def name_of(dtype):
    # zgrad has no complex32
    return str(dtype).partition(".")[2].replace("complex32", "complex64")


def assert_same(ours, theirs, tolerance=1e-6, context=""):
    assert name_of(ours.dtype) == name_of(theirs.dtype), context
    assert_close(ours, theirs, tolerance, context)


def attempt(function, *args):
    try:
        return function(*args)
    except (RuntimeError, IndexError, TypeError, ValueError, AssertionError) as error:
        return error


@pytest.mark.parametrize("op", PLAIN_FUNCTIONS, ids=lambda op: op.path)
def test_each_op_is_right_for_complex_numbers_or_refuses_them(op):
    def outcome(fw, call):
        return results_and_gradients(fw, *prepared(op, call, fw, "float64"))

    for call in (in_complex(call) for call in op.samples if not is_complex(call)):
        if not is_complex(call):
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*discards the imaginary part")
            ours, theirs = (attempt(outcome, fw, call) for fw in (zgrad, torch))
        if isinstance(ours, Exception):
            assert str(ours).partition(":")[0] in (op.name, op.function(zgrad).__name__), call
            assert "complex" in str(ours), call
        elif isinstance(theirs, Exception):
            function, variables = prepared(op, call, zgrad, "float64")
            assert op.name in BEYOND_PYTORCH, call
            if any(y.requires_grad for y in ours):
                assert gradcheck(function, variables, fast_mode=True), call
        else:
            for pair in zip(ours, theirs, strict=True):
                assert_same(*pair, context=call)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_promotion():
    def outcome(fw, a, b, shape):
        other = fw.zeros(shape, dtype=getattr(fw, b)) if isinstance(b, str) else b
        found = attempt(fw.result_type, fw.zeros(2, dtype=getattr(fw, a)), other)
        return "refused" if isinstance(found, Exception) else name_of(found)

    for case in itertools.product(NAMES, [*NAMES, True, 1, 0.5, 1j], [(2,), ()]):
        assert outcome(zgrad, *case) == outcome(torch, *case), case


@pytest.mark.filterwarnings("ignore:.*discards the imaginary part")
def test_casts():
    data = np.random.default_rng(0).uniform(0, 100, (2, 50)).T @ [1, 1j]
    for a, b in [*itertools.product(NEW, NAMES), *itertools.product(NAMES, NEW)]:
        results = (fw.tensor(data).to(getattr(fw, a)).to(getattr(fw, b)) for fw in (zgrad, torch))
        assert_same(*results, 0, (a, b))


def test_bit_casts():
    data = np.random.default_rng(0).integers(0, 64, (2, 32), np.uint8)
    for a, b in itertools.product(NAMES[1:], repeat=2):
        casts = (fw.tensor(data).view(getattr(fw, a)).view(getattr(fw, b)) for fw in (zgrad, torch))
        assert_same(*casts, 0, (a, b))


@pytest.mark.parametrize("dtype", NEW)
def test_dlpack_shares_memory_both_ways(dtype):
    for source, receiver in [(zgrad, torch), (torch, zgrad)]:
        original = source.zeros(2, dtype=getattr(source, dtype))
        receiver.from_dlpack(original)[1] = 1
        assert original.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", NEW[:4])
def test_safetensors_files_pass_both_ways(dtype):
    data = [1 + 2j, 3] if dtype == "complex64" else [1, 60000]
    ours, theirs = (fw.tensor(data, dtype=getattr(fw, dtype)) for fw in (zgrad, torch))
    zgrad.save({"x": ours}, file := io.BytesIO())
    assert_same(ours, safetensors.torch.load(file.getvalue())["x"], 0)
    assert_same(zgrad.load(io.BytesIO(safetensors.torch.save({"x": theirs})))["x"], theirs, 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda fw: fw.tensor([1 + 2j, 3.5 - 100j, 0]),
        lambda fw: fw.tensor([[1 + 2j], [30 - 1j]], dtype=fw.complex128, requires_grad=True),
        lambda fw: fw.tensor([1e-6 + 2j, math.nan, complex(1, math.inf)]),
        lambda fw: fw.zeros(0, dtype=fw.complex64),
        lambda fw: fw.tensor([2**63 + 5], dtype=fw.uint64),
        lambda fw: fw.eye(2).to_sparse().requires_grad_(),
        lambda fw: fw.ones(2, 2, dtype=fw.int8).to_sparse(1),
        lambda fw: fw.zeros(2, 3).to_sparse(),
        lambda fw: fw.nn.Embedding(3, 2, 0, 1.0, sparse=True),
    ],
)
def test_printing(make):
    assert repr(make(zgrad)).replace("zgrad", "torch") == repr(make(torch))


def written_through_parts(fw, z, x):
    y = z * 2
    old = y.imag
    y.real[1:].mul_(x[1:])
    y.imag = y.imag + x
    fw.view_as_real(y)[0, 1].add_(x[2])
    return y, old


def written_as_complex(fw, z, x):
    pairs = fw.stack([x, x * x], -1)
    fw.view_as_complex(pairs)[:2].mul_(z[1:])
    return (pairs,)


def hooked(fw, z, x):
    y = z * x
    y.register_hook(lambda grad: grad * (1 + 2j))
    return (y.exp(),)


def custom(fw, z, x):
    class Square(fw.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return grad * 2 * ctx.saved_tensors[0].conj()

    return (Square.apply(z * x),)


def at_zero(fw, z, x):
    z = z - z.detach() * fw.tensor([1, 0, 0])
    return z.abs(), z.angle(), z.sgn(), z**2, z.norm()


def with_numbers(fw, z, x):
    return x * 2j, 1j - z, z**-2, z**0.5, 2j**x, z.add(x, alpha=1j), z.clone().div_(1 + 1j)


@pytest.mark.parametrize(
    "function", [written_through_parts, written_as_complex, hooked, custom, at_zero, with_numbers]
)
def test_gradients_follow_the_same_convention(function):
    def outcome(fw):
        data = np.array([1 + 2j, -0.5j, 3 - 1j]), np.array([0.5, -2, 1.5])
        variables = [fw.tensor(x, requires_grad=True) for x in data]
        return results_and_gradients(fw, lambda *xs: function(fw, *xs), variables)

    for pair in zip(outcome(zgrad), outcome(torch), strict=True):
        assert_same(*pair)
