"""Every op, compiled: on other values than it was recorded with, it must give eager's results.

This is what finds an op that reads or copies values behind the recorder's back.
"""

from types import SimpleNamespace

import pytest

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad.compiler.nesting import flattened
from zgrad.testing.op_checks import OPS, prepared


def tensors_of(variables, arguments):
    flattened(arguments(*variables), found := [])
    return [item for item in found if zgrad.is_tensor(item)]


@pytest.mark.filterwarnings("ignore:compile. run runs eagerly")
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.path)
def test_a_replay_follows_new_values(op):
    for number, call in enumerate([*op.samples, *op.random_samples]):
        first, second = (call.bind(zgrad, "float32", number % 2 == 1, seed) for seed in (0, 1))
        bound = SimpleNamespace(bind=lambda *_, first=first: first)
        function, variables = prepared(op, bound, zgrad, "float32")

        def run(function=function, variables=variables):
            return results_and_gradients(zgrad, function, variables)

        compiled = zgrad.compile(run)
        compiled()
        for old, new in zip(tensors_of(*first), tensors_of(*second), strict=True):
            old.detach().copy_(new.detach())
        outcomes = []
        for way in (compiled, run):
            zgrad.manual_seed(0)
            outcomes.append(way())
        for pair in zip(*outcomes, strict=True):
            assert_close(*pair, 1e-5, call)


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: zgrad.randint_like(x, 1000),
        lambda x: zgrad.normal(1.0, 2.0, x.shape),
        lambda x: x.clone().random_(1000),
        lambda x: x.clone().bernoulli_(0.5),
        lambda x: x.clone().geometric_(0.1),
        lambda x: x.clone().exponential_(),
        lambda x: x.clone().log_normal_(),
        lambda x: x.clone().cauchy_(),
    ],
)
def test_a_sampler_is_replayed_with_new_numbers(draw):
    runs, x = [], zgrad.zeros(64)

    def step(x):
        runs.append(None)
        return x + draw(x)

    outcomes = []
    for way in (step, zgrad.compile(step)):
        runs.clear()
        zgrad.manual_seed(0)
        outcomes.append([way(x).tolist() for _ in range(4)])
    assert outcomes[0] == outcomes[1]
    assert len(runs) < 4
