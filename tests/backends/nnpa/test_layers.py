"""Attention, LoRA, norms, recurrent layers and 8-bit products on the NNPA."""

import math

import numpy as np
import pytest

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad import nn
from zgrad.backends import dispatch, nnpa
from zgrad.backends.nnpa.plans import attention as attention_plans
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import random_decoder
from zgrad.nn import functional as F
from zgrad.ops.nn.attention import packed_attention
from zgrad.ops.nn.low_rank import low_rank_linear

attend = F.scaled_dot_product_attention


def compared(mode, function, inputs, backward=True, tolerance=0.01):
    """Checks results and gradients against the CPU's. Gives each kernel's reason for staying."""

    def outcome():
        zgrad.manual_seed(1)
        return results_and_gradients(zgrad, lambda *xs: [function(*xs)], inputs)

    with nnpa.offload(mode, "all", backward) as counts, zgrad.profile() as profile:
        actual = outcome()
    for ours, theirs in zip(actual, outcome(), strict=True):
        size = theirs.abs().max().item() or 1
        assert ours.dtype is theirs.dtype
        assert_close(ours / size, theirs / size, tolerance)
    assert (counts.reruns, counts.failures) == (0, 0)
    return {row.op: row.reason.partition(";")[0].removeprefix("nnpa: ") for row in profile.rows}


def heads(*shapes, dtype=zgrad.float32):
    """As a model's are: inside the positions."""
    arrays = (zgrad.randn(batch, length, count, width) for batch, count, length, width in shapes)
    return [x.to(dtype).transpose(1, 2).requires_grad_() for x in arrays]


def spans_of(*lengths):
    ends = np.repeat(np.cumsum(lengths), lengths)
    return zgrad.tensor(np.stack([np.arange(len(ends)), ends]), dtype=zgrad.int32)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"is_causal": True}, {"is_causal": True, "dropout_p": 0.3}],
    ids=["plain", "causal", "dropout"],
)
def test_grouped_attention_over_several_blocks(mode, isa, options, backward):
    inputs = heads((1, 4, 140, 6), (1, 2, 140, 6), (1, 2, 140, 5))
    reasons = compared(mode, lambda *x: attend(*x, **options, enable_gqa=True), inputs, backward)
    assert reasons["attention"] == ""
    assert (reasons["attention_backward"] == "") == backward


def test_wide_heads_in_bfloat16_a_few_at_a_time(mode, monkeypatch):
    monkeypatch.setattr(attention_plans, "_BLOCK_BYTES", 2 * 32768)
    inputs = heads((1, 3, 9, 70), (1, 3, 67, 70), (1, 3, 67, 66), dtype=zgrad.bfloat16)
    reasons = compared(mode, attend, inputs, tolerance=0.02)
    assert reasons["attention"] == reasons["attention_backward"] == ""


def test_packed_rows_skip_the_keys_that_no_query_of_a_block_sees(mode):
    spans = spans_of(3, 70, 100, 90)
    spans[1, :3] = 263  # a prefix that all the rows share
    inputs = heads((1, 2, 263, 4), (1, 1, 263, 4), (1, 1, 263, 4))
    reasons = compared(mode, lambda *x: packed_attention(*x, spans, 0.0, None), inputs)
    assert reasons["attention"] == reasons["attention_backward"] == ""


def test_a_replay_follows_new_spans_and_draws_new_dropout(mode):
    def step(q, spans):
        return packed_attention(q, q, q, spans, 0.5, None)

    def outcomes(run):
        zgrad.manual_seed(0)
        q = zgrad.randn(1, 1, 130, 4)
        return [run(q, spans_of(n, 130 - n)).tolist() for n in (1, 129, 64, 128)]

    with nnpa.offload(mode, "all") as counts:
        assert outcomes(zgrad.compile(step)) == outcomes(step)
    assert counts.ops == 8


@pytest.mark.parametrize("hidden", [False, -math.inf], ids=["boolean", "float"])
def test_a_query_that_sees_no_key_gives_zeros(mode, hidden):
    mask = zgrad.ones(5, 7, dtype=zgrad.bool) if hidden is False else zgrad.randn(5, 7)
    mask[2], mask[:, 3] = hidden, hidden
    inputs = heads((2, 1, 5, 4), (2, 1, 7, 4), (2, 1, 7, 4))
    reasons = compared(mode, lambda *x: attend(*x, mask), inputs)
    assert reasons["attention"] == reasons["attention_backward"] == ""
    with nnpa.offload(mode, "all"):
        assert not attend(*inputs, mask)[:, :, 2].any()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda q, k, v: (q * 12, k * 12, v), "the scores are too large"),
        (lambda q, k, v: (q.abs() + 5, k.abs() + 5, v), "the scores are too large"),
        (lambda q, k, v: (q, k, v, zgrad.full((6, 6), -1e30)), "the scores are too large"),
        (lambda q, k, v: (q, k, v * 1e-12), "values are too small"),
        (lambda q, k, v: (q * 1e-6, k, v), "values are too small"),
    ],
    ids=["terms", "sums", "mask", "values", "queries"],
)
def test_attention_that_rounding_would_spoil_stays_on_the_cpu(mode, change, reason):
    inputs = change(*(zgrad.randn(1, 1, 6, 8) for _ in "qkv"))
    with nnpa.offload(mode, "all"), zgrad.profile() as profile:
        result = attend(*inputs)
    assert reason in next(row.reason for row in profile.rows if row.op == "attention")
    assert result.tolist() == attend(*inputs).tolist()


def test_attention_scales_tiny_gradients(mode):
    inputs, seed = heads(*[(1, 2, 6, 8)] * 3), zgrad.randn(1, 2, 6, 8) * 1e-20
    with nnpa.offload(mode, "all", backward=True), zgrad.profile() as profile:
        actual = zgrad.autograd.grad(attend(*inputs), inputs, seed)
    assert ("attention_backward", "nnpa") in {(row.op, row.backend) for row in profile.rows}
    for ours, theirs in zip(
        actual, zgrad.autograd.grad(attend(*inputs), inputs, seed), strict=True
    ):
        assert_close(ours * 1e20, theirs * 1e20, 0.01)


def test_an_adapters_product_is_added_where_the_layers_result_is(mode):
    x, down, up = (zgrad.randn(shape, requires_grad=True) for shape in [(5, 7), (2, 7), (6, 2)])
    weight = zgrad.randn(6, 7)
    reasons = compared(
        mode, lambda x, *rest: low_rank_linear(x, weight, None, *rest, 2.0), [x, down, up]
    )
    assert reasons["add_matmul_"] == reasons["grad_matmul"] == ""
    with nnpa.offload(mode, "all") as counts:
        low_rank_linear(x, weight, None, down, up, 2.0).relu()
    assert counts.downloads <= 1  # the thin product at most


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
def test_z17_normalises_between_two_products_without_the_host(mode, norm):
    model = nn.Sequential(nn.Linear(9, 70), norm(70), nn.Linear(70, 3))
    for parameter in model[1].parameters():
        nn.init.normal_(parameter)
    x, name = zgrad.randn(2, 17, 9), "layer_norm" if norm is nn.LayerNorm else "rms_norm"
    reason = compared(mode, lambda *_: model(x), list(model.parameters()))[name]
    assert reason == "" if mode == "sim-z17" else reason.endswith("has no distance")
    with nnpa.offload(mode, "all") as counts:
        model(x)
    assert counts.uploads == (mode == "sim-z16")


@pytest.mark.parametrize(
    ("scale", "shift", "eps", "reason"),
    [
        (1, 1000, 1e-5, "mean is too large"),
        (1e-6, 0, 1e-12, "too small"),
        (0, 0, 1e-12, "too small"),
    ],
)
def test_rows_that_rounding_would_spoil_are_normalised_on_the_cpu(scale, shift, eps, reason):
    x = zgrad.randn(3, 40)
    x[1] = x[1] * scale + shift
    reasons = compared("sim-z17", lambda x: F.layer_norm(x, (40,), eps=eps), [x.requires_grad_()])
    assert reason in reasons["layer_norm"]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("has_more", [False, True], ids=["plain", "with biases and a state"])
def test_a_recurrent_layer_without_gradient_is_one_call(mode, kind, has_more):
    layer = kind(5, 66, 2, has_more, batch_first=True, bidirectional=True)
    x, state = zgrad.randn(3, 4, 5), zgrad.randn(4, 3, 66)
    given = [(state, state * 2) if kind is nn.LSTM else state] * has_more

    def results():
        out, last = layer(x, *given)
        return [out, *(last if kind is nn.LSTM else [last])]

    with nnpa.offload(mode, "all"), zgrad.no_grad(), zgrad.profile() as profile:
        actual = results()
    products = [row for row in profile.rows if row.op in ("recurrent_layer", "linear")]
    assert [(row.op, row.backend, row.calls) for row in products] == [
        ("recurrent_layer", "nnpa", 4)
    ]
    for pair in zip(actual, results(), strict=True):
        assert_close(*pair, 0.01)


def test_a_recurrent_layers_tiny_results_come_from_the_cpu(mode):
    layer, x = nn.LSTM(4, 4, bias=False).requires_grad_(False), zgrad.ones(2, 1, 4) * 2e-9
    with nnpa.offload(mode, "all"):
        actual = layer(x)[0]
    assert_close(actual * 1e9, layer(x)[0] * 1e9, 1e-4)


def test_z17_multiplies_the_cpus_own_codes(mode):
    layer, x = nn.Linear(2100, 64), zgrad.randn(64, 2100, requires_grad=True)

    def rounded(*_):
        with zgrad.autocast("cpu", dtype=zgrad.int8):
            return layer(x)

    # Other codes would be off by 1%, but these differ only by the rounding of their sums.
    reason = compared(mode, rounded, [x, layer.weight], tolerance=0.002)["int8_linear"]
    assert reason == "" if mode == "sim-z17" else reason.endswith("has no matmul_int8")


@pytest.mark.parametrize("adapted", [False, True], ids=["whole", "lora"])
def test_every_product_of_a_decoders_step_runs_on_the_device(mode, adapted):
    model, ids = random_decoder(DecoderConfig(50, 16, 24, 2, 2, 1, 8)), zgrad.randint(50, (2, 8))
    if adapted:
        zgrad.models.add_lora(model, rank=2)
    with nnpa.offload(mode, "all", backward=True), zgrad.profile() as profile:
        model(ids, labels=ids).loss.backward()
    names = {name for name, kernel in dispatch.registry.items() if kernel.category == "matmul"}
    products = [row for row in profile.rows if row.op in names or row.op.startswith("attention")]
    assert {"attention", "attention_backward"} < {row.op for row in products}
    assert [(row.op, row.reason) for row in products if row.backend != "nnpa"] == []
