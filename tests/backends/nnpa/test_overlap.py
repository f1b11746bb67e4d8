"""The device and the cores work at once, on no more conversions than they need."""

import copy
import ctypes
import threading
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import pytest

import zgrad
from helpers import TINY, metrics, run_python
from zgrad import nn
from zgrad.autograd import overlap_backward
from zgrad.backends import nnpa
from zgrad.backends.nnpa import cost
from zgrad.backends.storage import storage_of
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import random_decoder
from zgrad.nn import functional as F
from zgrad.training.engine.loop import MemoryOptions
from zgrad.training.engine.memory import MemoryPlan, estimate

in_turn = partial(nullcontext, zgrad.Tensor.backward)


class Gated(nn.Module):
    """Two layers read its input, and one of its three is frozen."""

    def __init__(self, width=40, hidden=72):
        super().__init__()
        self.gate, self.up = nn.Linear(width, hidden, False), nn.Linear(width, hidden, False)
        self.down = nn.Linear(hidden, width, False).requires_grad_(False)

    def forward(self, x):
        x = x.sin()
        return self.down(F.swiglu(self.gate(x), self.up(x))).sin().sum()


@pytest.mark.always
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("backward", [False, True])
def test_a_steady_step_converts_each_thing_once(mode, backward, compiles):
    model, rows, width, hidden = Gated(), 600, 40, 72
    optimizer = zgrad.optim.SGD(model.parameters(), 1e-4)

    def step(x):
        optimizer.zero_grad()
        model(x).backward()
        optimizer.step()

    step = zgrad.compile(step, fullgraph=True) if compiles else step
    with nnpa.offload(mode, backward=backward):
        for _ in range(3):
            with zgrad.profile() as profile:
                step(zgrad.randn(rows, width))
    narrow, wide, weight = 2 * rows * width, 2 * rows * hidden, 2 * width * hidden
    # In go the input and the trained weights. Out come the result, and SwiGLU's operands.
    into, out = narrow + 2 * weight, narrow + 2 * wide
    if backward:  # in go three layers' gradients, and out come one input's and two weights'
        into, out = into + narrow + 2 * wide, out + wide + 2 * weight
    found = profile.offload
    assert (found.bytes_in, found.bytes_out, found.bytes_repeated) == (into, out, 0)
    assert f"{found.calls} device calls" in str(profile)


@pytest.mark.always
def test_stacks_and_transposes_are_made_from_the_cells_on_the_device(isa, mode):
    x = zgrad.randint(-3, 4, (2, 35, 130)).float()
    with nnpa.offload(mode), zgrad.profile() as profile:
        y = x.relu()
        product = y.mT @ y
    found, size = profile.offload, 2 * x.numel()
    assert (found.bytes_in, found.bytes_out) == (size, 0)
    assert found.bytes_rearranged == size * {"sim-z16": 3, "sim-z17": 1}[mode]
    assert product.tolist() == (y.mT @ y).tolist()


@pytest.mark.parametrize("limits", [None, (64, 2**20)], ids=["in bands", "in tiles"])
def test_rows_are_regrouped_across_tiles(install, limits):
    install("1.0", 16, limits=limits)
    x, weight = (zgrad.randint(-1, 2, shape).float() for shape in [(70 * 9, 100), (70, 100, 3)])

    def products():
        y = x.relu()
        return y.view(70, 9, 100) @ weight, y.t() @ x

    with nnpa.offload("require", "all"), zgrad.profile() as profile:
        results = products()
    assert (profile.offload.bytes_repeated, profile.offload.bytes_out) == (0, 0)
    assert [y.tolist() for y in results] == [y.tolist() for y in products()]


def test_the_profile_counts_a_conversion_that_repeats_another(mode):
    x = zgrad.ones(6, 10)
    with nnpa.offload(mode), zgrad.profile() as profile:
        x.relu(), x.view(10, 6).relu()
    found = profile.offload
    assert (found.calls, found.bytes_in, found.bytes_repeated) == (2, 240, 120)


@pytest.mark.parametrize("policy", ["all", "cost"])
@pytest.mark.parametrize("backward", [False, True])
def test_overlap_changes_no_bit(mode, backward, policy):
    model, batches = nn.Sequential(nn.Dropout(), Gated(128, 192)), zgrad.randn(4, 64, 128)

    def gradients(scope, threads):
        zgrad.manual_seed(1)
        zgrad.set_num_threads(threads)
        own = copy.deepcopy(model)
        with nnpa.offload(mode, policy, backward) as counts, scope() as go_back:
            for batch in batches:
                go_back(own(batch))
        assert counts.ops
        return [p.grad.numpy().tobytes() for p in own.parameters() if p.requires_grad]

    assert gradients(overlap_backward, 2) == gradients(in_turn, 2)


def test_bands_on_the_feeder_give_the_bits_of_a_whole_matrix(mode):
    layer, x = nn.Linear(20, 70), zgrad.randn(1100, 20)

    def computed(backward):
        with nnpa.offload(mode, backward=backward), zgrad.profile() as profile:
            return layer(x).tanh().tolist(), profile.offload.calls

    (banded, calls), (whole, fewer_calls) = computed(False), computed(True)
    assert (banded, calls, fewer_calls) == (whole, 8, 2)


def test_a_failure_on_the_feeder_stops_the_calls_behind_it(install):
    controls, x = install("1.0", 16), zgrad.randn(1100, 20)
    with nnpa.offload("require", "all") as counts:
        controls.zdnn_sim_fail_after(2, 0x000C0012)
        with pytest.warns(nnpa.LibraryWarning):
            y = F.silu(x)
    assert (counts.failures, y.tolist()) == (1, F.silu(x).tolist())


def test_a_backward_pass_runs_while_the_next_forward_pass_does(mode):
    weight, meeting = zgrad.ones(2, 2, requires_grad=True), threading.Barrier(2, timeout=60)

    def meet(_gradient):
        meeting.wait()

    def fail(_gradient):
        raise KeyError("in backward")

    def passes():
        with nnpa.offload(mode), overlap_backward() as go_back:
            for hook in (meet, fail):
                (y := weight @ weight).register_hook(hook)
                if hook is fail:
                    meeting.wait()
                go_back(y.sum())

    with pytest.raises(KeyError, match="in backward"):
        passes()
    assert weight.grad.tolist() == [[4, 4], [4, 4]]


@pytest.mark.parametrize("flag", ["", "--nnpa-backward"])
def test_training_overlaps_its_micro_batches(command, monkeypatch, flag):
    line = f"train --data fox.txt {TINY} --steps 2 --accumulate 3 --nnpa sim-z16 {flag}"
    started = []
    monkeypatch.setattr(
        zgrad.autograd.overlap, "backward", lambda loss: started.append(loss.backward())
    )
    command(f"{line} --out overlapped")
    assert len(started) == 4
    monkeypatch.setattr(MemoryOptions, "overlaps", False)
    command(f"{line} --out serial")
    ours, theirs = (
        [(m["loss"], m.get("val_loss")) for m in metrics(x)] for x in ("overlapped", "serial")
    )
    assert (ours, len(started)) == (theirs, 4)


@pytest.mark.always
def test_an_exact_frozen_weight_can_live_on_the_device_alone(mode):
    exact, rounded = zgrad.randn(70, 130).bfloat16().float(), zgrad.randn(70, 130)
    borrowed, values = zgrad.from_numpy(exact.numpy().copy()), exact.tolist()
    x = zgrad.randn(3, 130, requires_grad=True)

    def gradients():
        with nnpa.offload(mode, backward=True):
            results = (F.linear(x, weight).sum() for weight in (exact, rounded, borrowed))
            return [zgrad.autograd.grad(y, x)[0].tolist() for y in results]

    expected = gradients()
    assert nnpa.release_host_memory([exact, rounded, borrowed]) == 4 * exact.numel()
    assert gradients() == expected
    assert storage_of(exact._array).is_on_device
    assert exact.tolist() == values


def test_the_simulator_models_what_the_cost_model_does(install):
    for library, generation in [("1.0", 16), ("1.1", 17)]:
        controls, published = install(library, generation), cost.published_costs(f"z{generation}")
        modelled = controls.zdnn_sim_modelled_seconds
        modelled.restype = ctypes.c_double
        x, weight = zgrad.rand(33, 70) + 1, zgrad.rand(70, 70)
        ops = {name: getattr(x, name) for name in ("relu", "tanh", "sigmoid", "exp", "log")}
        ops |= {name: partial(getattr(x, name), x) for name in ("add", "mul", "div")}
        ops |= {"softmax": partial(x.softmax, -1), "matmul": partial(F.linear, x, weight)}
        for name, op in ops.items():
            before = modelled()
            with nnpa.offload("require", "all"):
                op()
            estimate = published.on_device([name], (1, 33, 70), 70 * (name == "matmul"))
            assert modelled() - before + 1e-6 * cost._CALL_MICROSECONDS == pytest.approx(
                estimate, 1e-4
            )


@pytest.mark.heavy
def test_a_held_call_lasts_for_its_modelled_time_and_the_cores_wait():
    code = """if True:
        import zgrad
        with zgrad.backends.nnpa.offload("sim-z16"), zgrad.profile() as p:
            zgrad.ones(2, 2).softmax(-1)
        print(p.offload.seconds - p.offload.device_waited, p.offload.cores_waited)"""
    # A sleep is never shorter than was asked, however busy the machine is.
    busy, waited = map(float, run_python("-c", code, ZGRAD_SIM_HOLD="1000").stdout.split())
    assert 0.0382 <= busy <= waited
    refused = run_python("-m", "zgrad", "info", ZGRAD_SIM_HOLD="yes")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)


def test_the_memory_estimate_counts_device_copies_and_a_second_micro_batch():
    model, plan = random_decoder(DecoderConfig(64, 32, 48, 2, 2, 2, 16)), MemoryPlan(4, 16)
    plain, offloaded = estimate(model, plan), replace(plan, device_copies=2, overlaps=True)
    projections = 2 * (4 * 32 * 32 + 3 * 32 * 48) + 64 * 32
    assert estimate(model, offloaded).weights == plain.weights + 2 * 2 * projections
    assert plain.activations < estimate(model, offloaded).activations <= 2 * plain.activations
