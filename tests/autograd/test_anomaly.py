import pytest

import zgrad
from helpers import leaf
from zgrad import nn
from zgrad.core.anomaly import detect_anomaly, set_detect_anomaly


def failure(loss):
    with pytest.raises(RuntimeError) as error:
        loss.backward()
    return str(error.value)


class Root(nn.Module):
    def forward(self, x):
        return x.sqrt()


def test_a_nan_gradient_names_its_forward_line():
    with detect_anomaly():
        hidden = nn.Sequential(Root())(leaf([0.0, 1.0]))
        message = failure((hidden * 0).sum())
    assert message.startswith("sqrt: Function 'SqrtBackward' returned nan values")
    assert message.endswith("in forward\n    return x.sqrt()")
    assert __file__ in message


def test_a_nan_is_traced_to_where_it_first_appeared():
    with detect_anomaly():
        logs = leaf([-1.0]).log()
        shifted = logs + 1
        message = failure((shifted**2).sum())
    assert message.startswith("pow: ")
    assert "first seen in the result of log" in message
    assert message.endswith("logs = leaf([-1.0]).log()")


def test_a_second_derivative_names_the_forward_line_too():
    with detect_anomaly():
        x = leaf([0.0])
        y = x**1.5
        (slope,) = zgrad.autograd.grad(y, x, create_graph=True)
        assert failure(slope * 0).endswith("y = x**1.5")


def test_other_errors_name_the_line_even_without_the_nan_check():
    with detect_anomaly(check_nan=False):
        (leaf([0.0]).sqrt() * 0).backward()
        grown = leaf([1.0]).exp()
        message = failure(grown.add_(1))
    assert "modified by an inplace operation" in message
    assert message.endswith("grown = leaf([1.0]).exp()")


def test_when_off_nothing_is_noted_or_checked():
    x = leaf([0.0])
    loss = x.sqrt() * 0
    loss.backward(retain_graph=True)
    assert x.grad.isnan().all()
    with detect_anomaly():
        assert "run the forward pass under detect_anomaly()" in failure(loss)


def test_the_mode_is_restored():
    with set_detect_anomaly(True):
        with set_detect_anomaly(False):
            assert not zgrad.is_anomaly_enabled()
        assert zgrad.is_anomaly_enabled()
    assert not zgrad.is_anomaly_enabled()
    assert detect_anomaly()(zgrad.is_anomaly_enabled)()
