"""Packed rows and shared prefixes give the padded batch's loss and gradients."""

from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zgrad
from data_files import classifying, generating
from tiny_models import DECODERS, ENCODERS, write_model
from zgrad.models.families.packing import Packing
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.ops.nn.attention import packed_attention
from zgrad.training.examples import Example, Examples

TOKENS = st.lists(st.integers(4, 7), min_size=1, max_size=40)
CONFIGS = {name: (name, {}) for name in DECODERS} | {
    "dynamic": (
        "llama",
        {"max_position_embeddings": 16, "rope_scaling": {"type": "dynamic", "factor": 8.0}},
    ),
    "wide window": ("mistral", {"sliding_window": 30}),
}


@st.composite
def trees(draw):
    """Rows, each of which goes on from some of an earlier one, or ends there."""
    rows = [draw(TOKENS)]
    for _ in range(draw(st.integers(0, 6))):
        earlier = draw(st.sampled_from(rows))
        row = earlier[: draw(st.integers(0, len(earlier)))] + draw(TOKENS | st.just([]))
        rows.append(row[:120] or earlier)
    return rows


@st.composite
def batches(draw):
    batch = []
    for row in draw(trees()):
        targets = [-100 if draw(st.booleans()) else token + 1 for token in row[:-1]]
        batch.append(Example(row, [*targets, draw(st.integers(4, 99))]))
    return batch


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    models = {}

    def load(name):
        if name not in models:
            family, changes = CONFIGS.get(name, (name, {}))
            folder = write_model(tmp_path_factory.mktemp("model"), family, **changes)
            labels = 2 if family in ENCODERS else None
            models[name] = zgrad.models.load(folder, labels), Tokenizer(folder)
        return models[name]

    return load


def loss_and_gradients(task, model, parts, packs):
    task.packs, loss = packs, 0
    model.zero_grad()
    for part in parts:
        share = task.loss(model, part, sum(map(task.weight, parts)))
        share.backward()
        loss += share.item()
    return loss, np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])


def assert_as_padded(task, model, batch, cut, tolerance=1e-4, packing=nullcontext):
    """The packed batch is also accumulated, in two parts."""
    task._longest_shared = model._backbone._longest_shared
    loss, gradients = loss_and_gradients(task, model, [batch], packs=False)
    with packing():
        parts = [part for part in (batch[:cut], batch[cut:]) if part]
        packed_loss, packed_gradients = loss_and_gradients(task, model, parts, packs=True)
    assert packed_loss == pytest.approx(loss, rel=tolerance)
    assert np.linalg.norm(packed_gradients - gradients) <= tolerance * np.linalg.norm(gradients)


@given(trees())
def test_each_distinct_prefix_lies_there_once(rows):
    packing = Packing.of(rows, shared=True)
    prefixes = {tuple(row[: n + 1]) for row in rows for n in range(len(row))}
    assert len(packing.tokens) == len(prefixes)
    first, end = packing.spans(causal=True).numpy()
    for row, places in zip(rows, packing.places, strict=True):
        assert packing.tokens[places].tolist() == row
        assert packing.positions[places].tolist() == list(range(len(row)))
        for count, query in enumerate(places, 1):
            seen = np.flatnonzero((first <= query) & (query < end))
            assert seen.tolist() == places[:count].tolist()


@pytest.mark.parametrize("name", CONFIGS)
@settings(max_examples=8)
@given(batches(), st.integers(0, 3))
def test_a_decoder(loaded, name, batch, cut):
    model, tokenizer = loaded(name)
    assert_as_padded(generating(tokenizer), model, batch, cut)


@pytest.mark.parametrize("name", ENCODERS)
@settings(max_examples=8)
@given(trees(), st.integers(0, 3))
def test_an_encoder(loaded, name, rows, cut):
    model, tokenizer = loaded(name)
    task = classifying(tokenizer, labels="ab")
    batch = [
        # RoBERTa counts no position for its padding, 1, even within a text.
        Example([token % 7 + 1 for token in row], [n % 2], [x % 2 for x in row] * (n % 2))
        for n, row in enumerate(rows)
    ]
    task.begin(Examples(batch))
    assert_as_padded(task, model, batch, cut)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("packing", "tolerance"),
    [
        (lambda: zgrad.backends.nnpa.offload("sim-z17"), 0.02),
        (lambda: zgrad.autocast("cpu"), 0.05),
    ],
    ids=["nnpa", "bf16"],
)
@settings(max_examples=8)
@given(batches())
def test_in_fewer_bits(loaded, packing, tolerance, batch):
    model, tokenizer = loaded("qwen2")
    assert_as_padded(generating(tokenizer), model, batch, 0, tolerance, packing)


@pytest.mark.parametrize("dtype", [zgrad.float32, zgrad.bfloat16])
@settings(max_examples=10)
@given(trees(), st.booleans())
def test_attention_is_the_masked_ones_on_any_number_of_threads(isa, dtype, rows, causal):
    spans = Packing.of([row * 3 for row in rows], shared=causal).spans(causal)
    numbers = zgrad.arange(spans.size(1))[:, None]
    operands = [zgrad.randn(1, n, len(numbers), 16).to(dtype).requires_grad_() for n in (2, 1, 1)]

    def with_gradients(result):
        return zgrad.cat([result, *zgrad.autograd.grad(result.square().sum(), operands)], 1).float()

    mask = (spans[0] <= numbers) & (numbers < spans[1])
    masked = zgrad.nn.functional.scaled_dot_product_attention(*operands, mask, enable_gqa=True)
    found = []
    for threads in (1, 4):
        zgrad.set_num_threads(threads)
        found.append(with_gradients(packed_attention(*operands, spans, 0.0, None)))
    assert found[0].equal(found[1])
    expected, tolerance = with_gradients(masked), 1e-5 if dtype is zgrad.float32 else 0.02
    assert (found[0] - expected).norm() <= tolerance * expected.norm()


def test_packed_attention_has_a_second_derivative():
    spans = Packing.of([[1, 2, 3], [1, 2, 4], [5]], shared=True).spans(causal=True)
    operands = [zgrad.randn(1, 1, 5, 2, dtype=zgrad.float64, requires_grad=True) for _ in range(3)]
    assert zgrad.autograd.gradgradcheck(lambda *x: packed_attention(*x, spans, 0.0, None), operands)


def test_a_run_computes_its_system_prompt_once_for_a_batch(command):
    write_model("llama", "llama")

    def flops(system):
        rows = [{"system": system, "prompt": x, "completion": "ok"} for x in "abcdefgh"]
        with zgrad.profile() as profile:
            zgrad.training.load_run("llama").evaluate(rows, batch_size=8)
        return sum(row.flops for row in profile.rows if row.op == "linear")

    # The first block's matrices, and the second's for keys and values, with 2 FLOPs a weight.
    for_a_token = 2 * 32 * ((32 + 16 + 16 + 32 + 3 * 64) + (16 + 16))
    assert flops("s" * 60) - flops("s" * 10) == 50 * for_a_token
