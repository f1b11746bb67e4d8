"""`autograd.functional` beside PyTorch's."""

import numpy as np
import pytest
import torch

import zgrad
from helpers import assert_close

# A function, its inputs' shapes and its outputs'. A list stands for a tuple of tensors.
SCALAR = {
    "one input": (lambda x: (x.sin() * x.sum()).sum(), (2, 3), ()),
    "two inputs": (lambda x, y: (x @ y).tanh().square().sum(), [(2, 3), (3,)], ()),
    "a tuple of one": (lambda x: x.exp().sum().view(1, 1), [(2,)], (1, 1)),
    "0-d": (lambda x: x**3, (), ()),
    "linear": (lambda x: x.sum() * 2, (3,), ()),
    "an unused input": (lambda x, y: x.exp().sum(), [(2,), (3,)], ()),
    "constant": (lambda x: x.detach().sum(), (2,), ()),
}
GENERAL = {
    **SCALAR,
    "a matrix": (lambda x: x.softmax(-1).t(), (2, 3), (3, 2)),
    "two outputs": (lambda x, y: (x * y.sum(), y.exp() * x[0]), [(2,), (3,)], [(2,), (3,)]),
    "separate": (lambda x, y: (x.exp(), y.exp()), [(2,), (3,)], [(2,), (3,)]),
    "a constant output": (lambda x: (x.exp(), x.detach()), (2,), [(2,), (2,)]),
}
CASES = [(op, name) for op in ("jacobian", "vjp", "jvp") for name in GENERAL]
CASES += [(op, name) for op in ("hessian", "vhp", "hvp") for name in SCALAR]


def tensors(fw, shapes, seed):
    if isinstance(shapes, list):
        return tuple(tensors(fw, shape, seed + i) for i, shape in enumerate(shapes))
    return fw.tensor(np.random.default_rng(seed).standard_normal(shapes), requires_grad=True)


def flat(nested):
    return [x for item in nested for x in flat(item)] if isinstance(nested, tuple) else [nested]


def assert_same(ours, theirs):
    assert isinstance(ours, tuple) == isinstance(theirs, tuple)
    if isinstance(ours, tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert_close(ours, theirs, 1e-10)


def call(fw, op, name, **options):
    function, inputs, outputs = GENERAL[name]
    arguments = (tensors(fw, inputs, 0),)
    if op.endswith("p"):
        arguments += (tensors(fw, outputs if op == "vjp" else inputs, 5),)
    return getattr(fw.autograd.functional, op)(function, *arguments, **options), flat(arguments)


@pytest.mark.parametrize(("op", "name"), CASES)
def test_values_and_nesting(op, name):
    with zgrad.no_grad():
        ours, arguments = call(zgrad, op, name)
    assert_same(ours, call(torch, op, name)[0])
    assert not any(x.requires_grad for x in flat(ours))
    assert all(x.grad is None for x in arguments)


@pytest.mark.parametrize(("op", "name"), CASES)
def test_results_can_be_differentiated(op, name):
    def gradients(fw):
        results, arguments = call(fw, op, name, create_graph=True)
        total = sum(x.sin().sum() for x in (*flat(results), arguments[0]))
        return fw.autograd.grad(total, arguments, materialize_grads=True)

    assert_same(gradients(zgrad), gradients(torch))


@pytest.mark.parametrize(("op", "name"), CASES)
def test_strict_refuses_the_same_functions(op, name):
    try:
        theirs = call(torch, op, name, strict=True)[0]
    except RuntimeError:
        with pytest.raises(RuntimeError, match=f"^{op}: .*strict"):
            call(zgrad, op, name, strict=True)
    else:
        assert_same(call(zgrad, op, name, strict=True)[0], theirs)
