"""What runs on the NNPA, what stays there, and what comes back."""

import copy
import gc
import io
import math
import pickle
import threading
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import helpers
import zgrad
from helpers import assert_close, results_and_gradients
from zgrad import nn
from zgrad.backends import dispatch, nnpa, simd
from zgrad.backends.nnpa.problems import Declined
from zgrad.nn import functional as F
from zgrad.testing.checks import backends
from zgrad.testing.checks.calls import prepared
from zgrad.testing.checks.conformance import check_kernel
from zgrad.testing.kernels.draws import Draws
from zgrad.testing.kernels.samplers import SAMPLERS
from zgrad.testing.ops import OPS

KERNELS = [kernel.name for kernel in backends.targets_named("sim-z17")[0].kernels()]
Z17_ONLY = {"sqrt", "rsqrt", "leaky_relu", "layer_norm", "rms_norm"}
Z17_ONLY |= {"int8_linear", "add_int8_linear_"}


def placed(profile):
    return {row.op: row.backend for row in profile.rows}


def reasons(profile):
    return {row.op: row.reason for row in profile.rows}


@pytest.mark.parametrize("name", KERNELS)
@given(data=st.data())
def test_kernels_match_the_reference(name, data):
    (target,) = backends.targets_named(data.draw(st.sampled_from(["sim-z16", "sim-z17"])))
    kernel = dispatch.registry[name]
    args = SAMPLERS[name](Draws(lambda low, high: data.draw(st.integers(low, high))))
    try:
        with target.runner(kernel) as run:
            check_kernel(kernel, run, args, 0.008)
    except Declined:
        return  # the next test pins which kernels may always decline


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("library", "generation"), [("1.0", 16), ("1.1", 16), ("1.0", 17), ("1.1", 17)]
)
@pytest.mark.parametrize("limits", [None, (64, 16384)], ids=["whole", "tiled"])
def test_every_library_on_every_machine(install, library, generation, limits):
    install(library, generation, limits=limits).zdnn_sim_round_products(not limits)
    (target,) = backends.targets_named("nnpa")
    verdicts = {kernel.name: backends.check(target, kernel, 25) for kernel in target.kernels()}
    assert [verdict.note for verdict in verdicts.values() if verdict.failed] == []
    never = {name for name, verdict in verdicts.items() if not verdict.passed}
    if limits:  # filters and gates are never tiled, and few fit; test_images.py tiles a batch
        never -= {"convolution", "recurrent_layer"}
    assert never == {"gelu"} | (set() if (library, generation) == ("1.1", 17) else Z17_ONLY)


@pytest.mark.filterwarnings("ignore::zgrad.backends.nnpa.RangeWarning")
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.path)
def test_every_op_and_gradient_under_offload(mode, op):
    for call in op.samples:
        expected = results_and_gradients(zgrad, *prepared(op, call, zgrad, "float32"))
        with nnpa.offload(mode, backward=True):
            actual = results_and_gradients(zgrad, *prepared(op, call, zgrad, "float32"))
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, 0.03, call)


@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.float16, zgrad.bfloat16], ids=str)
def test_floats_offload_and_keep_their_dtype(mode, dtype):
    layer, x = nn.Linear(5, 3).to(dtype), zgrad.randn(2, 4, 5).to(dtype)
    expected = results_and_gradients(zgrad, lambda w: [layer(x).tanh()], [layer.weight])
    with nnpa.offload(mode, backward=True), zgrad.profile() as profile:
        actual = results_and_gradients(zgrad, lambda w: [layer(x).tanh()], [layer.weight])
    assert {placed(profile)[op] for op in ("linear", "tanh", "grad_matmul")} == {"nnpa"}
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.dtype is dtype
        assert_close(ours, theirs, 0.03)


@pytest.mark.always
def test_the_profile_says_why_an_op_stayed():
    x = zgrad.rand(3, 4, requires_grad=True)
    with nnpa.offload("sim-z16"), zgrad.profile() as profile:
        F.rms_norm(F.gelu(x), (4,)).sqrt().sum().backward()
        x.double().exp(), x.long() - 1, x[:0].tanh(), x.maximum(x * 1e-12), x.sum().log()
        x.cumsum(0)
        zgrad.optim.AdamW([x]).step()
    expected = {
        "gelu": "exact GELU stays on the CPU",
        "cumsum": "no such op on the device",
        "rms_norm": "z16 with libzdnn 1.0.1-simulator has no distance",
        "sqrt": "z16 with libzdnn 1.0.1-simulator has no sqrt",
        "gelu_backward": "backward stays on the CPU",
        "adamw_step": "the optimizer stays on the CPU",
        "exp": "zgrad.float64 never offloads; simd: no kernel",
        "sub": "zgrad.int64 never offloads",
        "tanh": "an empty operand",
        "log": "a single number",
    }
    for op, reason in expected.items():
        assert reasons(profile)[op].startswith(f"nnpa: {reason}")
    assert "nnpa: a number is outside DLFLOAT16's range" in [row.reason for row in profile.rows]


@pytest.mark.always
def test_a_chain_converts_in_once_and_out_only_what_is_read(mode):
    model = nn.Sequential(nn.Linear(6, 7), nn.GELU("tanh"), nn.Linear(7, 3), nn.Softmax(-1))
    with nnpa.offload(mode) as counts:
        model(zgrad.randn(2, 5, 6))
        assert (counts.ops, counts.uploads, counts.downloads) == (4, 5, 0)
        y = model(zgrad.randn(2, 5, 6))
        assert (counts.uploads, counts.downloads) == (6, 0)
        y.tolist(), y[0].tolist()
        assert counts.downloads == 1
        with zgrad.profile() as profile:
            y[0, 0, 0].backward()
    assert counts.downloads == 3  # what GELU's gradient and the second layer's need
    assert {(r.op, r.phase) for r in profile.rows if r.backend == "nnpa"} == {
        ("unstick", "forward")
    }


def test_batched_products_stay_for_softmax_and_shared_operands_convert_once(mode):
    q, k = zgrad.randn(2, 3, 4, 5), zgrad.randn(1, 1, 5, 4)
    with nnpa.offload(mode) as counts:
        y = ((q @ k) * 0.5).softmax(-1) @ q
    assert (counts.ops, counts.uploads, counts.downloads) == (4, 2, 0)
    assert_close(y, ((q @ k) * 0.5).softmax(-1) @ q, 0.01)


def saved_and_loaded(x):
    zgrad.save(x, file := io.BytesIO())
    return zgrad.load(io.BytesIO(file.getvalue()))


def in_another_thread(x):
    results = []
    thread = threading.Thread(target=lambda: results.append(x.clone()))
    thread.start()
    thread.join()
    return results[0]


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x,
        lambda x: x.t()[:, :].t(),
        lambda x: zgrad.from_numpy(x.numpy()),
        lambda x: zgrad.tensor([x[0], x[1]]),
        lambda x: x.add_(0),
        lambda x: x[[0, 1]],
        lambda x: pickle.loads(pickle.dumps(x)),
        zgrad.from_dlpack,
        copy.deepcopy,
        saved_and_loaded,
        in_another_thread,
    ],
)
def test_every_way_of_reading_a_resident_result_sees_it(mode, read):
    x = zgrad.tensor([[1.0, -2.0], [3.0, 4.0]])
    zgrad.full((2, 2), math.nan)  # what the result's unfilled memory will hold
    with nnpa.offload(mode):
        resident = x.relu()
    assert read(resident).tolist() == [[1, 0], [3, 4]]


def test_writing_to_part_of_a_resident_result(mode):
    with nnpa.offload(mode):
        y = zgrad.ones(2, 2) * 2
        y[0] = 5
        assert (y * 2).tolist() == [[10, 10], [4, 4]]


def test_trained_weights_convert_once_a_step_and_frozen_ones_once_in_all(mode):
    model = nn.Sequential(nn.Linear(3, 3, False).requires_grad_(False), nn.Linear(3, 3, False))
    optimizer, x = zgrad.optim.AdamW(model[1].parameters()), zgrad.ones(2, 3)
    with nnpa.offload(mode) as counts:
        for _ in range(4):
            (model(x).sum() + model(x).sum()).backward()
            optimizer.step()
    assert counts.uploads == 1 + 1 + 4


def test_a_users_own_optimizer_and_gradient_checks_never_offload(mode):
    class Plain(zgrad.optim.Optimizer):
        def step(self):
            for p in self.param_groups[0]["params"]:
                p.data -= 1e-4 * (p.data * 1)

    x = zgrad.ones(2, 2, requires_grad=True)
    with nnpa.offload(mode, backward=True) as counts:
        Plain([x], {}).step()
        with pytest.warns(UserWarning, match="float64"):
            assert zgrad.autograd.gradcheck(lambda x: x @ x, x, eps=0.125)
    assert counts.ops == 0


@pytest.mark.always
def test_tiny_gradients_survive_backward_offload(mode):
    a, b = (zgrad.randn(shape, requires_grad=True) for shape in [(4, 5), (5, 3)])
    seed = zgrad.randn(4, 3) * 1e-20
    expected = zgrad.autograd.grad(a @ b, (a, b), seed)
    with nnpa.offload(mode, backward=True), zgrad.profile() as profile:
        actual = zgrad.autograd.grad(a @ b, (a, b), seed)
        assert (actual[0] + 0).abs().max() < 1e-9  # not the device's scaled copy
    assert placed(profile)["grad_matmul"] == "nnpa"
    for ours, theirs in zip(actual, expected, strict=True):
        assert_close(ours * 1e20, theirs * 1e20, 0.01)


@pytest.mark.always
@pytest.mark.parametrize("columns", [3, 700], ids=["converted by the CPU", "by z17"])
@pytest.mark.parametrize("special", [math.inf, -math.inf, math.nan, 1e30])
def test_special_values_run_again_on_the_cpu_and_warn_once(mode, special, columns):
    x = zgrad.ones(3, columns)
    x[1, 1] = special
    with warnings.catch_warnings(record=True) as warned, nnpa.offload(mode) as counts:
        warnings.simplefilter("always")
        results = [x.sigmoid(), x.sigmoid()]
    assert [warning.category for warning in warned] == [nnpa.RangeWarning]
    assert (counts.reruns, counts.ops) == (2, 0)
    for result in results:
        assert_close(result, x.sigmoid(), 0)


@pytest.mark.always
def test_overflow_in_the_middle_of_a_chain(mode):
    def chain(x):
        return ((x * 2).exp() / 2).log().relu()

    x = zgrad.tensor([[1.0, 20.0]])
    with nnpa.offload(mode) as counts, zgrad.profile() as profile, pytest.warns(nnpa.RangeWarning):
        y = chain(x)
    assert [placed(profile)[op] for op in ("mul", "exp", "relu")] == ["nnpa", "simd", "nnpa"]
    assert "ran again" in reasons(profile)["exp"]
    assert counts.reruns == 3
    assert_close(y, chain(x), 0.002)


def test_float16_overflows_as_it_does_on_the_cpu(mode):
    with nnpa.offload(mode), pytest.warns(nnpa.RangeWarning):
        assert (zgrad.full((2,), 300.0).half() * 300 / 300).tolist() == [math.inf] * 2


@pytest.mark.parametrize("calls_before_failure", range(2))
def test_any_other_bad_status_falls_back_with_a_warning(install, calls_before_failure):
    controls = install("1.1", 17)
    x, w = zgrad.randn(33, 70), zgrad.randn(65, 70)
    with nnpa.offload("require", "all") as counts:
        controls.zdnn_sim_fail_after(calls_before_failure, 0x000C0012)
        with pytest.warns(nnpa.LibraryWarning, match="0x000c0012"):
            y = F.linear(x, w).relu().numpy()
    assert counts.failures == 1
    assert_close(y, F.linear(x, w).relu(), 0.05)


def test_no_device_buffer_leaks(mode):
    layer = nn.Linear(8, 8)
    optimizer = zgrad.optim.SGD(layer.parameters())

    def live_after(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            F.silu(layer(zgrad.randn(4, 8))).sum().backward()
            optimizer.step()
            (zgrad.ones(2) * 100).exp()
        return simd.memory_use().live

    zgrad.set_num_threads(1)
    gc.collect()
    gc.disable()
    try:
        with nnpa.offload(mode, backward=True), pytest.warns(nnpa.RangeWarning):
            assert live_after(2) == live_after(3 if helpers.emulated else 30)
    finally:
        gc.enable()


@pytest.mark.always
@pytest.mark.filterwarnings("ignore::zgrad.backends.nnpa.RangeWarning")
def test_logits_are_the_same_on_any_number_of_threads(mode):
    model, x = (
        nn.Sequential(nn.Linear(70, 130), nn.SiLU(), nn.Linear(130, 70)),
        zgrad.randn(130, 70),
    )
    spoiled, mask = x.clone(), zgrad.zeros(130, 70).masked_fill(x > 1, -math.inf)
    spoiled[3, 3] = math.nan
    outcomes = set()
    for threads in (1, 2, 4, 8):
        zgrad.set_num_threads(threads)
        with nnpa.offload(mode):
            results = model(x), (model(x) + mask).softmax(-1), model(spoiled)
        outcomes.add(b"".join(np.nan_to_num(y.detach().numpy(), nan=7).tobytes() for y in results))
    assert len(outcomes) == 1


def test_offload_belongs_to_its_thread_and_nests(mode):
    x = zgrad.full((2,), 0.1)
    with nnpa.offload(mode) as counts:
        with nnpa.offload("off"):
            x.relu()
        thread = threading.Thread(target=x.relu)
        thread.start()
        thread.join()
        assert counts.ops == 0
        assert x.relu().tolist() != x.tolist()
    assert x.relu().tolist() == x.tolist()
