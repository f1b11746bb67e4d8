"""`autograd.functional`. parity/ compares it with PyTorch's."""

import pytest

import zgrad
from helpers import leaf
from zgrad.autograd import functional

X, V = zgrad.tensor([1.0, 2.0]), zgrad.tensor([1.0, 10.0])


def curve(x):
    return zgrad.stack([x[0] * x[1], x[1] ** 2])


def height(x):
    return x[0] ** 2 * x[1]


def test_derivatives_worked_by_hand():
    assert functional.jacobian(curve, X).tolist() == [[2, 1], [0, 4]]
    assert [x.tolist() for x in functional.vjp(curve, X, V)] == [[2, 4], [2, 41]]
    assert [x.tolist() for x in functional.jvp(curve, X, V)] == [[2, 4], [12, 40]]
    assert functional.hessian(height, X).tolist() == [[4, 2], [2, 0]]
    for product in (functional.hvp, functional.vhp):
        assert [x.tolist() for x in product(height, X, V)] == [2, [24, 2]]
    assert functional.jvp(zgrad.square, X[1])[1].item() == 4


def test_a_tensor_passed_twice_has_two_partial_derivatives():
    x = leaf(3.0)
    partials = functional.jacobian(lambda a, b: a * b * b, (x, x), create_graph=True)
    assert [partial.item() for partial in partials] == [9, 18]


def test_an_empty_jacobian():
    assert functional.jacobian(lambda x: x[:0], X).shape == (0, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: functional.vjp(curve, X), r"vjp: expected a v of shapes \[\[2\]\], got None"),
        (lambda: functional.jvp(curve, X, V[:1]), r"jvp: .* got \[\[1\]\]"),
        (lambda: functional.hessian(curve, X), r"hessian: .* one number, got float32 \[2\]"),
        (lambda: functional.jacobian(curve, [X]), "jacobian: the inputs must be .* got list"),
        (lambda: functional.jacobian(lambda x: 1.0, X), "jacobian: the function's result"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        call()
