"""What the records of activations, attention, scans, experts and graphs cannot show."""

import math

import pytest

import zgrad
from helpers import assert_close, leaf, results_and_gradients
from zgrad import nn
from zgrad.nn import functional as F
from zgrad.ops.nn import attention_variants
from zgrad.testing.checks.calls import prepared
from zgrad.testing.ops import OPS

RECORDS = {op.path.removeprefix("nn.functional."): op for op in OPS}
SCANS = ["ssm_scan", "gated_linear_attention", "rwkv6", "rwkv7"]


def outcome(op, call, function=None):
    return results_and_gradients(zgrad, *prepared(op, call, zgrad, "float64", function=function))


@pytest.mark.parametrize(
    ("name", "values", "slopes"),
    [
        ("elu", [-1, 1e30], [0, 1]),
        ("celu", [-1, 1e30], [0, 1]),
        ("softplus", [0, 1e30], [0, 1]),
        ("logsigmoid", [-1e30, 0], [1, 0]),
        ("mish", [0, 1e30], [0, 1]),
        ("quick_gelu", [0, 1e30], [0, 1]),
        ("hardswish", [0, 1e30], [0, 1]),
        ("softsign", [-1, 1], [0, 0]),
    ],
)
@pytest.mark.parametrize("create_graph", [False, True])
def test_activations_at_huge_inputs(isa, name, values, slopes, create_graph):
    x = leaf([-1e30, 1e30])
    y = getattr(F, name)(x)
    (grad,) = zgrad.autograd.grad(y.sum(), x, create_graph=create_graph)
    assert_close(y, values)
    assert_close(grad, slopes)
    if create_graph:
        assert_close(zgrad.autograd.grad(grad.sum(), x)[0], [0, 0])


def test_tiny_results_keep_their_precision(isa):
    assert F.elu(zgrad.tensor(-1e-9)).item() == pytest.approx(-1e-9, rel=1e-6, abs=0)
    for x in (-5, -14, -17, -60):
        expected = math.log1p(math.exp(x))
        assert F.softplus(zgrad.tensor(x * 1.0)).item() == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize(("dims", "shape"), [(1, (40, 5)), (2, (4, 10, 5, 1)), (3, (40, 1, 1, 5))])
@pytest.mark.parametrize("inplace", [False, True])
def test_channel_dropout_takes_whole_channels(dims, shape, inplace):
    x, layer = zgrad.ones(shape), getattr(nn, f"Dropout{dims}d")(0.5, inplace)
    y = layer(x)
    assert (y is x) == inplace
    assert set(map(tuple, y.view(40, 5).tolist())) == {(0,) * 5, (2,) * 5}
    assert layer.eval()(x) is x


@pytest.mark.parametrize("block", [1, 2, 3])
def test_a_sliding_window_is_the_same_in_blocks_of_any_size(monkeypatch, block):
    op = RECORDS["sliding_window_attention"]
    calls = [call for call in op.samples if call.args[0].shape[-2] < 9]
    expected = [outcome(op, call) for call in calls]
    monkeypatch.setattr(attention_variants, "_LARGEST_BLOCK", block)
    for call, whole in zip(calls, expected, strict=True):
        for pair in zip(outcome(op, call), whole, strict=True):
            assert_close(*pair, 1e-12, call)


def test_a_sliding_window_takes_work_in_proportion_to_the_length():
    def work(length):
        x = zgrad.randn(1, 1, length, 4, requires_grad=True)
        with zgrad.profile() as profile:
            F.sliding_window_attention(x, x, x, 8).sum().backward()
        return sum(row.flops for row in profile.rows)

    assert work(4 * 384) < 4.2 * work(384)


def test_paged_attention_reads_nothing_past_a_length():
    query, key, value = zgrad.randn(3, 1, 2, 3, 4)
    pages = zgrad.full((2, 3, 2, 2, 4), math.nan)
    for cache, x in zip(pages, (key[0], value[0]), strict=True):
        cache[2], cache[0, :, :1] = x[:, :2], x[:, 2:]
    table, lengths = zgrad.tensor([[2, 0, -1]], dtype=zgrad.int32), zgrad.tensor([3])
    expected = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    assert_close(F.paged_attention(query, *pages, table, lengths), expected)


@pytest.mark.parametrize(
    "fused",
    [
        lambda x, w: F.rms_norm_mul_add(x, w, x),
        lambda x, w: F.attention_layer_norm(x, x, x, w, w, is_causal=True),
    ],
)
def test_a_fused_norm_is_one_kernel_and_one_node(fused):
    x, weight = zgrad.randn(2, 2, 5, 4, requires_grad=True), leaf([1, 2, 3, 4])
    with zgrad.profile() as profile:
        y = fused(x, weight)
    assert [(row.backend, row.calls) for row in profile.rows] == [("simd", 1)]
    assert not any(parent.parents for parent in y.grad_fn.parents)


@pytest.mark.heavy
def test_the_fused_norms_agree_with_their_parts_on_several_threads(isa):
    x, weight = zgrad.randn(2, 4, 150, 24), zgrad.randn(24)
    attended = F.scaled_dot_product_attention(x, x, x, is_causal=True)
    for threads in (1, 3):
        zgrad.set_num_threads(threads)
        fused = F.attention_layer_norm(x, x, x, weight, weight, is_causal=True)
        assert zgrad.equal(fused, F.layer_norm(attended, (24,), weight, weight))
        assert_close(F.rms_norm_mul_add(x, weight, x), F.rms_norm(x, (24,), weight) + x)


@pytest.mark.parametrize("name", SCANS)
def test_a_scan_is_one_native_call_each_way(name):
    op = RECORDS[name]
    function, inputs = prepared(op, op.samples[0], zgrad, "float32")
    with zgrad.profile() as profile:
        function(*inputs)[0].sum().backward()
    scans = [(row.backend, row.calls) for row in profile.rows if "linear_scan" in row.op]
    assert scans == [("simd", 1)] * 2


def test_ctc_keeps_its_precision_over_a_long_input():
    scores, targets = zgrad.randn(3000, 2, 20).log_softmax(2), zgrad.randint(1, 20, (2, 50))

    def loss(x):
        return [F.ctc_loss(x, targets, (3000, 2500), (50, 31), reduction="none")]

    single, double = (
        results_and_gradients(zgrad, loss, [x.clone().requires_grad_()])
        for x in (scores, scores.double())
    )
    for pair in zip(single, double, strict=True):
        assert_close(*pair, 2e-4)


@pytest.mark.parametrize(
    "mix",
    [
        lambda x, w, state: F.ssm_conv(x.flatten(2), w.view(4, 1).repeat(1, 3), None, state),
        lambda x, w, state: F.ssm_scan(x, x[..., 0], -w, x, x, state),
        lambda x, w, state: F.gated_linear_attention(x, x, x, x, state),
        lambda x, w, state: F.rwkv6(x, x, x, x, w, state),
        lambda x, w, state: F.rwkv7(x, x, x, x, -x, x, state),
    ],
)
def test_a_sequence_can_be_mixed_in_parts(mix):
    def in_parts(sizes):
        def run(x, w):
            outputs, state = [], None
            for part in x.split(sizes, 1):
                output, state = mix(part, w, state)
                outputs.append(output)
            return [zgrad.cat(outputs, 1), state]

        return results_and_gradients(zgrad, run, variables)

    variables = [zgrad.rand(shape).double().requires_grad_() for shape in [(1, 35, 2, 2), (2, 2)]]
    for pair in zip(in_parts([1, 0, 14, 20]), in_parts([35]), strict=True):
        assert_close(*pair, 1e-10)


@pytest.mark.heavy
def test_a_scan_does_not_keep_every_state():
    x = zgrad.rand(1, 256, 1, 64, requires_grad=True)
    before = zgrad.backends.simd.memory_use().live
    output, _ = F.gated_linear_attention(x, x, x, x)
    assert output.requires_grad
    assert zgrad.backends.simd.memory_use().live - before < 256 * 64 * 64 * 4 / 8


def test_dispatch_and_combine_make_a_mixture_of_experts():
    x, experts = zgrad.randn(2, 5, 4), zgrad.randn(3, 6, 4)
    weights, ids = zgrad.randn(2, 5, 3).softmax(-1).topk(2)
    rows, counts, slots = F.moe_dispatch(x, ids, 3)
    results = zgrad.cat(list(map(F.linear, rows.split(counts.tolist()), experts)))
    expected = F.indexed_linear(x.unsqueeze(-2), experts, ids) * weights.unsqueeze(-1)
    assert_close(F.moe_combine(results, slots, weights), expected.sum(-2))


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_tied_nodes_share_the_whole_gradient_even_at_zero(reduce):
    x = leaf([0, 0, 0])
    pooled = F.graph_pool(x, zgrad.tensor([0, 0, 2]), reduce=reduce)
    pooled.sum().backward()
    assert (pooled.tolist(), x.grad.tolist()) == ([0, 0, 0], [0.5, 0.5, 1])


def test_a_unet_restores_odd_sides_and_trains_every_parameter():
    down, up = nn.UNetDownBlock(3, 8, 4, 2), nn.UNetUpBlock(8, 8, 4, 4, 2)
    time = F.timestep_embedding(zgrad.tensor([3, 700]), 4)
    halved, skip = down(zgrad.randn(2, 3, 5, 6), time)
    restored = up(halved, skip, time)
    assert (halved.shape, restored.shape) == ((2, 8, 3, 3), (2, 4, 5, 6))
    restored.square().sum().backward()
    assert all(p.grad.any() for p in (*down.parameters(), *up.parameters()))


@pytest.mark.parametrize(
    ("name", "settings", "shapes"),
    [
        ("MultiheadAttention", (4, 2), [(3, 2, 4), (5, 2, 4), (3, 2, 4)]),
        ("MultiheadAttention", (4, 2), [(3, 2, 4), (5, 3, 4), (5, 3, 4)]),
        ("MultiheadAttention", (4, 2), [(3, 4), (5, 3), (5, 4)]),
        ("Transformer", (4, 2, 1, 1, 4), [(3, 2, 4), (3, 1, 4)]),
        ("UNetDownBlock", (1, 8), [(1, 4, 4)]),
        ("UNetDownBlock", (1, 8), [(1, 1, 4, 4), (1, 3)]),
        ("UNetDownBlock", (1, 8, 3), [(1, 1, 4, 4)]),
        ("UNetUpBlock", (1, 1, 8), [(1, 1, 2, 2), (1, 1, 5, 4)]),
    ],
)
def test_a_module_refuses_bad_input_by_name(name, settings, shapes):
    with pytest.raises((RuntimeError, TypeError), match=f"^{name}: "):
        getattr(nn, name)(*settings)(*map(zgrad.ones, shapes))


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (2, 2, 2)])
def test_orthogonal_initialisation(shape):
    matrix = nn.init.orthogonal_(nn.Parameter(zgrad.empty(shape)), 2).flatten(1)
    wide = matrix if len(matrix) < matrix.size(1) else matrix.t()
    assert_close(wide @ wide.t(), 4 * zgrad.eye(len(wide)))


def test_sparse_initialisation():
    zeros = nn.init.sparse_(zgrad.empty(10, 6), 0.25) == 0
    assert zeros.sum(0).tolist() == [3] * 6
    assert zeros.any(1).sum() > 3


def test_the_random_activations_have_their_distributions():
    zgrad.manual_seed(0)
    dropped = F.alpha_dropout(zgrad.randn(20000), 0.3, training=True)
    assert (dropped.mean().item(), dropped.var().item()) == pytest.approx((0, 1), abs=0.04)
    slopes = -F.rrelu(-zgrad.ones(5000), 0.2, 0.6, training=True)
    assert [x.item() for x in slopes.aminmax()] == pytest.approx([0.2, 0.6], abs=0.01)
    shares = zgrad.tensor([0.1, 0.3, 0.6])
    drawn = F.gumbel_softmax(shares.log().expand(10000, 3), hard=True)
    assert drawn.unique().tolist() == [0, 1]
    assert drawn.mean(0).tolist() == pytest.approx(shares.tolist(), abs=0.02)


@pytest.mark.parametrize(
    ("function", "shape", "leading"),
    [(F.dropout2d, (20, 30), 2), (F.dropout2d, (8, 9, 2, 2, 2), 2), (F.dropout3d, (40, 3, 2), 1)],
)
def test_channel_dropout_warns_of_another_rank_and_drops_as_pytorch_does(function, shape, leading):
    with pytest.warns(UserWarning, match="dimensions"):
        result = function(zgrad.ones(shape))
    channels = result.reshape(*shape[:leading], -1)
    assert channels.amin(-1).equal(channels.amax(-1))
    assert channels.movedim(leading - 1, 0)[:, 0].unique().tolist() == [0, 2]
