"""Compiled steps reach the device without Python, and give what eager steps give."""

import copy
import math
import sys
from contextlib import contextmanager

import pytest

import zgrad
from zgrad import nn
from zgrad.backends import nnpa
from zgrad.nn import functional as F


@contextmanager
def python_calls():
    """The names of the Python functions that the block enters."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        yield names
    finally:
        sys.setprofile(None)


def network(depth):
    blocks = [(nn.Linear(24, 24), nn.SiLU(), nn.LayerNorm(24)) for _ in range(depth)]
    return nn.Sequential(*(layer for block in blocks for layer in block))


def stepper(model, dtype=None):
    optimizer = zgrad.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.01)

    def step(x):
        optimizer.zero_grad()
        with zgrad.autocast("cpu", dtype, enabled=dtype is not None):
            y = F.linear_activation(model(x), model[0].weight, activation="tanh")
        loss = (y.float() * x).sum()
        loss.backward()
        optimizer.step()
        return loss

    return step


@pytest.mark.always
@pytest.mark.parametrize("dtype", [None, zgrad.bfloat16], ids=str)
@pytest.mark.parametrize("backward", [False, True])
def test_replays_give_the_same_bits_and_counts(mode, backward, dtype):
    model, batches = network(2), [zgrad.randn(5, 24) for _ in range(5)]
    model[3].requires_grad_(False)

    def trained(wrap):
        own = copy.deepcopy(model)
        step, seen = wrap(stepper(own, dtype)), []
        for batch in batches:
            with nnpa.offload(mode, backward=backward) as counts:
                loss = step(batch.clone()).item()
            seen.append((loss, counts.ops, counts.uploads, counts.downloads))
        return seen, [p.tolist() for p in own.parameters()]

    assert trained(lambda step: zgrad.compile(step, fullgraph=True)) == trained(lambda step: step)


def test_a_replay_enters_python_for_no_device_call(mode):
    def entered(depth):
        model, x = network(depth), zgrad.randn(5, 24)

        @zgrad.compile(fullgraph=True)
        def gradient(x):
            y = model(x.requires_grad_(False))
            return zgrad.autograd.grad(y.square().sum(), model[0].weight)[0]

        with nnpa.offload(mode, backward=True) as counts:
            for _ in range(3):
                gradient(x)
            before = counts.ops
            with python_calls() as names:
                gradient(x)
        return counts.ops - before, len(names)

    (few, calls), (many, more_calls) = entered(1), entered(6)
    assert many >= few + 15
    assert more_calls == calls


@pytest.mark.always
def test_a_replay_falls_back_by_its_own_values(mode):
    def chain(x):
        y = (x.t() * 2).exp()
        return y / 2 + y

    usual, huge, tiny = (zgrad.full((2, 3), value) for value in (1.0, 20.0, -20.0))
    for first in (usual, huge):  # the recording may have seen either
        compiled = zgrad.compile(chain, fullgraph=True)
        with nnpa.offload(mode), pytest.warns(nnpa.RangeWarning):
            compiled(first), compiled(huge)
        with nnpa.offload(mode) as counts, pytest.warns(nnpa.RangeWarning):
            results = [compiled(x) for x in (usual, huge, tiny, usual)]
        assert counts.reruns == 3
        for result, power in zip(results, (2, 40, -40, 2), strict=True):
            assert result.flatten().tolist() == pytest.approx([1.5 * math.exp(power)] * 6, 0.005, 0)
        with nnpa.offload(mode), zgrad.profile() as profile:
            compiled(tiny)
        rows = {row.op: (row.backend, row.reason) for row in profile.rows}
        assert rows["mul"] == ("nnpa", "")
        assert rows["exp"] == ("simd", "nnpa: values are too small for DLFLOAT16")


def test_a_replay_sees_a_weight_that_changed_outside_it_or_in_it(mode):
    weight, x = zgrad.ones(2, 2), zgrad.ones(1, 2)

    @zgrad.compile(fullgraph=True)
    def twice(x):
        first = x @ weight
        weight.copy_(weight + 1)
        return first, x @ weight

    with nnpa.offload(mode):
        for value in range(1, 9, 2):
            assert [y.tolist() for y in twice(x)] == [[[2 * value] * 2], [[2 * value + 2] * 2]]
            weight.add_(1)


def test_a_recording_serves_only_the_settings_that_it_was_made_with():
    compiled, x = zgrad.compile(lambda x: x.sqrt()), zgrad.full((2,), 2.0)
    for _ in range(2):
        for mode, policy, ops in [
            ("sim-z17", "all", 1),
            ("sim-z17", "cost", 0),
            ("sim-z16", None, 0),
        ]:
            with nnpa.offload(mode, policy) as counts:
                compiled(x)
            assert counts.ops == ops


def test_an_op_that_stays_on_the_cpu_keeps_its_fast_path(mode):
    x = zgrad.ones(4, 4)
    with nnpa.offload(mode, "cost"):
        x.sin(), x + x
        with python_calls() as names:
            x.sin(), x + x
    with nnpa.offload(mode):
        resident = x.relu()
        with python_calls() as more:
            y = resident.sin()
    assert "_dispatch" not in names + more
    assert y.tolist() == x.sin().tolist()
