"""Lazy modules and parametrizations. parity/ compares the lazy convolutions with PyTorch's."""

import copy

import pytest

import zgrad
from helpers import assert_close
from zgrad import nn
from zgrad.nn.utils import parametrize


def lazy_model():
    return nn.Sequential(
        nn.LazyConv1d(4, 3, groups=2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(2)
    )


def test_an_optimizer_from_before_the_first_call_trains_a_lazy_module():
    model, x = lazy_model(), zgrad.randn(5, 6, 7)
    optimizer = zgrad.optim.SGD(model.parameters(), 0.01)
    (loss := model(x).square().mean()).backward()
    optimizer.step()
    assert model(x).square().mean() < loss
    assert type(model[3]) is nn.Linear
    assert (model[0].in_channels, model[3].weight.shape) == (6, (2, 20))


def test_a_lazy_module_takes_its_sizes_from_a_state_dict():
    first, second, x = lazy_model(), lazy_model(), zgrad.randn(5, 6, 7)
    expected = first(x)
    second.load_state_dict(first.state_dict())
    assert_close(second(x), expected, 0)


def test_starting_values_that_would_be_lost_are_refused():
    with pytest.raises(RuntimeError, match="read-only"):
        nn.init.zeros_(nn.LazyLinear(3).weight)


class Doubled(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * 2

    def right_inverse(self, x):
        return x / 2


def test_a_parametrized_weight_is_trained_assigned_copied_and_removed():
    layer = nn.Linear(2, 1, bias=False)
    weight, start = layer.weight, layer.weight.detach().clone()
    parametrize.register_parametrization(layer, "weight", step := Doubled())
    assert list(layer.state_dict()) == ["parametrizations.weight.original"]
    assert_close(layer.weight, start, 0)
    layer(zgrad.ones(2)).backward()
    assert weight.grad.tolist() == [[2, 2]]
    layer.weight, step.calls = zgrad.tensor([[4.0, -6.0]]), 0
    with parametrize.cached():
        assert layer.weight is layer.weight
    assert (weight.tolist(), step.calls) == ([[2, -3]], 1)
    parametrize.register_parametrization(layer, "weight", nn.ReLU())
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight")
    assert type(layer) is nn.Linear
    assert layer.weight is weight
    assert layer.weight.tolist() == twin.weight.tolist() == [[4, 0]]


def test_a_parametrization_that_changes_the_shape_changes_nothing():
    layer = nn.Linear(2, 3)
    with pytest.raises(ValueError, match="would become"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]
