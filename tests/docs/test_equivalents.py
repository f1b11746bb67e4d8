"""Each op of ggml, XLA and LIFT in equivalents.csv has a counterpart that is tested."""

import csv
import importlib
from collections import Counter
from pathlib import Path

import pytest

import zgrad
from zgrad.backends import dispatch
from zgrad.backends.context import context
from zgrad.testing.checks.calls import calls, prepared
from zgrad.testing.kernels.samplers import SAMPLERS
from zgrad.testing.ops import OPS

LINES = (Path(__file__).parents[2] / "docs/reference/equivalents.csv").read_text().splitlines()
ROWS = list(csv.DictReader(LINES))
RECORDS = {f"zgrad.{op.path}": op for op in OPS}
SIZES = {"ggml": 88, "xla": 102, "lift": 110}
# These need several processes, or wrap other ops, so no record can hold their samples.
TESTED_APART = {
    "zgrad.autograd.graph.save_on_disk": "utils/test_checkpoint.py",
    "zgrad.utils.checkpoint.checkpoint": "utils/test_checkpoint.py",
    "zgrad.distributed.nn.functional.all_reduce": "ranks/gradients.py",
    "zgrad.distributed.nn.functional.recv": "ranks/gradients.py",
    "zgrad.distributed.nn.functional.send": "ranks/gradients.py",
    "zgrad.distributed.nn.parallel_all_reduce": "ranks/model_parallel.py",
    "zgrad.distributed.nn.parallel_split": "ranks/model_parallel.py",
}


def test_each_catalogue_is_covered_once():
    assert LINES[0] == "catalogue,name,zgrad"
    assert Counter(row["catalogue"] for row in ROWS) == SIZES
    assert len({(row["catalogue"], row["name"]) for row in ROWS}) == len(ROWS)


@pytest.mark.parametrize("counterpart", sorted({row["zgrad"] for row in ROWS}))
def test_each_counterpart_exists_and_has_samples(counterpart):
    if counterpart in TESTED_APART:
        path, _, name = counterpart.rpartition(".")
        assert name in importlib.import_module(path).__all__
        assert f"{name}(" in (Path(__file__).parents[1] / TESTED_APART[counterpart]).read_text()
    elif "." in counterpart:
        assert callable(RECORDS[counterpart].function(zgrad))
        assert calls(RECORDS[counterpart])
    else:
        assert counterpart in dispatch.registry
        assert counterpart in SAMPLERS


@pytest.mark.parametrize(
    "counterpart",
    sorted({row["zgrad"] for row in ROWS if row["name"].startswith(("Fused", "RMS_NORM_MUL"))}),
)
def test_a_fused_op_is_one_native_kernel(counterpart, monkeypatch):
    """Only elementwise work on the parameters may come before that kernel, and nothing after it."""
    op, ran = RECORDS[counterpart], []

    def note(name, backend, _reason, _seconds, flops):
        if flops:
            ran.append((dispatch.registry[name].category == "elementwise", backend))

    def is_fused(call):
        function, variables = prepared(op, call, zgrad, "float32")
        ran.clear()
        function(*variables)
        return ran[-1:] == [(False, "simd")] and all(elementwise for elementwise, _ in ran[:-1])

    monkeypatch.setattr(context, "observers", (note,))
    assert is_fused(next(call for call in op.samples if not call.kwargs.get("training")))
