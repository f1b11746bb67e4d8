"""`zgrad ops`."""

import csv

import pytest

from zgrad.backends import dispatch, kernels, simd
from zgrad.backends.simd import backend as native


@pytest.fixture
def rows(command):
    def run(line, status=0):
        return list(
            csv.DictReader(command(f"ops {line} --output csv", status=status).out.splitlines())
        )

    return run


def test_list_gives_every_kernel_a_formula(command, rows):
    listed = rows("list")
    assert [row["op"] for row in listed] == list(dispatch.registry)
    assert [row["op"] for row in listed if not row["flops"]] == []
    header, line = command("ops list --op matmul").out.splitlines()
    assert header.split() == ["op", "category", "arity", "flops"]
    assert line.split(maxsplit=3) == ["matmul", "matmul", "2", "2 * batch * m * k * n"]


def test_list_keeps_to_a_backends_kernels(rows):
    names = {row["op"] for row in rows("list --backend sim-z16")}
    assert "matmul" in names
    assert "adamw_step" not in names


@pytest.mark.parametrize(
    ("line", "accepts", "dtypes", "note"),
    [
        ("reference --op relu", True, "float16 bfloat16 float32 float64", ""),
        ("reference --op neg", True, "float16 bfloat16 float32 float64 complex64 complex128", ""),
        ("scalar --op exp", True, "float16 bfloat16 float32", ""),
        ("scalar --op nonzero", False, "", "no such kernel"),
        ("sim-z17 --op sqrt", True, "float16 bfloat16 float32", ""),
        ("sim-z16 --op sqrt", False, "", "sqrt"),
    ],
)
def test_support(rows, line, accepts, dtypes, note):
    (row,) = rows(f"support --samples 4 --backend {line}")
    assert (int(row["accepted"]) > 0, row["dtypes"]) == (accepts, dtypes)
    assert note in row["note"].lower()


@pytest.mark.heavy
def test_support_claims_no_floats_for_an_integer_kernel(rows):
    dtypes = rows("support --backend reference --op bitwise_xor")[0]["dtypes"]
    assert ("int64" in dtypes, "float" in dtypes) == (True, False)


def test_a_run_can_name_absent_kernels_and_an_emulator(rows):
    (row,) = rows("test --backend scalar --op nonzero --all --emulated")
    assert (row["backend"], row["passed"]) == ("scalar (emulated)", "0")


@pytest.mark.heavy
def test_the_reference_is_checked_and_the_fast_backends_return(rows, monkeypatch):
    before = list(dispatch.backends)
    assert rows("test --backend reference --op cos")[0]["failed"] == "0"
    monkeypatch.setattr(kernels.cos, "reference", kernels.sin.reference)
    assert "cos: element" in rows("test --backend reference --op cos", status=1)[0]["note"]
    assert dispatch.backends == before


def test_grad_runs_on_the_reference_and_each_isa(rows):
    found = rows("grad --op zgrad.nn.functional.silu")
    assert [row["backend"] for row in found] == ["reference", *simd.available_isas()]
    assert all(int(row["passed"]) and row["op"] == "nn.functional.silu" for row in found)


def test_grad_credits_a_device_only_with_what_it_ran(rows):
    assert int(rows("grad --backend sim-z16 --op mm")[0]["passed"])
    (row,) = rows("grad --backend sim-z16 --op flip")
    assert (row["passed"], "no kernel ran" in row["note"]) == ("0", True)


def test_grad_finds_a_wrong_backward_kernel(rows, monkeypatch):
    monkeypatch.setitem(
        native._IMPLEMENTATIONS, "silu_backward", lambda grad, x: kernels.mul(grad, x)
    )
    assert "gradient 0 is" in rows("grad --backend scalar --op silu", status=1)[0]["note"]
    assert rows("grad --backend reference --op silu")[0]["failed"] == "0"
    monkeypatch.setattr(kernels.silu_backward, "reference", kernels.relu_backward.reference)
    assert "finite differences" in rows("grad --backend reference --op silu", status=1)[0]["note"]


@pytest.mark.heavy
@pytest.mark.parametrize("backend", [simd.get_isa(), "sim-z17"])
def test_every_ops_gradients_match_the_reference(command, backend):
    assert command(f"ops grad --backend {backend}").err.endswith(" and 0 do not\n")


def test_perf_times_the_reference_too(rows):
    assert float(rows("perf --backend reference --op matmul --size 8")[0]["ms"]) > 0
    assert rows("perf --backend reference --op nonzero")[0]["ms"] == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("list --op matmull", "no kernel 'matmull'"),
        ("support --backend gpu", "reference"),
        ("grad --op matmull", "no op 'matmull'"),
    ],
)
def test_a_mistake_is_one_line(command, line, cause):
    out, err = command(f"ops {line}", status=2)
    assert (out, len(err.splitlines()), cause in err) == ("", 1, True)
