"""Averaged weights, their schedule and their batch norms, beside PyTorch's."""

import numpy as np
import pytest
import torch

import zgrad
from helpers import values

AVERAGES = {
    "equal": lambda _: {},
    "equal, by tensor": lambda utils: {"avg_fn": utils.get_swa_avg_fn()},
    "moving": lambda utils: {"multi_avg_fn": utils.get_ema_multi_avg_fn(0.7)},
    "moving, by tensor": lambda utils: {"avg_fn": utils.get_ema_avg_fn(0.7)},
    "own": lambda _: {"avg_fn": lambda old, new, count: (old * count + 2 * new) / (count + 2)},
}


@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("kind", AVERAGES)
def test_averaged_model(kind, use_buffers):
    def run(framework):
        nn, utils, random = framework.nn, framework.optim.swa_utils, np.random.default_rng(0)
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).double()
        averaged = utils.AveragedModel(model, use_buffers=use_buffers, **AVERAGES[kind](utils))
        batches = [(framework.tensor(random.normal(size=(5, 3))), None) for _ in range(4)]
        for x, _ in batches:
            for parameter in model.parameters():
                parameter.detach().copy_(framework.tensor(random.normal(size=parameter.shape)))
            model(x)
            averaged.update_parameters(model)
        found = {name: values(x).copy() for name, x in averaged.state_dict().items()}
        utils.update_bn(batches, averaged.eval())
        assert (averaged.training, averaged.module[1].momentum) == (False, 0.1)
        return found | {"output": values(averaged(batches[0][0]))}

    ours, theirs = run(zgrad), run(torch)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("strategy", ["cos", "linear"])
@pytest.mark.parametrize("epochs", [0, 1, 5])
def test_rates(strategy, epochs):
    def run(framework):
        groups = [{"params": [framework.ones(1)], "lr": lr} for lr in (0.1, 0.001)]
        optimizer, rates = framework.optim.SGD(groups), []
        schedule = framework.optim.swa_utils.SWALR(optimizer, [0.02, 0.05], epochs, strategy)
        for _ in range(8):
            rates.append(schedule.get_last_lr())
            optimizer.step()
            schedule.step()
        return rates

    np.testing.assert_allclose(run(zgrad), run(torch), rtol=1e-12)
