import os
import subprocess
import sys

import numpy as np

import zgrad


def leaf(values, dtype=None):
    return zgrad.tensor(values, dtype=dtype or zgrad.float32, requires_grad=True)


def values(tensor):
    """A tensor of zgrad's or PyTorch's as a float64 array."""
    return np.array(tensor.detach().double().tolist()).reshape(tuple(tensor.shape))


def assert_close(actual, expected, tolerance=1e-5, context=""):
    actual, expected = (
        values(x) if hasattr(x, "detach") else np.array(x) for x in (actual, expected)
    )
    assert actual.shape == expected.shape, context
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=str(context))


def results_and_gradients(framework, function, variables):
    """An op's results, then its gradients for fixed random cotangents."""
    results = function(*variables)
    outputs = [y for y in results if y.requires_grad]
    if not outputs:
        return list(results)
    random = np.random.default_rng(1)
    cotangents = [
        framework.from_numpy(random.standard_normal(tuple(y.shape))).to(y.dtype) for y in outputs
    ]
    grads = framework.autograd.grad(outputs, variables, cotangents, materialize_grads=True)
    return [*results, *grads]


def run_python(*args, cwd=None, **environment):
    return subprocess.run(
        [sys.executable, *map(str, args)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **environment},
        timeout=300,
        check=False,
    )
