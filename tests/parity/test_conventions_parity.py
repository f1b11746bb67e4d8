"""Conventions that PyTorch's programs rely on: older options, overrides and printing."""

import numpy as np
import pytest
import torch

import zgrad
from helpers import values

VALUES = np.random.default_rng(0).normal(size=(4, 3))


def both(scenario):
    return [scenario(library) for library in (zgrad, torch)]


@pytest.mark.filterwarnings("ignore:size_average")
@pytest.mark.parametrize(
    "loss",
    [
        lambda nn, x, y: nn.functional.nll_loss(x, y, size_average=False),
        lambda nn, x, y: nn.functional.cross_entropy(x, y, reduce=False),
        lambda nn, x, y: nn.functional.cross_entropy(x, y, None, None, 1, None, "sum", 0.1),
        lambda nn, x, y: nn.functional.mse_loss(x, -x, False),
        lambda nn, x, y: nn.functional.kl_div(x, x.exp() / 2, size_average=False, reduce=True),
        lambda nn, x, y: nn.L1Loss(size_average=False)(x, -x),
        lambda nn, x, y: nn.SmoothL1Loss(True, False, "sum", 2.0)(x, -x),
        lambda nn, x, y: nn.CrossEntropyLoss(None, False, 2)(x, y),
        lambda nn, x, y: nn.BCEWithLogitsLoss(size_average=True, reduction="sum")(x, x.sigmoid()),
    ],
)
def test_size_average_and_reduce(loss):
    ours, theirs = both(lambda t: loss(t.nn, t.tensor(VALUES), t.tensor([0, 1, 2, 1])).numpy())
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs)


def test_a_reduction_in_the_place_of_size_average_is_refused():
    with pytest.raises(TypeError, match="by name"):
        zgrad.nn.MSELoss("sum")


def test_a_module_can_save_and_load_in_its_own_way():
    def scenario(t):
        class Counter(t.nn.Module):
            def __init__(self, count):
                super().__init__()
                self.count, self.total = count, t.nn.Buffer(t.full((2,), count))
                self.scratch = t.nn.Buffer(t.ones(1), persistent=False)

            def get_extra_state(self):
                return {"count": self.count}

            def set_extra_state(self, state):
                self.count = state["count"]

            def _save_to_state_dict(self, state, prefix, keep_vars):
                super()._save_to_state_dict(state, prefix, keep_vars)
                state[prefix + "half"] = state.pop(prefix + "total") / 2

            def _load_from_state_dict(self, state, prefix, *rest):
                state[prefix + "total"] = state.pop(prefix + "half") * 2
                super()._load_from_state_dict(state, prefix, *rest)
                self.largest = self.total.max().item()

        state, model = t.nn.Sequential(Counter(6.0)).state_dict(), t.nn.Sequential(Counter(0.0))
        keys = model.load_state_dict(state)
        buffers = [name for name, _ in model.named_buffers()]
        return list(state), tuple(keys), model[0].count, model[0].largest, buffers

    ours, theirs = both(scenario)
    assert ours == theirs


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
def test_a_parametrization_trains_alike(name):
    ours, theirs = both(
        lambda t: getattr(t.nn.utils.parametrizations, name)(t.nn.ConvTranspose1d(4, 5, 2).double())
    )
    state = {key: x.numpy().copy() for key, x in theirs.state_dict().items()}
    ours.load_state_dict({key: zgrad.tensor(x) for key, x in state.items()})
    for t, layer in (zgrad, ours), (torch, theirs):
        optimizer = t.optim.SGD(layer.parameters(), 0.05)
        for _ in range(3):
            layer(t.tensor(VALUES)).square().mean().backward()
            optimizer.step()
    for key, expected in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key].numpy(), expected.numpy(), atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"precision": 2}, {"sci_mode": True}, {"threshold": 4, "edgeitems": 1}, {"profile": "short"}],
)
def test_print_options(options):
    def printed(t):
        t.set_printoptions(**options)
        try:
            return repr(t.tensor(VALUES).float()).split()
        finally:
            t.set_printoptions(profile="default")

    ours, theirs = both(printed)
    assert ours == theirs


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Softmin"])
@pytest.mark.parametrize("ndim", range(6))
def test_the_dim_that_a_softmax_guesses(name, ndim):
    x = np.random.default_rng(0).normal(size=(3, 2, 4, 2, 3)[:ndim])

    def run(framework):
        with pytest.warns(UserWarning, match="dim"):
            return values(getattr(framework.nn, name)()(framework.tensor(x)))

    np.testing.assert_allclose(run(zgrad), run(torch), rtol=1e-12)


def test_a_module_that_is_set_by_its_path():
    def run(framework):
        nn = framework.nn
        model = nn.Sequential(nn.ReLU(), nn.Sequential(nn.Tanh(), nn.ReLU()))
        model.set_submodule("1.0", nn.Sigmoid())
        model.set_submodule("last", nn.Tanh())
        with pytest.raises(AttributeError):
            model.set_submodule("5.0", nn.Tanh())
        return [(name, type(x).__name__) for name, x in model.named_modules()]

    assert run(zgrad) == run(torch)


def test_a_choice_of_attention_kernel_keeps_the_result():
    x = np.random.default_rng(0).normal(size=(1, 2, 5, 4))

    def run(framework):
        attention = framework.nn.attention
        with attention.sdpa_kernel([attention.SDPBackend.MATH]):
            q = framework.tensor(x)
            return values(framework.nn.functional.scaled_dot_product_attention(q, q, q))

    np.testing.assert_allclose(run(zgrad), run(torch), rtol=1e-12)
