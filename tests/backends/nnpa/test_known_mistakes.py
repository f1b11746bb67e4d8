"""Mistakes that other users of libzdnn have made. Three more are tested elsewhere: the ztensor's
size and an output's reuse in test_simulator.py, and the range warning in test_offload.py."""

import math
import re

import numpy as np
import pytest

import zgrad
from helpers import assert_close
from zgrad import nn
from zgrad.backends import nnpa
from zgrad.backends.nnpa import abi, functions, modes
from zgrad.backends.nnpa.builder import Plan
from zgrad.backends.nnpa.problems import BadStatus
from zgrad.nn import functional as F

pytestmark = pytest.mark.always

# Some of IBM's exports.
IN_EVERY_VERSION = """init refresh_nnpa_query_result is_nnpa_installed get_library_version
    get_max_runnable_version get_nnpa_max_dim_idx_size get_nnpa_max_tensor_size
    get_library_version_str is_version_runnable get_status_message is_nnpa_function_installed
    is_nnpa_parmblk_fmt_installed generate_transformed_desc init_ztensor getsize_ztensor
    reset_ztensor transform_ztensor transform_origtensor add sub mul div min max log exp tanh
    sigmoid relu softmax matmul_op matmul_bcast_op batchnorm avgpool2d maxpool2d conv2d lstm gru"""
SINCE_1_1 = """get_max_for_dim sqrt gelu invsqrt leaky_relu softmax_mask matmul_transpose_op
    transform_ztensor_with_saturation norm quantized_matmul_op"""


def stepped(optimizer):
    def change(weight):
        weight.grad = zgrad.ones_like(weight)
        optimizer([weight], lr=1, weight_decay=0).step()

    return change


@pytest.mark.parametrize(
    "zero_it",
    [
        stepped(zgrad.optim.AdamW),
        stepped(zgrad.optim.SGD),
        nn.init.zeros_,
        lambda weight: weight.data.sub_(1),
        lambda weight: weight.data[0].zero_(),
        lambda weight: setattr(weight, "data", zgrad.zeros(1, 2)),
        lambda weight: weight.detach().numpy().fill(0),
        lambda weight: zgrad.from_dlpack(weight.detach()).zero_(),
    ],
)
def test_a_changed_weight_is_never_stale(mode, zero_it):
    weight, x = nn.Parameter(zgrad.ones(1, 2)), zgrad.ones(1, 2)
    with nnpa.offload(mode) as counts:
        assert F.linear(x, weight).item() == 2
        zero_it(weight)
        assert F.linear(x, weight).item() == pytest.approx(0, abs=1e-6)
    assert counts.ops == 2


def test_host_memory_that_numpy_can_write_is_converted_every_time(mode):
    borrowed, own = np.ones(2, np.float32), zgrad.ones(2)
    lent = own.numpy()[:]
    for array, tensor in [(borrowed, zgrad.from_numpy(borrowed)), (lent, own)]:
        with nnpa.offload(mode):
            tensor.relu()
            array += 1
            assert tensor.relu().tolist() == [2, 2]
    del array, lent
    with nnpa.offload(mode) as counts:
        own.relu(), own.relu()
    assert counts.uploads == 1


def test_the_binding_invents_no_function():
    declared = set(re.findall(r"zdnn_(\w+)\(", abi.DECLARATIONS))
    assert {function.symbol.removeprefix("zdnn_") for function in abi.FUNCTIONS.values()} < declared
    assert declared <= {*IN_EVERY_VERSION.split(), *SINCE_1_1.split()}


@pytest.mark.parametrize(
    ("library", "generation", "is_full"),
    [("1.0", 16, False), ("1.1", 16, False), ("1.0", 17, False), ("1.1", 17, True)],
)
def test_generations_are_told_apart_and_z16_is_never_lost(install, library, generation, is_full):
    install(library, generation)
    found = nnpa.describe("require")
    assert found["generation"] == f"z{generation}"
    newer = {"matmul_transposed", "matmul_shared_left", "gelu_tanh", "leaky_relu", "sqrt", "rsqrt"}
    newer |= {"distance", "matmul_int8"}
    assert set(abi.FUNCTIONS) - set(found["functions"]) == (set() if is_full else newer)

    def products():
        return [F.gelu(F.linear(x, w), approximate="tanh"), w @ x.mT, x @ w.t()[None]]

    x, w = zgrad.randn(2, 3, 4), zgrad.randn(5, 4)
    with nnpa.offload("require", "all") as counts:
        results = products()
    assert counts.ops == 4
    for pair in zip(results, products(), strict=True):
        assert_close(*pair, 0.02)


def test_half_precision_casts_do_not_pass_through_the_device(mode):
    values = [-math.inf, 1 + 2**-10]
    with nnpa.offload(mode):
        assert zgrad.tensor(values).half().float().tolist() == values


def test_a_49152_word_layer_is_tiled_on_z16_and_whole_on_z17(mode):
    x, w = zgrad.randn(1, 2), zgrad.randn(49152, 2)
    with nnpa.offload(mode), zgrad.profile() as profile:
        logits = F.linear(x, w, w[:, 0])
        chances = logits.log_softmax(-1)
    backends = {row.op: row.backend for row in profile.rows}
    assert backends["linear"] == "nnpa"
    assert backends["log_softmax"] == {"sim-z16": "simd", "sim-z17": "nnpa"}[mode]
    assert np.abs(chances.numpy() - F.linear(x, w, w[:, 0]).log_softmax(-1).numpy()).max() < 0.05


def test_a_softmax_with_more_rows_than_the_limit_is_tiled():
    x = zgrad.randn(2, 16400, 2)
    with nnpa.offload("sim-z16") as counts:
        y = x.softmax(-1)
    assert counts.ops == 1
    assert (y - x.softmax(-1)).abs().max() < 0.005


@pytest.mark.parametrize("hidden", [-math.inf, zgrad.finfo().min, -1e10])
def test_masks_behave_as_they_do_on_the_cpu(mode, hidden):
    def attend():
        return (scores @ scores + zgrad.tensor([[0, hidden], [hidden, hidden]])).softmax(-1)

    scores = zgrad.tensor([[1.0, 0.5], [0.25, 2.0]])
    with nnpa.offload(mode), pytest.warns(nnpa.RangeWarning):
        actual = attend()
    assert_close(actual, attend(), 0)


def test_a_reshaped_resident_result_never_shows_its_padding(mode):
    x = zgrad.rand(6, 10)
    with nnpa.offload(mode) as counts:
        y = x.relu()
        results = [y.view(shape).exp().view(6, 10) for shape in [(10, 6), (60,), (2, 3, 10)]]
    assert counts.reruns == 0
    for result in results:
        assert_close(result, x.exp(), 0.004)


def test_shapes_are_checked_before_the_library_sees_them():
    plan = Plan(modes.device_for("sim-z17"))

    def ones(*shape):
        return plan.temporary(shape)

    for misuse in [
        lambda: functions.binary("add", ones(1, 2, 3), ones(1, 3, 2)),
        lambda: functions.matmul(ones(1, 2, 3), ones(1, 2, 3), None, (False, False)),
        lambda: functions.matmul(ones(2, 2, 2), ones(3, 2, 2), None, (False, False)),
        lambda: functions.matmul(ones(1, 2, 2), ones(1, 2, 2), ones(1, 1, 3), (False, False)),
        lambda: ones(40000, 1, 1),
    ]:
        with pytest.raises(BadStatus, match="shape"):
            misuse()


def before_1_0(install):
    controls = install("1.0", 16)
    controls.zdnn_sim_set_library_version(0x000400)
    return controls.path


@pytest.mark.parametrize(
    ("library", "missing"),
    [
        (lambda install, folder: install("1.1", 15).path, "no NNPA facility"),
        (
            lambda install, folder: install("1.0", 16, limits=(0, 0)).path,
            "limits that no tensor fits",
        ),
        (lambda install, folder: str(folder / "absent.so"), r"cannot be loaded .*absent\.so"),
        (lambda install, folder: before_1_0(install), r"is libzdnn 0\.4\.0, but zgrad needs 1\.0"),
        (lambda install, folder: "libm.so.6", "not IBM's libzdnn"),
    ],
    ids=[
        "hidden by the hypervisor",
        "broken package",
        "not installed",
        "too old",
        "another library",
    ],
)
def test_neither_a_loadable_library_nor_a_z16_proves_an_nnpa(
    install, monkeypatch, tmp_path, library, missing
):
    monkeypatch.setattr(modes, "_library_path", library(install, tmp_path))
    with nnpa.offload("auto", "all") as counts:
        assert (zgrad.full((2,), 0.1) * 1).tolist() == zgrad.full((2,), 0.1).tolist()
    assert counts.ops == 0
    assert re.search(missing, nnpa.describe("auto")["reason"])
    with pytest.raises(RuntimeError, match=missing), nnpa.offload("require"):
        pass


def test_a_library_that_miscomputes_is_caught_by_ops_test(install, command):
    controls = install("1.0", 16)
    nnpa.describe("auto")  # loading it makes calls too
    controls.zdnn_sim_fail_after(1, 0x00040001)
    assert "0x00040001" in command("ops test --backend nnpa --op relu --samples 9", status=1).out
