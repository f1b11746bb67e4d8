import ctypes
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import zgrad
from zgrad.backends.nnpa.library import simulator_path
from zgrad.backends.recording import only_once

FOX = "the quick brown fox jumps over the lazy dog\n"
TINY = "--layers 1 --width 32 --heads 2 --max-length 16 --batch-size 8"

emulated = None  # the ISA under test, when running under qemu
simulators = [ctypes.CDLL(simulator_path(generation)) for generation in ("z16", "z17")]


def fatal_calls():
    return sum(simulator.zdnn_sim_fatal_calls() for simulator in simulators)


def metrics(folder, *keys):
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [{key: row[key] for key in keys or row if key in row} for row in rows]


def leaf(values, dtype=None):
    return zgrad.tensor(values, dtype=dtype or zgrad.float32, requires_grad=True)


def values(tensor):
    """A tensor of zgrad's or PyTorch's as a float64 or complex128 array."""
    dtype = np.complex128 if tensor.is_complex() else np.float64
    return np.array(tensor.detach().to_dense().clone().tolist(), dtype).reshape(tuple(tensor.shape))


def assert_close(actual, expected, tolerance=1e-5, context=""):
    actual, expected = (
        values(x) if hasattr(x, "detach") else np.array(x) for x in (actual, expected)
    )
    assert actual.shape == expected.shape, context
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=str(context))


def _cotangent(framework, random, y):
    draw = random.standard_normal(tuple(y.shape))
    if y.is_complex():
        draw = np.array(draw + 1j * random.standard_normal(tuple(y.shape)))
    return framework.from_numpy(draw).to(y.dtype)


def results_and_gradients(framework, function, variables):
    """An op's results, then its gradients for fixed random cotangents."""
    results = function(*variables)
    outputs = [y for y in results if y.requires_grad]
    if not outputs:
        return list(results)
    with only_once():  # a compiled caller takes them for constants
        cotangents = list(map(partial(_cotangent, framework, np.random.default_rng(1)), outputs))
    grads = framework.autograd.grad(outputs, variables, cotangents, materialize_grads=True)
    return [*results, *grads]


def run_python(*args, cwd=None, **environment):
    if emulated:
        pytest.skip("an emulated process cannot start another")
    return subprocess.run(
        [sys.executable, *map(str, args)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **environment},
        timeout=300,
        check=False,
    )
