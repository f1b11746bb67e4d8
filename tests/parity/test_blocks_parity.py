"""Activations, losses, transformers, weight norms and quantisation, beside PyTorch's."""

import math

import numpy as np
import pytest
import torch

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad import quantization


def normal(fw, *shape, seed=0):
    return fw.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def assert_same_results(outcome, tolerance=2e-5):
    for ours, theirs in zip(outcome(zgrad), outcome(torch), strict=True):
        assert str(ours.dtype).removeprefix("zgrad") == str(theirs.dtype).removeprefix("torch")
        assert_close(ours, theirs, tolerance)


def assert_same_module(build, call=lambda fw, module, x: [module(x)]):
    """Both get the same random state, which also shows that its names and shapes agree."""
    assert list(build(zgrad).state_dict()) == list(build(torch).state_dict())

    def outcome(fw):
        module, x = build(fw), normal(fw, 3, 4, 8).requires_grad_()
        for seed, parameter in enumerate(module.state_dict().values(), 1):
            parameter.copy_(normal(fw, *parameter.shape, seed=seed) / 2)
        variables = [x, *module.parameters()]
        return results_and_gradients(fw, lambda *_: call(fw, module, x * 3), variables)

    assert_same_results(outcome, 1e-4)


IN_PLACE = ["ELU", "CELU", "SELU", "Mish", "Hardswish", "Hardsigmoid", "Hardtanh", "ReLU6"]


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("ELU", [0.5]),
        ("CELU", [2.0]),
        ("Hardtanh", [-2, 0.5]),
        ("Softplus", [2, 3]),
        ("Softsign", []),
        ("LogSigmoid", []),
        ("PReLU", [4]),
        ("GLU", [1]),
        ("Unflatten", [-1, (2, -1)]),
        ("Dropout1d", [1.0]),
    ],
)
def test_layers(name, args):
    assert_same_module(lambda fw: getattr(fw.nn, name)(*args))


@pytest.mark.parametrize("name", IN_PLACE)
def test_activations_in_place(name):
    def call(fw, module, x):
        assert module(x) is x
        return [x]

    assert_same_module(lambda fw: getattr(fw.nn, name)(inplace=True), call)


@pytest.mark.parametrize("name", [*IN_PLACE, "Softplus", "LogSigmoid", "Softsign", "PReLU"])
def test_activations_at_kinks_and_far_out(isa, name):
    def outcome(fw):
        x = fw.tensor([0.0, 1, -1, 3, -3, 6, 20, -20, 100, -100, 1e30, -1e30], requires_grad=True)
        layer = getattr(fw.nn, name)()
        with_nan = layer(fw.tensor([math.nan]))
        return [with_nan, *results_and_gradients(fw, lambda x: [layer(x)], [x])]

    assert_same_results(outcome)


def signs(fw, *shape):
    return normal(fw, *shape, seed=9).sign()


@pytest.mark.parametrize(
    ("name", "settings", "inputs"),
    [
        ("L1Loss", lambda fw: {"reduction": "sum"}, lambda fw, x: (x[0], x[1])),
        ("HuberLoss", lambda fw: {"delta": 2.0}, lambda fw, x: (x[0], x[1])),
        ("SmoothL1Loss", lambda fw: {"beta": 2.0}, lambda fw, x: (x[0], x[1])),
        ("BCELoss", lambda fw: {"weight": fw.ones(8)}, lambda fw, x: (x / 3).sigmoid()[:2]),
        (
            "BCEWithLogitsLoss",
            lambda fw: {"weight": fw.ones(8), "pos_weight": fw.ones(4, 1), "reduction": "none"},
            lambda fw, x: (x[0], x[1].sigmoid()),
        ),
        ("KLDivLoss", lambda fw: {"reduction": "sum", "log_target": True}, lambda fw, x: x[:2] / 9),
        (
            "PoissonNLLLoss",
            lambda fw: {"log_input": False, "full": True},
            lambda fw, x: x[:2].abs(),
        ),
        ("MarginRankingLoss", lambda fw: {"margin": 1}, lambda fw, x: (*x[:2], signs(fw, 4, 8))),
        ("HingeEmbeddingLoss", lambda fw: {"margin": 2}, lambda fw, x: (x, signs(fw, 3, 4, 8))),
        ("SoftMarginLoss", lambda fw: {}, lambda fw, x: (x, signs(fw, 3, 4, 8))),
        (
            "MultiLabelSoftMarginLoss",
            lambda fw: {"weight": fw.ones(8)},
            lambda fw, x: (x[0], signs(fw, 4, 8).relu()),
        ),
        (
            "MultiMarginLoss",
            lambda fw: {"p": 2, "margin": 0.5, "weight": fw.ones(8)},
            lambda fw, x: (x[0], fw.arange(4)),
        ),
        ("CosineEmbeddingLoss", lambda fw: {"margin": -0.5}, lambda fw, x: (*x[:2], signs(fw, 4))),
        ("TripletMarginLoss", lambda fw: {"margin": 3, "p": 1, "swap": True}, lambda fw, x: x),
        ("CosineSimilarity", lambda fw: {"dim": 0, "eps": 6.0}, lambda fw, x: x[:2]),
        ("PairwiseDistance", lambda fw: {"p": 3, "keepdim": True}, lambda fw, x: x[:2]),
        (
            "Bilinear",
            lambda fw: {"in1_features": 8, "in2_features": 3, "out_features": 2},
            lambda fw, x: (x[0], x[1, :, :3]),
        ),
    ],
)
def test_modules_of_several_inputs(name, settings, inputs):
    assert_same_module(
        lambda fw: getattr(fw.nn, name)(**settings(fw)),
        lambda fw, module, x: [module(*inputs(fw, x))],
    )


@pytest.mark.parametrize(
    ("name", "inputs", "targets"),
    [
        ("binary_cross_entropy", [0.0, 0, 1, 1], [0.0, 1, 0, 1]),
        ("binary_cross_entropy_with_logits", [0.0, 1e4, -1e4, 90], [1.0, 0, 1, 1]),
        ("kl_div", [-1.0, -2], [0.0, 1]),
        ("l1_loss", [1.0], [1.0]),
        ("huber_loss", [0.0, 1, -1, 1e30, math.inf], [0.0] * 5),
        ("smooth_l1_loss", [0.0, 1, -1, 1e30, math.inf], [0.0] * 5),
    ],
)
def test_losses_at_their_edges(name, inputs, targets):
    def outcome(fw):
        def loss(x):
            return [getattr(fw.nn.functional, name)(x, fw.tensor(targets), reduction="none")]

        return results_and_gradients(fw, loss, [fw.tensor(inputs, requires_grad=True)])

    assert_same_results(outcome)


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
def test_the_mean_divergence_and_the_cosine_of_short_vectors():
    def outcome(fw):
        x = fw.tensor([[0.0, 0], [0.03, 0.04], [3, 4]], requires_grad=True)
        functional, y = fw.nn.functional, fw.tensor([[0.25, 0.75]])
        results = [functional.kl_div(x, y), functional.cosine_similarity(x, y, eps=0.1)]
        return results_and_gradients(fw, lambda _: results, [x])

    assert_same_results(outcome)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"add_bias_kv": True}, {"add_zero_attn": True, "add_bias_kv": True, "bias": False}],
)
def test_cross_attention(need_weights, settings):
    def call(fw, module, x):
        key, value = x[:2, :, :5] / 3, x[1:, :, 5:]
        mask, padding = fw.ones(3, 2).triu(1).bool(), fw.eye(4, 2).flip(1).tril(1).bool()
        results = module(x / 3, key, value, padding & fw.tensor([False, True]), need_weights, mask)
        if fw is zgrad:  # which applies the mask itself
            assert_close(
                module(x, key, value, need_weights=need_weights, is_causal=True)[0],
                module(x, key, value, attn_mask=mask)[0],
            )
        return [y for y in results if y is not None]

    assert_same_module(lambda fw: fw.nn.MultiheadAttention(8, 2, kdim=5, vdim=3, **settings), call)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "settings",
    [
        lambda fw: {},
        lambda fw: {"norm_first": True, "activation": "gelu", "layer_norm_eps": 0.1},
        lambda fw: {"batch_first": True, "bias": False, "activation": fw.nn.functional.mish},
    ],
)
def test_transformer(settings):
    def call(fw, model, x):
        src, tgt = x / 3, x.flip(2) / 3
        batch, length = (3, 4) if model.batch_first else (4, 3)
        causal = model.generate_square_subsequent_mask(length)
        masks = {
            f"{name}_key_padding_mask": normal(fw, batch, length, seed=len(name))
            for name in ("src", "memory")
        }
        return [
            model(src, tgt, normal(fw, length, length), causal, causal.t(), **masks),
            model(
                src,
                tgt,
                causal,
                tgt_key_padding_mask=fw.eye(batch, length).bool(),
                src_is_causal=True,
            ),
            model(src[0], tgt[0, :2]),
        ]

    assert_same_module(lambda fw: fw.nn.Transformer(8, 2, 2, 2, 6, 0.0, **settings(fw)), call)


def test_a_module_as_the_activation_is_trained():
    def build(fw):
        layer = fw.nn.TransformerEncoderLayer(8, 2, 6, 0.0, fw.nn.PReLU())
        return fw.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    assert_same_module(build)


def test_a_transformer_drops_out_only_while_training():
    model, x = zgrad.nn.Transformer(8, 2, 1, 1, 6, 0.5), zgrad.randn(3, 2, 8)
    assert not zgrad.equal(model(x, x), model(x, x))
    assert zgrad.equal(model.eval()(x, x), model(x, x))


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("weight_norm", {}),
        ("weight_norm", {"dim": 1}),
        ("weight_norm", {"dim": -1}),
        ("weight_norm", {"name": "bias"}),
        ("spectral_norm", {"n_power_iterations": 2}),
    ],
)
@pytest.mark.parametrize("layer", ["Conv1d", "ConvTranspose1d"])
def test_weight_norms(name, options, layer):
    def build(fw):
        return getattr(fw.nn.utils, name)(getattr(fw.nn, layer)(4, 3, 2), **options)

    def call(fw, module, x):
        results = [module(x), module(x), module.eval()(x)]
        getattr(fw.nn.utils, f"remove_{name}")(module, options.get("name", "weight"))
        assert sorted(module.state_dict()) == ["bias", "weight"]
        return [*results, module(x).detach()]

    assert_same_module(build, call)


def test_vectors_norms_and_dirac():
    def outcome(fw):
        utils, parameters = (
            fw.nn.utils,
            [fw.ones(2, 3, requires_grad=True), fw.ones((), requires_grad=True)],
        )
        utils.vector_to_parameters(fw.arange(7.0), parameters)
        utils.parameters_to_vector(parameters).square().sum().backward()
        total = utils.get_total_norm([p.grad for p in parameters], 3)
        utils.clip_grads_with_norm_(parameters, 2, total)
        kernels = [fw.nn.init.dirac_(fw.ones(6, 2, 3, 2), groups) for groups in (1, 2, 6)]
        return [total, utils.get_total_norm(parameters), *(p.grad for p in parameters), *kernels]

    assert_same_results(outcome)


# PyTorch's casts saturate in the one format, and overflow in the other.
@pytest.mark.parametrize(
    ("format", "dtype", "saturate"),
    [("e4m3", torch.float8_e4m3fn, True), ("e5m2", torch.float8_e5m2, False)],
)
def test_fp8_on_every_code_and_around_every_tie(format, dtype, saturate):
    codes = torch.arange(256).to(torch.uint8)
    numbers = codes.view(dtype).float()
    decoded = quantization.dequantize_fp8(zgrad.from_dlpack(codes), format=format)
    assert_close(decoded, numbers, 0)
    assert math.copysign(1, decoded[128].item()) == -1

    finite = numbers[:128][numbers[:128].isfinite()]
    ladder = torch.cat([finite, 2 * finite[-1:] - finite[-2:-1]])  # and the step that overflows
    ties = (ladder[:-1] + ladder[1:]) / 2
    near = [ties.nextafter(torch.tensor(side)) for side in (0.0, math.inf)]
    every_half = torch.arange(2**15).short().view(torch.float16).float()
    x = torch.cat([ladder, ties, *near, every_half, torch.tensor([1e-45, 3e38])])
    x = torch.cat([x, -x])
    ours = quantization.quantize_fp8(zgrad.from_dlpack(x), format=format, saturate=saturate)
    assert ours.tolist() == x.to(dtype).view(torch.uint8).tolist()


@pytest.mark.parametrize(("format", "limits"), [("int8", (-128, 127)), ("int4", (-8, 7))])
def test_fake_quantize_and_its_gradient(format, limits):
    def outcome(fw):
        x = (normal(fw, 3, 200) * limits[1]).requires_grad_()
        scale, zero = fw.tensor([0.25, 0.5, 2]), fw.tensor([-3, 0, 5], dtype=fw.int32)

        def rounded(x):
            if fw is torch:
                return [torch.fake_quantize_per_channel_affine(x, scale, zero, 0, *limits)]
            return [quantization.fake_quantize(x, scale[:, None], format, zero[:, None])]

        return results_and_gradients(fw, rounded, [x])

    assert_same_results(outcome, 0)
