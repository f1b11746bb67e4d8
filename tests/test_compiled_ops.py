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
