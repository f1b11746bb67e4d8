"""Each op's samples, and the layers, exported and run in ONNX Runtime on other values and sizes."""

import importlib
import math
from pathlib import Path

import pytest
from onnx_runtime import Exported, operators
from onnx_samples import FUNCTIONS, Sample, level, samples, stored

import zgrad
from zgrad import nn, randn
from zgrad.nn import functional as F

EXAMPLES = Path(__file__).parents[3] / "examples"
TABLE = stored()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_op_agrees_or_is_refused_as_the_table_says(name, tmp_path):
    path, found = tmp_path / "op.onnx", []
    for is_dynamic in (False, True):
        outcomes = []
        for sample in samples(name, is_dynamic):
            outcomes.append(sample.exports(path, is_dynamic))
            if not outcomes[-1]:
                continue
            exported, other = Exported(path), Sample(sample.op, sample.call, seed=1)
            exported.assert_agrees(other, *other.tensors)
            if is_dynamic and is_valid(grown := sample.grown()):
                exported.assert_agrees(grown, *grown.tensors)
        found.append(level(outcomes))
    assert found == TABLE.get(name, ["", ""]), "`make ops` refreshes the table"


def is_valid(sample):
    """Some arguments suit only the sample's own sizes."""
    try:
        sample(*(x.clone() for x in sample.tensors))
    except (RuntimeError, ValueError, IndexError):
        return False
    return True


def exported(model, path, shapes, opset=None, **sizes):
    """`shapes` names each input's dynamic axes. It is traced with 2 for each, or with `sizes`."""
    axes = [{dim: n for dim, n in enumerate(shape) if isinstance(n, str)} for shape in shapes]
    dynamic = {f"input_{number}": each for number, each in enumerate(axes)}
    inputs = drawn(shapes, {"b": 2, "n": 2} | sizes)
    zgrad.onnx.export(model, inputs, path, dynamic_axes=dynamic, opset_version=opset)
    return Exported(path)


def drawn(shapes, sizes):
    return tuple(randn([sizes.get(size, size) for size in shape]) for shape in shapes)


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 2)


def images():
    layers = (
        nn.Conv2d(3, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2, ceil_mode=True),
    )
    ending = (
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.GroupNorm(2, 4),
        nn.AdaptiveAvgPool2d(1),
    )
    return nn.Sequential(*layers, *ending, nn.Flatten(), nn.Dropout(), nn.Linear(4, 2))


class Masking(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = encoder()

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1))
        padding = (x[..., 0] > 0.5) & (zgrad.arange(x.size(1)) > 0)
        return self.encoder(x, mask, src_key_padding_mask=padding)


SEQUENCES = [("b", "n", 8)]
LAYERS = {
    "encoder": (encoder, SEQUENCES, {"LayerNormalization": 4, "Gelu": 2, "Softmax": 2}),
    "masking": (Masking, SEQUENCES, {}),
    "transformer": (lambda: nn.Transformer(8, 2, 1, 1, 16), [("n", "b", 8), ("n", "b", 8)], {}),
    "attention": (lambda: nn.MultiheadAttention(8, 2, batch_first=True), SEQUENCES * 3, {}),
    "lstm": (
        lambda: nn.LSTM(8, 5, 2, bidirectional=True, batch_first=True),
        SEQUENCES,
        {"LSTM": 2},
    ),
    "gru": (lambda: nn.GRU(8, 5, bias=False), [("n", "b", 8), (1, "b", 5)], {"GRU": 1}),
    "rnn": (lambda: nn.RNN(8, 5, nonlinearity="relu"), [("n", 8)], {"RNN": 1}),
    "cell": (lambda: nn.LSTMCell(8, 5), [("b", 8)], {"LSTM": 1}),
    "images": (images, [("b", 3, "n", "n")], {"Conv": 1, "BatchNormalization": 1, "Gemm": 1}),
    "normed": (lambda: nn.utils.weight_norm(nn.Linear(8, 3)), SEQUENCES, {"MatMul": 1}),
    "compiled": (lambda: zgrad.compile(nn.Linear(8, 3)), SEQUENCES, {"MatMul": 1}),
}


@pytest.mark.parametrize("opset", [13, 17, None, 22])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree_at_other_sizes_and_arrive_as_the_nodes_that_the_nnpa_takes(
    name, opset, tmp_path
):
    make, shapes, nodes = LAYERS[name]
    model, path = make(), tmp_path / "layer.onnx"
    file = exported(model, path, shapes, opset, b=1, n=4)
    for sizes in ({"b": 3, "n": 9}, {"b": 1, "n": 1}):
        file.assert_agrees(model.eval(), *drawn(shapes, sizes))
    if opset is None:
        assert {kind: operators(path).count(kind) for kind in nodes} == nodes


TABLE_OF_PLACES = randn(16, 4)


def checked(x):
    assert 0 < x.size(1) <= 16, f"{x.size(1)} is too long"
    return x + TABLE_OF_PLACES[: x.size(1)]


def written_through_views(x):
    y = x.clone()
    row = y[:, -1]
    y[..., :2] *= 2
    row.add_(1)
    y.transpose(0, 1)[0] = 7
    return y, row


def written_into_a_constant(x):
    total = zgrad.zeros(2, 4)
    first = total[0]
    total[0] += x.sum((0, 1))
    total += 1
    return total * 2, first.exp()


def masked(x):
    y = x.clone()
    y[x > 1] = 0
    y[x < 0] = x[x < 0] * 2
    return y, x[x > 0].sum(), x[x.sum(2) > 0]


def written_by_index(x):
    y, columns, best = x.clone(), zgrad.tensor([3, 1]), x.argmax(2, keepdim=True)
    y.index_add_(2, columns, x[..., :2], alpha=2)
    y[0].index_copy_(1, columns, x[-1, :, 2:])
    y.scatter_add_(2, best, x).index_put_((zgrad.tensor([0]),), x[-1:], accumulate=True)
    return y, zgrad.zeros_like(x).scatter_(2, best, 1.0)


def with_a_changed_constant(x):
    factor = zgrad.ones(4)
    y = x * factor
    factor.mul_(3)
    return y + factor


def causal(x):
    length = x.shape[1]
    scores = zgrad.einsum("bqd,bkd->bqk", x, x) / math.sqrt(x.size(-1))
    return scores.masked_fill(zgrad.ones(length, length).tril() == 0, -math.inf).softmax(-1) @ x


PROGRAMS = [
    checked,
    written_through_views,
    written_into_a_constant,
    masked,
    written_by_index,
    with_a_changed_constant,
    causal,
    lambda x: x.view(len(x), -1) / x.size(1) + x.size(0) ** 0.5,
    lambda x: x.reshape(x.size(0) * x.size(1), 2, 2)[1::2, :, -1],
    lambda x: x[zgrad.arange(x.size(0)), x[..., 0].argmax(1)],
    lambda x: F.pad(x, (0, 0, 0, -x.size(1) % 4)).unflatten(1, (-1, 4)).amax(2),
    lambda x: zgrad.cat([x[:, 1:], x.new_zeros(x.shape[0], 1, 4)], 1)[:, -3:],
    lambda x: {"same": x, "again": x, "size": zgrad.tensor(x.shape), "fixed": TABLE_OF_PLACES},
    lambda x: (x if x.is_contiguous() else x.contiguous()) + 1,
    lambda x: x + 1 if isinstance(x.size(0), int) else x,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_what_python_does_with_sizes_and_shared_memory_carries_over(program, tmp_path):
    shapes = [("b", "n", 4)]
    file = exported(program, tmp_path / "program.onnx", shapes, n=5)
    for sizes in ({"b": 3, "n": 10}, {"b": 1, "n": 1}, {"b": 2, "n": 5}):
        file.assert_agrees(program, *drawn(shapes, sizes))


def test_noise_is_drawn_anew(tmp_path):
    def noisy(x):
        return zgrad.randn_like(x), zgrad.randn_like(x), zgrad.rand(500)

    file = exported(noisy, tmp_path / "noise.onnx", [("b", 500)])
    (first, second, uniform), (again, _, _) = (file(randn(4, 500)) for _ in range(2))
    assert [
        first.std(),
        (first - second).std(),
        (first - again).std(),
        uniform.mean(),
    ] == pytest.approx([1, 2**0.5, 2**0.5, 0.5], rel=0.1)


def test_weights_past_the_limit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("zgrad.formats.onnx.LARGEST_INLINE", 20_000)
    model = nn.Sequential(nn.Linear(8, 300), nn.Linear(300, 30))
    file = exported(model, tmp_path / "large.onnx", [("b", 8)])
    assert (
        (tmp_path / "large.onnx").stat().st_size
        < 2000
        < (tmp_path / "large.onnx.data").stat().st_size
    )
    file.assert_agrees(model, randn(5, 8))


def test_the_examples_networks_agree(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    card_fraud, classifier, custom_op, fashion_mnist = map(
        importlib.import_module, ("card_fraud", "classifier", "custom_op", "fashion_mnist")
    )
    networks = [
        (card_fraud.Scorer(6), ("b", "n", 6)),
        (fashion_mnist.network(), ("b", 1, 28, 28)),
        (classifier.model, ("b", 2)),
        (lambda x: custom_op.Softplus.apply(x, 2.0), ("b", "n")),
    ]
    for model, shape in networks:
        file = exported(model, tmp_path / "example.onnx", [shape])
        model = model.eval() if isinstance(model, nn.Module) else model
        file.assert_agrees(model, *drawn([shape], {"b": 5, "n": 7}))
