"""Pretrained models with their activations recomputed or on disk."""

from contextlib import nullcontext

import pytest

import zgrad
from tiny_models import ENCODERS, padded_batch, trained_adapters, write_model
from zgrad.autograd import spill
from zgrad.autograd.graph import save_on_disk
from zgrad.backends import _native

DROPPING = {
    "llama": {"attention_dropout": 0.2},
    "granite-4": {"attention_dropout": 0.2},
    "gpt2": {},
    "bert": {},
}


@pytest.mark.parametrize("family", DROPPING)
@pytest.mark.parametrize("kind", ["full", "lora", "int8", "autocast"])
def test_gradients_are_unchanged_and_less_is_held(tmp_path, monkeypatch, family, kind):
    monkeypatch.setattr(spill, "_SMALLEST", 1)
    is_encoder = family in ENCODERS
    folder = write_model(tmp_path, family, **DROPPING[family])
    base_dtype = "int8" if kind == "int8" else "fp32"
    model = zgrad.models.load(folder, 2 if is_encoder else None, base_dtype=base_dtype).train()
    if kind in ("lora", "int8"):
        trained_adapters(model, dropout=0.1)
    ids, mask = padded_batch()

    def step(offloaded=False, seed=0):
        zgrad.manual_seed(seed)
        before = _native.memory_use()[0]
        with (
            save_on_disk(tmp_path) if offloaded else nullcontext(),
            zgrad.autocast("cpu", enabled=kind == "autocast"),
        ):
            loss = model(ids, mask, zgrad.tensor([0, 1, 0]) if is_encoder else ids).loss
        held = _native.memory_use()[0] - before
        grads = zgrad.autograd.grad(loss, [p for p in model.parameters() if p.requires_grad])
        return [grad.tolist() for grad in grads], held

    assert step(seed=1)[0] != step()[0]
    (expected, plain), on_disk = step(), step(offloaded=True)
    model.gradient_checkpointing_enable()
    assert model.is_gradient_checkpointing
    for grads, held in (on_disk, step(), step(offloaded=True)):
        assert grads == expected
        assert held < 0.6 * plain
    model.gradient_checkpointing_disable()
    assert not model.is_gradient_checkpointing
    assert step()[1] == plain
