"""Writing into a tensor's memory by `out=`, `resize_` and `as_strided`."""

import pickle

import pytest

import zgrad


def test_out_takes_the_result():
    x, out = zgrad.tensor([3.0, 1.0]), zgrad.zeros(2, 2)
    assert zgrad.multiply(x, 2, out=(row := out[1])) is row
    assert out.tolist() == [[0, 0], [6, 2]]
    pair = zgrad.empty(0), zgrad.empty(0, dtype=zgrad.int64)
    assert zgrad.sort(x, out=pair).indices is pair[1]
    assert [part.tolist() for part in pair] == [[1, 3], [1, 0]]
    assert zgrad.ones(2, out=pair[1]).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("x", "out", "message"),
    [
        (zgrad.ones(2, requires_grad=True), zgrad.zeros(2), "no gradients"),
        (zgrad.ones(2), zgrad.zeros(3), "cannot write"),
        (zgrad.ones(2), zgrad.zeros(2, dtype=zgrad.int64), "cannot write"),
    ],
)
def test_a_refused_out_is_left_as_it_was(x, out, message):
    with pytest.raises(RuntimeError, match=message):
        zgrad.exp(x, out=out)
    assert not out.any()


def test_a_function_that_takes_out_can_be_pickled():
    assert pickle.loads(pickle.dumps(zgrad.sum)) is zgrad.sum


def test_resizing_keeps_the_first_values():
    x = zgrad.arange(4)
    assert x.resize_(1, 3).tolist() == [[0, 1, 2]]
    assert x.resize_(2, 3).tolist() == [[0, 1, 2], [3, 0, 0]]


def test_a_write_through_as_strided_reaches_the_base_and_its_gradient():
    x = zgrad.ones(4, requires_grad=True)
    y = x.clone()
    y.as_strided((2,), (2,)).mul_(3)
    y.sum().backward()
    assert y.tolist() == x.grad.tolist() == [3, 1, 3, 1]
