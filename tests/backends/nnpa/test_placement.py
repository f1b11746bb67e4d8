"""The cost model, its calibration, and offload from the command line."""

import json

import pytest

import zgrad
from helpers import TINY, metrics, run_python
from zgrad.backends import nnpa
from zgrad.backends.nnpa import cost
from zgrad.backends.nnpa.calibration import fit_line
from zgrad.backends.nnpa.library import Library, simulator_path
from zgrad.cli import ops
from zgrad.nn import functional as F


def offloaded(mode, compute):
    zgrad.set_num_threads(1)
    with nnpa.offload(mode, "cost"), zgrad.profile() as profile:
        compute()
    return {row.op for row in profile.rows if row.backend == "nnpa"} - {"stick", "unstick"}


@pytest.mark.parametrize(
    ("generation", "speedups"), [("z16", [0.9, 4.0, 9.7, 16]), ("z17", [0.2, 0.7, 2.9, 7.7])]
)
def test_the_published_coefficients_give_the_published_speedups(monkeypatch, generation, speedups):
    # z17's speedups are those with the accelerator's own conversions, which zgrad does not use.
    on_accelerator = {"stick": (1.47, 159.8), "unstick": (10.8, 156.9)}
    monkeypatch.setitem(cost._PUBLISHED_CONVERSIONS, "z17", on_accelerator)
    monkeypatch.setattr(cost, "_CALL_MICROSECONDS", 0)
    costs = cost.published_costs(generation)
    for n, speedup in zip((32, 64, 128, 256), speedups, strict=True):
        shape = 1, n, n
        operands = 2 * costs.on_device(["stick"], shape) + costs.on_device(["stick"], (1, 1, n))
        device = (
            costs.on_device(["matmul"], shape, n) + operands + costs.on_device(["unstick"], shape)
        )
        assert costs.on_cpu(["matmul"], shape, n, 1) / device == pytest.approx(
            speedup, abs=0.06, rel=0.04
        )


@pytest.mark.heavy
def test_only_what_repays_its_conversions_is_offloaded(mode):
    small, large = zgrad.ones(8, 8), zgrad.ones(1024, 512)
    assert offloaded(mode, lambda: (small @ small, small @ small, large.relu(), large + 1)) == set()
    assert offloaded(mode, lambda: (large @ large.t() / 512).tanh()) >= {"matmul", "tanh"}


@pytest.mark.heavy
def test_a_cheap_op_follows_its_operand():
    x = zgrad.ones(2048, 1024)
    assert offloaded("sim-z17", x.relu) == set()
    assert offloaded("sim-z17", lambda: x.exp().relu()) == {"exp", "relu"}


@pytest.mark.heavy
def test_a_weight_that_keeps_being_used_earns_its_conversion(mode):
    x, weight = zgrad.ones(2, 2048), zgrad.ones(2048, 2048)
    decisions = [bool(offloaded(mode, lambda: F.linear(x, weight))) for _ in range(12)]
    assert (decisions[0], decisions[-1], decisions) == (False, True, sorted(decisions))


def test_hardware_defaults_to_the_cost_model(install):
    install("1.1", 17)
    with nnpa.offload("auto") as counts, zgrad.profile() as profile:
        zgrad.ones(2).relu()
    assert counts.ops == 0
    assert "nnpa: the CPU is estimated to be faster" in [row.reason for row in profile.rows]
    for arguments in [("sim-z15",), ("auto", "some")]:
        with pytest.raises(ValueError, match="must be one of"), nnpa.offload(*arguments):
            pass


def test_a_fit_recovers_its_line():
    line = fit_line([(work, 3e-6 + 40e-12 * work) for work in (1e3, 1e5, 1e7)])
    assert line == pytest.approx((3, 40))


@pytest.mark.heavy
def test_ops_perf_calibrates_hardware_but_not_a_simulator(install, command, monkeypatch):
    monkeypatch.setattr(ops, "_CALIBRATION_SIZES", (8, 64))
    install("1.0", 16)
    out, err = command("ops perf --backend nnpa --size 8")
    assert "nnpa z16 (simulated)" in out
    assert "calibrate nothing" in err
    assert nnpa.describe("auto")["costs"] == "published coefficients"

    monkeypatch.setattr(Library, "is_simulator", False)
    command("ops perf --backend nnpa --size 8")
    measured, published = cost.costs_for("z16"), cost.published_costs("z16")
    assert nnpa.describe("auto")["costs"].startswith("calibration in")
    assert all(measured.device[name] != line for name, line in published.device.items())
    assert all(measured.cpu[name] != line for name, line in published.cpu.items())


def test_a_calibration_decides_placement_and_a_damaged_one_is_ignored():
    path, x = cost.calibration_path("z16"), zgrad.ones(2)
    path.parent.mkdir(parents=True)
    path.write_text('{"format_version": 1, "cpu": {"relu": [1e6, 0]}, "device": {}}')
    assert offloaded("sim-z16", x.relu) == {"relu"}
    path.write_text('{"format_version": 1, "cpu": {"relu": "slow"}}')
    with pytest.warns(UserWarning, match="ignoring the calibration"):
        assert offloaded("sim-z16", x.relu) == set()


@pytest.mark.always
@pytest.mark.parametrize("flag", ["", "--nnpa-backward"])
def test_training_offloads_forward_and_matches_the_cpu(command, mode, flag):
    line = f"train --data fox.txt {TINY} --steps 3"
    with zgrad.profile() as profile:
        out, _ = command(f"{line} --nnpa {mode} {flag} --out device", "--lr", "0.01")
    is_simulated = nnpa.describe(mode)["simulated"]  # `make test-zdnn` puts IBM's library there
    assert ("(simulated)" in out) == ("was simulated" in str(profile)) == is_simulated
    assert " 0 reruns, 0 failures" in out
    backends = {(row.op, row.phase, row.backend) for row in profile.rows}
    assert {backend for op, _, backend in backends if op in ("linear", "swiglu")} == {"nnpa"}
    later = {op for op, phase, backend in backends if phase != "forward" and backend == "nnpa"}
    assert later == (
        {"grad_matmul", "attention_backward", "stick", "unstick", "rearrange"} if flag else set()
    )

    command(f"{line} --out cpu", "--lr", "0.01")
    ours, theirs = (metrics(folder)[-1]["val_loss"] for folder in ("device", "cpu"))
    assert ours != theirs
    assert ours == pytest.approx(theirs, rel=0.01)


def test_the_environment_turns_offload_on_and_info_explains_it():
    def info(**environment):
        return run_python("-m", "zgrad", "info", "--json", **environment)

    found = json.loads(info(ZGRAD_ZDNN_LIBRARY=simulator_path("z17")).stdout)["nnpa"]
    assert (found["enabled"], found["simulated"], found["limits"]["columns"]) == (
        True,
        True,
        2097152,
    )
    assert "turned off" in json.loads(info(ZGRAD_NNPA="off").stdout)["nnpa"]["reason"]
    refused = info(ZGRAD_NNPA="require", ZGRAD_ZDNN_LIBRARY="absent.so")
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "absent.so" in refused.stderr

    code = "import zgrad; print(zgrad.full((1,), 0.1).relu().item())"
    assert run_python("-c", code, ZGRAD_NNPA="sim-z16").stdout == "0.0999755859375\n"
