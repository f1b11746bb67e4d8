"""Ops and layers under autocast, beside PyTorch's."""

import warnings

import numpy as np
import pytest
import torch

import zgrad
from helpers import results_and_gradients, values
from zgrad import nn
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS

# PyTorch's results for these follow from how it happens to compose them. zgrad's are float32.
KEPT_WIDE = {
    *["cov", "corrcoef", "det", "pinv", "matrix_power", "matrix_exp", "max_pool3d"],
    *["mse_loss", "l1_loss", "multilabel_soft_margin_loss", "gaussian_nll_loss"],
    *["triplet_margin_with_distance_loss", "affine_grid"],
}
# In PyTorch these depend on the kernel that it picks for the arguments and the CPU.
UNSETTLED = {"lstm", "nn.LSTM", "inner", "sparse.mm"}
RECORDS = [op for op in OPS if not op.definition and op.path not in UNSETTLED]


def name_of(tensor):
    return str(tensor.dtype).partition(".")[2]


def assert_near(ours, theirs, tolerance, context):
    """Relative to the largest element, since the two round at different steps."""
    assert name_of(ours) == name_of(theirs), context
    actual, expected = values(ours), values(theirs)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, 0, tolerance * scale, err_msg=str(context))


def under_autocast(fw, function):
    return fw.autocast("cpu", dtype=fw.bfloat16)(function)


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.path)
def test_every_op_gives_pytorchs_dtypes(op):
    for call in op.samples:
        for dtype in ("float32", "bfloat16"):
            function, variables = prepared(op, call, torch, dtype)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    theirs = under_autocast(torch, function)(*variables)
            except RuntimeError:  # it has no bfloat16 kernel for this
                continue
            function, variables = prepared(op, call, zgrad, dtype)
            ours = results_and_gradients(zgrad, under_autocast(zgrad, function), variables)
            for result, expected in zip(ours, theirs, strict=False):
                if op.name in KEPT_WIDE and name_of(expected) == "bfloat16":
                    expected = expected.float()
                assert name_of(result) == name_of(expected), (call, dtype)
                if dtype == "float32" and op.name not in KEPT_WIDE:
                    assert_near(result, expected, 2e-2, call)


def mlp(nn):
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32), nn.Linear(32, 5))


def cnn(nn):
    layers = nn.Conv1d(4, 6, 3), nn.BatchNorm1d(6), nn.Tanh(), nn.AvgPool1d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(42, 5))


def transformer(nn):
    return nn.TransformerEncoderLayer(16, 2, 24, 0.0, "gelu", batch_first=True)


def recurrent(name):
    return lambda nn: getattr(nn, name)(16, 5, 2, batch_first=True)


def twins(build):
    ours, theirs = build(nn), build(torch.nn)
    theirs.load_state_dict({k: torch.tensor(x.tolist()) for k, x in ours.state_dict().items()})
    return ours, theirs


def step(fw, model, enabled=True):
    """The output, the loss and every gradient."""
    x = fw.tensor(np.random.default_rng(0).standard_normal((8, 4, 16)), dtype=fw.float32)
    with fw.autocast("cpu", dtype=fw.bfloat16, enabled=enabled):
        output = model(x)
        output = output[0] if isinstance(output, tuple) else output
        loss = fw.nn.functional.cross_entropy(output.flatten(1), fw.arange(8) % 5)
    loss.backward()
    return [output, loss, *(p.grad for p in model.parameters())]


@pytest.mark.parametrize("build", [mlp, cnn, transformer, recurrent("GRU"), recurrent("RNN")])
def test_a_training_step_gives_pytorchs_results(build):
    ours, theirs = twins(build)
    for pair in zip(step(zgrad, ours), step(torch, theirs), strict=True):
        assert_near(*pair, 2e-2, build)


def test_an_lstm_gives_bfloat16_near_pytorchs_float32():
    """PyTorch's own LSTM runs under autocast only on some CPUs."""
    ours, theirs = twins(recurrent("LSTM"))
    output, *rest = step(torch, theirs, enabled=False)
    for pair in zip(step(zgrad, ours), [output.bfloat16(), *rest], strict=True):
        assert_near(*pair, 1e-2, "LSTM")


def test_a_product_differs_from_pytorchs_by_at_most_its_last_rounding():
    arrays = [np.random.default_rng(n).standard_normal((n, 200), np.float32) for n in (30, 40)]
    ours, theirs = (
        values(under_autocast(fw, fw.nn.functional.linear)(*map(fw.tensor, arrays)))
        for fw in (zgrad, torch)
    )
    np.testing.assert_allclose(ours, theirs, 2.0**-7, 1e-5)
    assert (ours == theirs).mean() > 0.99


def test_the_switch_behaves_as_pytorchs():
    def states(fw):
        def state():
            dtype = str(fw.get_autocast_dtype("cpu")).partition(".")[2]
            return fw.is_autocast_enabled("cpu"), fw.is_autocast_enabled(), dtype

        seen = [state()]
        for outer in ({}, {"dtype": fw.float16}):
            with fw.amp.autocast("cpu", **outer):
                for device, enabled in (("cpu", True), ("cuda", False)):
                    with fw.autocast(device, enabled=enabled):
                        seen.append(state())
                with fw.autocast("cpu", enabled=False):
                    seen.append(state()[0])
        return [*seen, state()]

    assert states(zgrad) == states(torch)
