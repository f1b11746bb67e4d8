"""The ops' records, run on PyTorch too."""

import functools
import itertools
import math
import warnings

import numpy as np
import pytest
import torch

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS

every_op = pytest.mark.parametrize("op", OPS, ids=lambda op: op.path)
DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
SPECIAL = [0.0, 1.0, -1.0, 2.0, 0.5, math.inf, -math.inf, math.nan]


def in_torch(op):
    return op.definition and functools.partial(op.definition, torch)


def assert_same(ours, theirs, tolerance=1e-5, context=""):
    assert str(ours.dtype).removeprefix("zgrad") == str(theirs.dtype).removeprefix("torch"), context
    assert_close(ours, theirs, tolerance, context)


@every_op
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 2e-5)])
def test_values_dtypes_and_gradients(op, dtype, tolerance):
    for call in op.samples:
        ours = results_and_gradients(zgrad, *prepared(op, call, zgrad, dtype))
        theirs = results_and_gradients(
            torch, *prepared(op, call, torch, dtype, function=in_torch(op))
        )
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance, call)


@pytest.mark.parametrize("op", [op for op in OPS if not op.definition], ids=lambda op: op.path)
def test_pytorch_refuses_the_same_calls(op):
    errors = RuntimeError, IndexError, TypeError, ValueError
    for call in op.refused:
        variables, arguments = call.bind(torch, "float32")
        args, kwargs = arguments(*(x.detach() for x in variables))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with pytest.raises((*errors, AssertionError, AttributeError)):  # noqa: PT012
                op.function(torch)(*args, **kwargs)
                pytest.fail(f"PyTorch accepts {call}")


def on_both(function):
    return function(zgrad), function(torch)


@pytest.mark.parametrize("operator", ["add", "mul", "div", "lt", "maximum"])
def test_dtype_promotion(operator):
    for a, b, shape in itertools.product(DTYPES, DTYPES, [(2,), ()]):
        ours, theirs = (
            getattr(fw, operator)(
                fw.ones(2, dtype=getattr(fw, a)), fw.ones(shape, dtype=getattr(fw, b))
            )
            for fw in (zgrad, torch)
        )
        assert_same(ours, theirs, context=(a, b, shape))
    for a, number, shape in itertools.product(
        DTYPES, [True, 3, 300, 0.1, np.float32(2)], [(2,), ()]
    ):
        if operator != "maximum":
            ours, theirs = (
                getattr(fw, operator)(fw.ones(shape, dtype=getattr(fw, a)), number)
                for fw in (zgrad, torch)
            )
            assert_same(ours, theirs, context=(a, number, shape))


def test_casts():
    data = np.random.default_rng(0).uniform(0, 100, 500)
    for a, b in itertools.product(DTYPES, DTYPES):
        ours, theirs = (
            fw.tensor(data).to(getattr(fw, a)).to(getattr(fw, b)) for fw in (zgrad, torch)
        )
        assert_same(ours, theirs, 0, (a, b))


SPECIAL_CASES = {
    **{
        name: (lambda fw, x, y, name=name: getattr(fw, name)(x))
        for name in (
            "abs",
            "sign",
            "exp",
            "log",
            "log1p",
            "sqrt",
            "rsqrt",
            "reciprocal",
            "relu",
            "sigmoid",
            "tanh",
            "floor",
        )
    },
    **{
        name: (lambda fw, x, y, name=name: getattr(fw, name)(x, y))
        for name in (
            "add",
            "mul",
            "div",
            "maximum",
            "minimum",
            "eq",
            "le",
            "isclose",
        )
    },
    **{f"power {p}": (lambda fw, x, y, p=p: x**p) for p in (0, 1, 2, 1.5, 0.5)},
    "clamp": lambda fw, x, y: x.clamp(0, 1),
    "silu": lambda fw, x, y: fw.nn.functional.silu(x),
    "sum": lambda fw, x, y: fw.stack([x, y]).sum(0),
    "max": lambda fw, x, y: fw.stack([x, y]).max(0).values,
    "argmin": lambda fw, x, y: fw.stack([x, y]).argmin(0),
    "softmax": lambda fw, x, y: fw.stack([x, y], -1).softmax(-1),
    "log_softmax": lambda fw, x, y: fw.stack([x, y], -1).log_softmax(-1),
    "logsumexp": lambda fw, x, y: fw.stack([x, y]).logsumexp(0),
    "cross_entropy": lambda fw, x, y: fw.nn.functional.cross_entropy(
        fw.stack([x, y], -1), fw.zeros(len(x), dtype=fw.int64), reduction="none"
    ),
}


@pytest.mark.parametrize("name", SPECIAL_CASES)
def test_zeros_ties_infinity_and_nan(isa, name):
    def outcome(fw):
        grids = np.meshgrid(SPECIAL, SPECIAL)
        variables = [fw.tensor(grid.ravel().tolist(), requires_grad=True) for grid in grids]
        return results_and_gradients(fw, lambda *xs: [SPECIAL_CASES[name](fw, *xs)], variables)

    for pair in zip(*on_both(outcome), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(
    "make",
    [
        lambda fw: fw.tensor([1, 2.5]),
        lambda fw: fw.tensor([[True], [False]]),
        lambda fw: fw.tensor([]),
        lambda fw: fw.tensor(np.arange(3, dtype=np.int16)),
        lambda fw: fw.tensor([np.float64(1), 2]),
        lambda fw: fw.tensor([fw.tensor(1), fw.tensor(2)]),
        lambda fw: fw.tensor([1.9, -1.9], dtype=fw.int32),
        lambda fw: fw.Tensor([1, 2]),
        lambda fw: fw.as_tensor(np.ones(2), dtype=fw.float16),
        lambda fw: fw.arange(end=5).type(fw.int8).copy_(3),
        lambda fw: fw.arange(5),
        lambda fw: fw.arange(5).split(split_size=2)[1],
        lambda fw: fw.arange(5, 0, -2),
        lambda fw: fw.arange(0, 1, 0.3),
        lambda fw: fw.arange(3, dtype=fw.bfloat16),
        lambda fw: fw.linspace(-1, 1, 5),
        lambda fw: fw.eye(2, 3),
        lambda fw: fw.full((2,), 7),
        lambda fw: fw.full((), True),
        lambda fw: fw.full_like(fw.ones(2, dtype=fw.int8), 3.7),
        lambda fw: fw.zeros(size=(2, 0)),
        lambda fw: fw.ones_like(fw.arange(3)),
        lambda fw: fw.arange(3).new_ones(2),
        lambda fw: fw.ones(2).new_full((1,), 2),
        lambda fw: fw.ones(2, 3).sum(0, dtype=fw.int32),
        lambda fw: fw.arange(4).mean(dtype=fw.float64),
        lambda fw: fw.ones(0).mean(),
        lambda fw: fw.ones(0, 2).logsumexp(0),
        lambda fw: fw.arange(3).softmax(0, dtype=fw.float32),
        lambda fw: 7 // fw.tensor([2, -2]) + 7 % fw.tensor([2, -2]) + 2 ** fw.tensor([2, 3]),
        lambda fw: fw.nn.functional.rms_norm(fw.full((2,), 1e-3), (2,)),
    ],
)
def test_creation_and_keyword_dtypes(make):
    assert_same(*on_both(make))


@pytest.mark.parametrize(
    "make",
    [
        lambda fw: fw.tensor(2.5),
        lambda fw: fw.tensor([[1.0, -20.0], [0.0, 3.0]], requires_grad=True),
        lambda fw: fw.tensor([0.25, 1.0, math.nan, -math.inf]),
        lambda fw: fw.tensor([1e-6, 1.0]),
        lambda fw: fw.tensor([True, False]),
        lambda fw: fw.arange(12).view(2, 2, 3),
        lambda fw: fw.arange(30.0) / 7,
        lambda fw: fw.ones(2, dtype=fw.bfloat16),
        lambda fw: fw.ones(0, 3, dtype=fw.int64),
        lambda fw: fw.nn.Parameter(fw.ones(2)),
    ],
)
def test_printing(make):
    ours, theirs = map(repr, on_both(make))
    assert ours.replace("zgrad", "torch") == theirs


@pytest.mark.parametrize(
    "make",
    [
        lambda x: x.permute(2, 0, 1) + 1,
        lambda x: x[:, ::2].transpose(0, 2).clone(),
        lambda x: x[0].t() * x[0, 0].unsqueeze(1),
        lambda x: x.transpose(0, 1).double(),
        lambda x: x.transpose(0, 1).sum(2),
        lambda x: x[:, 1:].view(2, -1),
        lambda x: x[..., 1].expand(5, -1, -1),
        lambda x: x.transpose(0, 2).softmax(1),
    ],
)
def test_strides(make):
    ours, theirs = on_both(lambda fw: make(fw.ones(2, 3, 4)))
    assert (ours.stride(), ours.storage_offset()) == (theirs.stride(), theirs.storage_offset())


@pytest.mark.parametrize("name", ["contiguous_format", "channels_last", "preserve_format"])
def test_memory_formats(name):
    def strides(fw):
        x, form = fw.ones(2, 3, 4, 5).transpose(2, 3), getattr(fw, name)
        made = [f(x, memory_format=form) for f in (fw.clone, fw.zeros_like)]
        made.append(x.to(fw.float64, memory_format=form))
        if name != "preserve_format":
            made.append(x.contiguous(memory_format=form))
        return [(y.stride(), y.is_contiguous(memory_format=fw.channels_last)) for y in made]

    assert strides(zgrad) == strides(torch)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_shares_memory_both_ways(dtype):
    for source, receiver in [(zgrad, torch), (torch, zgrad)]:
        original = source.zeros(2, 3, dtype=getattr(source, dtype))
        shared = receiver.from_dlpack(original.t())
        shared[2, 1] = 1
        assert shared.dtype == getattr(receiver, dtype)
        assert original.tolist() == [[0, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize("dtype", DTYPES[6:])
def test_finfo(dtype):
    ours, theirs = on_both(lambda fw: fw.finfo(getattr(fw, dtype)))
    for name in ("bits", "eps", "max", "min", "tiny"):
        assert getattr(ours, name) == getattr(theirs, name)
