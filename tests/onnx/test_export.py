"""What `zgrad.onnx.export` refuses, and what it leaves behind. tests/parity runs the files."""

import builtins
import math
import operator
import struct
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from task_data import SAMPLES

import zgrad
from tiny_models import write_model
from zgrad import nn, ones
from zgrad.formats.onnx import model_class
from zgrad.onnx import sizes
from zgrad.onnx.nodes import integers_node

BATCH = {"input_0": {0: "batch"}}


class Counting(nn.Module):
    def __init__(self, register):
        super().__init__()
        register(self, "calls", zgrad.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def swallowing(x):
    try:
        return x * x.sum().item()
    except Exception:
        return x


def through_a_reshape(x):
    y = x + 1
    y.reshape(-1).mul_(2)
    return y


def by_two_sizes(x):
    many, odd = x.size(0) > 4, x.size(0) % 2 == 1
    return -x if many and odd else x


REFUSED = [
    (
        lambda x: x if x.sum() > 0 else -x,
        r"bool \(at .*test_export.py, line \d+\) reads a tensor's values",
    ),
    (lambda x: x[:, : int(x.max())], "int .* reads a tensor's values"),
    (lambda x: zgrad.tensor(x.tolist()), "tolist .* reads"),
    (lambda x: zgrad.from_numpy(x.numpy() + 1), "numpy .* reads"),
    (swallowing, "item .* reads"),
    (lambda x: x.lgamma(), "lgamma .* has no ONNX form"),
    (lambda x: zgrad.linalg.svdvals(x), "svdvals .* has no ONNX form"),
    (lambda x: x.long().flatten().bincount(), "bincount "),
    (lambda x: x * zgrad.bernoulli(ones(3) / 2), "bernoulli .* draws random numbers"),
    (lambda x: x if len(x[x > 0]) else -x, "depends on the inputs' values"),
    (lambda x: x * 2 if x.size(0) > 4 else x, r"line \d+\) depends on whether `batch - 4 > 0`"),
    (lambda x: x.view(8, -1) if x.size(0) == 8 else x, "depends on whether `batch - 8 == 0`"),
    (by_two_sizes, "depends on whether"),
    (lambda x: sum(x[i] for i in range(x.size(0))), "needs the dynamic size `batch`"),
    (lambda x: zgrad.stack([row * 2 for row in x]), "needs the dynamic size `batch`"),
    (lambda x: x / math.sqrt(x.size(0)), "needs the dynamic size `batch`"),
    (lambda x: x * {2: 5}.get(x.size(0), 1), "needs the dynamic size `batch`"),
    (through_a_reshape, "may share its memory"),
    (Counting(nn.Module.register_buffer), "changes calls, but a graph has no state"),
    (Counting(setattr), "changes calls"),
    (lambda x: x[:1, :1].expand(x.size(0) - 1, 1).squeeze(), "the graph would give"),
]


@pytest.mark.parametrize(("model", "reason"), REFUSED)
def test_what_one_graph_cannot_do_is_refused_by_name(model, reason, tmp_path):
    with pytest.raises(NotImplementedError, match=reason):
        zgrad.onnx.export(model, ones(2, 3), tmp_path / "model.onnx", dynamic_axes=BATCH)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"opset_version": 11}, "from 13 to 22"),
        ({"input_names": ["a", "b", "c"]}, "at most 2"),
        ({"input_names": ["a"], "output_names": ["a"]}, "occurs twice"),
        ({"dynamic_axes": {"x": [0]}}, "has 'x', but the names are"),
        ({"dynamic_axes": {"input_0": [2]}}, "axis 2 of input_0"),
        ({"dynamic_axes": {"input_0": {0: "n"}, "input_1": {0: "n"}}}, "'n' differ in size"),
    ],
)
def test_bad_arguments_are_named(options, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        zgrad.onnx.export(zgrad.add, (ones(2, 3), ones(3)), tmp_path / "model.onnx", **options)


def test_the_model_the_inputs_and_other_threads_are_left_as_they_were(tmp_path):
    class Keeping(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.last, self.seen = nn.Linear(3, 2), None, []

        def forward(self, x):
            self.last = self.layer(x.mul_(2))
            self.seen.append(len(x))
            other = threading.Thread(target=lambda: elsewhere.append(zgrad.rand(2).sum().item()))
            other.start()
            other.join()
            return self.last

    model, x, elsewhere, before = Keeping(), ones(2, 3), [], (builtins.len, zgrad.add.__code__)
    model.layer.eval()
    zgrad.onnx.export(model, x, tmp_path / "model.onnx", dynamic_axes=BATCH)
    assert (model.training, model.layer.training, model.last, model.seen) == (True, False, None, [])
    assert (x.sum().item(), len(elsewhere)) == (6, 2)
    assert (builtins.len, zgrad.add.__code__) == before


@pytest.mark.always
def test_tensors_are_little_endian_on_every_host(tmp_path):
    model = nn.Embedding.from_pretrained(zgrad.tensor([[1.5, -2.0], [3.0, 0.25]]))
    zgrad.onnx.export(lambda ids: model(ids + 258), zgrad.tensor([-258]), tmp_path / "model.onnx")
    graph = model_class().FromString((tmp_path / "model.onnx").read_bytes()).graph
    expected = {struct.pack("<4f", 1.5, -2, 3, 0.25), struct.pack("<q", 258)}
    assert {tensor.raw_data for tensor in graph.initializer} == expected


STEPS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
EXTREMES = {min: sizes.smaller, max: sizes.larger}


@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=2),
    st.lists(
        st.tuples(st.sampled_from([*STEPS, *EXTREMES]), *[st.integers(0, 99)] * 2), max_size=6
    ),
)
def test_arithmetic_on_sizes_and_its_bounds_agree_with_integers(axes, steps):
    scope, numbers = sizes.Scope(), [*axes, 1, 2, -3]
    terms = [scope.size(integers_node([n]), f"n{n}", x, 1) for n, x in enumerate(axes)] + numbers[
        2:
    ]
    for step, *places in steps:
        a, b = (place % len(numbers) for place in places)
        if step in STEPS[3:] and not numbers[b]:
            continue
        numbers.append(step(numbers[a], numbers[b]))
        terms.append(EXTREMES.get(step, step)(terms[a], terms[b]))
        assert sizes.least(terms[-1]) <= sizes.example_of(terms[-1]) == numbers[-1]


def test_a_runs_export_never_replaces_files_and_refuses_other_formats_flags(command):
    rows = SAMPLES["classify"].rows
    zgrad.training.finetune(model=write_model("base", "bert"), data=rows, out="run", steps=1)
    export = "export run --format onnx --to model.onnx"
    for flags in ("--dtype f16", "--byte-order big", "--kv-cache"):
        assert flags.split()[0] in command(f"{export} {flags}", status=2).err
    command(export)
    assert "model.onnx already exists" in command(export, status=2).err
    Path("model.onnx").unlink()
    assert "model-tokenizer already exists" in command(export, status=2).err
    assert not Path("model.onnx").exists()
