"""Layers, optimizers, schedules and files, beside PyTorch's."""

import numpy as np
import pytest
import safetensors.torch
import torch

import zgrad
from helpers import assert_close, results_and_gradients
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.loading import random_decoder


def twins(build):
    """The same module in both frameworks, with PyTorch's starting weights."""
    torch.manual_seed(0)
    ours, theirs = build(zgrad.nn), build(torch.nn)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({key: zgrad.from_dlpack(x) for key, x in theirs.state_dict().items()})
    return (zgrad, ours), (torch, theirs)


def normal(fw, *shape, seed=0):
    return fw.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def assert_same_outcome(build, call):
    def outcome(fw, module):
        x = normal(fw, 3, 5, 8).requires_grad_()
        return results_and_gradients(fw, lambda *_: call(fw, module, x), [x, *module.parameters()])

    for pair in zip(*(outcome(*twin) for twin in twins(build)), strict=True):
        assert_close(*pair, 2e-5)


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Sequential(nn.Linear(8, 4), nn.GELU("tanh"), nn.Flatten(), nn.LogSoftmax(1)),
        lambda nn: nn.Sequential(nn.LayerNorm((5, 8)), nn.SiLU(True), nn.RMSNorm(8), nn.Softmax(0)),
        lambda nn: nn.Sequential(nn.LayerNorm(8, bias=False), nn.ReLU(True), nn.Dropout().eval()),
        lambda nn: nn.Sequential(nn.RMSNorm(8, 0.1, False), nn.Tanh(), nn.Identity(), nn.Sigmoid()),
    ],
)
def test_layers(build):
    assert_same_outcome(build, lambda fw, module, x: [module(x)])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        lambda fw, n, batch: {"average_attn_weights": False},
        lambda fw, n, batch: {"attn_mask": fw.ones(n, n).triu(1).bool(), "is_causal": True},
        lambda fw, n, batch: {
            "attn_mask": normal(fw, batch * 2, n, n),
            "key_padding_mask": normal(fw, batch, n),
        },
        lambda fw, n, batch: {"key_padding_mask": fw.eye(batch, n).bool()},
    ],
)
def test_multihead_attention(batch_first, need_weights, options):
    def call(fw, module, x):
        masks = options(fw, *((5, 3) if batch_first else (3, 5)))
        results = [
            *module(x, x * 2, x + 1, need_weights=need_weights, **masks),
            *module(x[0], x[1], x[2]),
        ]
        return [y for y in results if y is not None]

    assert_same_outcome(lambda nn: nn.MultiheadAttention(8, 2, batch_first=batch_first), call)


def test_losses_and_embeddings():
    def call(fw, table, x):
        ids = fw.tensor([[0, 2, 1, 2, 4, 3, 0, 1]] * 3)
        weight = fw.linspace(0.5, 2, 5)
        return [
            fw.nn.CrossEntropyLoss(weight, ignore_index=4, label_smoothing=0.1)(x, ids),
            fw.nn.NLLLoss(reduction="none")(x, ids),
            fw.nn.MSELoss(reduction="sum")(x, table(ids[:, :5])),
        ]

    assert_same_outcome(lambda nn: nn.Embedding(5, 8, padding_idx=2), call)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1, "maximize": True}),
        ("SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1}),
        ("Adam", {"amsgrad": True, "betas": (0.5, 0.6), "weight_decay": 0.1}),
        ("AdamW", {"maximize": True, "eps": 0.01}),
        ("AdamW", {"fused": False, "weight_decay": 0.3}),
    ],
)
def test_ten_steps(name, options):
    def trained(fw, model):
        groups = [{"params": model[0].parameters()}, {"params": model[2].parameters(), "lr": 0.03}]
        optimizer, norms = getattr(fw.optim, name)(groups, lr=0.01, **options), []
        for step in range(10):
            optimizer.zero_grad(set_to_none=bool(step % 2))
            model(normal(fw, 6, 4, seed=step)).square().mean().backward()
            norms.append(fw.nn.utils.clip_grad_norm_(model.parameters(), 0.5, 1 + step % 3))
            optimizer.step()
        states = optimizer.state_dict()["state"].values()
        return [
            *norms,
            *model.parameters(),
            *(state[key] for state in states for key in sorted(state)),
        ]

    models = twins(lambda nn: nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)))
    for pair in zip(*(trained(*twin) for twin in models), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize(
    "make",
    [
        lambda s, opt: [s.LinearLR(opt, 0.1, 0.8, 4)],
        lambda s, opt: [s.CosineAnnealingLR(opt, 5, 0.01)],
        lambda s, opt: [s.LambdaLR(opt, lambda step: 0.9**step)],
        lambda s, opt: [s.LinearLR(opt), s.CosineAnnealingLR(opt, 20)],
        lambda s, opt: [
            s.SequentialLR(
                opt, [s.LinearLR(opt, 0.1, total_iters=3), s.CosineAnnealingLR(opt, 9)], [3]
            )
        ],
    ],
)
def test_schedules(make):
    def rates(fw):
        optimizer = fw.optim.SGD([fw.ones(1, requires_grad=True)], lr=0.5)
        schedules = make(fw.optim.lr_scheduler, optimizer)
        for _ in range(14):
            yield optimizer.param_groups[0]["lr"]
            yield schedules[-1].get_last_lr()[0]
            optimizer.step()
            for schedule in schedules:
                schedule.step()

    assert list(rates(zgrad)) == pytest.approx(list(rates(torch)))


def llama_in_torch(weights, ids, heads, head_dim):
    """The decoder, written out from its definition."""
    functional, length = torch.nn.functional, ids.size(1)
    angles = torch.outer(torch.arange(length), 1e4 ** (-torch.arange(0, head_dim, 2) / head_dim))

    def norm(x, name):
        return functional.rms_norm(x, x.shape[-1:], weights[f"model.{name}.weight"], 1e-5)

    def project(x, name):
        return x @ weights[f"model.layers.0.{name}_proj.weight"].T

    def split(x):
        x = x.unflatten(-1, (-1, head_dim)).transpose(1, 2)
        return x.repeat_interleave(heads // x.size(1), 1)

    def turn(x):
        turned = torch.complex(*x.chunk(2, -1)) * torch.polar(torch.ones(()), angles)
        return torch.cat([turned.real, turned.imag], -1)

    x = weights["model.embed_tokens.weight"][ids]
    q, k, v = (split(project(norm(x, "layers.0.input_layernorm"), f"self_attn.{n}")) for n in "qkv")
    mixed = functional.scaled_dot_product_attention(turn(q), turn(k), v, is_causal=True)
    x = x + project(mixed.transpose(1, 2).flatten(2), "self_attn.o")
    h = norm(x, "layers.0.post_attention_layernorm")
    x = x + project(functional.silu(project(h, "mlp.gate")) * project(h, "mlp.up"), "mlp.down")
    return norm(x, "norm") @ weights["lm_head.weight"].T


def test_the_decoders_logits_and_gradients():
    model = random_decoder(DecoderConfig(50, 32, 40, 1, 4, 2, 70))
    weights = {k: torch.from_dlpack(x).requires_grad_() for k, x in model.state_dict().items()}
    ids = zgrad.randint(50, (2, 70))
    ours = results_and_gradients(zgrad, lambda *_: [model(ids).logits], list(model.parameters()))
    theirs = results_and_gradients(
        torch,
        lambda *_: [llama_in_torch(weights, torch.from_dlpack(ids), 4, 8)],
        list(weights.values()),
    )
    for pair in zip(ours, theirs, strict=True):
        assert_close(*pair, 1e-4)


def test_files_pass_to_and_from_the_safetensors_library(tmp_path):
    state = {
        "a.weight": zgrad.randn(3, 2).t(),
        "b": zgrad.randn(3).bfloat16(),
        "c": zgrad.ones(()).bool(),
    }
    zgrad.save(state, tmp_path / "ours")
    safetensors.torch.save_file(safetensors.torch.load_file(tmp_path / "ours"), tmp_path / "theirs")
    result = zgrad.load(tmp_path / "theirs")
    assert {k: (x.dtype, x.tolist()) for k, x in result.items()} == {
        k: (x.dtype, x.tolist()) for k, x in state.items()
    }
