"""LoRA, and the files that a model is written to."""

import json

import gguf
import numpy as np
import pytest

import zgrad
from helpers import assert_close
from tiny_models import edit_json, edit_weights, padded_batch, trained_adapters, write_model
from zgrad import nn
from zgrad.models import add_lora, load, load_adapter, save, save_adapter
from zgrad.models.adapters import lora
from zgrad.models.export.gguf import export_gguf
from zgrad.models.hub import locate
from zgrad.models.loading import load_from
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.ops.nn.low_rank import low_rank_linear

QUERY = "base_model.model.model.layers.0.self_attn.q_proj"


def logits(model):
    return model(*padded_batch()).logits


def test_merging_adds_the_scaled_product():
    model = nn.Sequential(nn.Linear(2, 2, bias=False))
    add_lora(model, rank=1, alpha=2)
    values = {
        "0.weight": [[1, 0], [0, 1]],
        "0.lora_A.weight": [[1, 2]],
        "0.lora_B.weight": [[1], [0]],
    }
    model.load_state_dict({name: zgrad.tensor(x) for name, x in values.items()})
    assert {k: x.tolist() for k, x in lora.MergedWeights(model).items()} == {
        "0.weight": [[3, 4], [0, 1]]
    }
    assert model(zgrad.eye(2)).T.tolist() == [[3, 4], [0, 1]]


@pytest.mark.parametrize("base_learns", [False, True])
def test_the_fused_layer_is_a_linear_layer_of_the_merged_weight(base_learns):
    shapes = (2, 3, 4), (5, 4), (5,), (2, 4), (5, 2)
    x, weight, bias, down, up = operands = [zgrad.randn(shape).double() for shape in shapes]
    for learner in operands if base_learns else (x, down, up):
        learner.requires_grad_()
    assert_close(
        low_rank_linear(*operands, 0.7), nn.functional.linear(x, weight + 0.7 * up @ down, bias)
    )
    for check in (zgrad.autograd.gradcheck, zgrad.autograd.gradgradcheck):
        assert check(lambda *args: low_rank_linear(*args, 0.7), tuple(operands))
    with pytest.raises(RuntimeError, match=r"an input of shape \[2, 4, 3\] does not fit"):
        low_rank_linear(x.mT, *operands[1:], 0.7)


@pytest.mark.parametrize("family", ["llama", "granite-4", "gpt2", "roberta", "distilbert"])
def test_saved_models_and_adapters_reload_with_the_adapters_logits(tmp_path, family):
    model = load(write_model(tmp_path / "base", family))
    base = logits(model)
    assert not zgrad.allclose(logits(trained_adapters(model, rank=2)), base, atol=1e-3)
    save(model, tmp_path / "merged")
    save_adapter(model, tmp_path / "adapter")
    for other in (
        load(tmp_path / "merged"),
        load(tmp_path / "adapter"),
        load_adapter(load(tmp_path / "base"), tmp_path / "adapter"),
    ):
        assert_close(logits(other), logits(model))
    assert Tokenizer(tmp_path / "merged").encode("hi") == Tokenizer(tmp_path / "base").encode("hi")
    for write in (save, save_adapter):
        with pytest.raises(ValueError, match="already exists"):
            write(model, tmp_path / "merged")


def test_a_pooler_that_the_checkpoint_lacks_is_trained_and_stored(tmp_path):
    path = write_model(tmp_path / "base", "bert") / "model.safetensors"
    edit_weights(path, lambda w: [w.pop(f"bert.pooler.dense.{x}") for x in ("weight", "bias")])
    model = trained_adapters(load(tmp_path / "base"))
    assert model.get_parameter("bert.pooler.dense.weight").requires_grad
    save_adapter(model, tmp_path / "adapter")
    assert_close(logits(load(tmp_path / "adapter")), logits(model))


def test_an_adapter_brings_its_labels(tmp_path):
    model = trained_adapters(load_from(locate(write_model(tmp_path / "base", "bert")), list("xyz")))
    save_adapter(model, tmp_path / "adapter")
    for other in (
        load(tmp_path / "adapter", num_labels=3),
        load_adapter(load(tmp_path / "base", num_labels=3), tmp_path / "adapter"),
    ):
        assert other._head.labels == ("x", "y", "z")


def test_new_adapters_change_nothing_and_frozen_weights_cost_no_gradient(tmp_path):
    model, (ids, _) = load(write_model(tmp_path, "llama")), padded_batch()

    def gradient_flops():
        model.zero_grad()
        with zgrad.profile() as profile:
            model(ids, labels=ids).loss.backward()
        return sum(row.flops for row in profile.rows if row.op == "grad_matmul")

    before, full = logits(model), gradient_flops()
    assert add_lora(model, rank=1) is model
    assert len(lora.adapters(model)) == 14
    assert zgrad.equal(logits(model), before)
    assert gradient_flops() < 0.55 * full
    assert all((p.grad is not None) == ("lora_" in name) for name, p in model.named_parameters())


def test_dropout_spares_the_base():
    x, weight, down, up = (zgrad.randn(shape) for shape in ((3, 4), (5, 4), (2, 4), (5, 2)))
    zgrad.manual_seed(1)
    expected = x @ weight.T + 0.7 * nn.functional.dropout(x, 0.5) @ down.T @ up.T
    zgrad.manual_seed(1)
    assert_close(low_rank_linear(x, weight, None, down, up, 0.7, dropout=0.5), expected)


def test_adapters_drop_out_only_in_training(tmp_path):
    model = trained_adapters(load(write_model(tmp_path, "llama")), dropout=0.5, targets=["v_proj"])
    assert list(lora.adapters(model)) == [f"model.layers.{n}.self_attn.v_proj" for n in (0, 1)]
    assert zgrad.equal(logits(model), logits(model))
    assert not zgrad.equal(logits(model.train()), logits(model))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rank": 0}, "above 0"),
        ({"dropout": 2}, "probability"),
        ({"targets": ["q_proj", "proj"]}, "no layer 'proj' to adapt; there are q_proj, k_proj"),
        ({"targets": ["lm_head"]}, "no layer 'lm_head'"),
        ({"targets": []}, "no layer would be adapted"),
    ],
)
def test_bad_options_leave_the_model_alone(tmp_path, options, cause):
    model = load(write_model(tmp_path, "llama"))
    with pytest.raises(ValueError, match=f"add_lora: .*{cause}"):
        add_lora(model, **options)
    assert all(p.requires_grad for p in model.parameters())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"peft_type": "IA3"}, "peft_type"),
        ({"use_dora": True}, "use_dora"),
        ({"rank_pattern": {"q_proj": 2}}, "rank_pattern"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights"),
        ({"bias": "all"}, "bias"),
        ({"task_type": "SEQ_CLS"}, "task_type SEQ_CLS, but zgrad runs .* as CAUSAL_LM"),
        ({"layers_to_transform": 0}, "layers.1.* among the target_modules"),
        ({"exclude_modules": ["q_proj"]}, "q_proj.* among the target_modules"),
        ({"modules_to_save": ["norm"]}, "lacks the tensor base_model.model.model.norm.weight"),
        ({"trainable_token_indices": [3, 999]}, "trainable_token_indices"),
        ({"r": 4}, r"needs shape \[4, \d+\]"),
        (lambda w: w.pop(f"{QUERY}.lora_B.weight"), f"lacks the tensor {QUERY}.lora_B"),
        (lambda w: w.update({"base_model.model.lm_head.lora_A.weight": zgrad.ones(1)}), "no place"),
    ],
)
def test_an_adapter_that_cannot_be_honoured_is_refused(tmp_path, damage, cause):
    save_adapter(add_lora(load(write_model(tmp_path / "base", "llama"))), tmp_path / "adapter")
    if callable(damage):
        edit_weights(tmp_path / "adapter/adapter_model.safetensors", damage)
    else:
        edit_json(tmp_path / "adapter/adapter_config.json", **damage)
    model = load(tmp_path / "base")
    with pytest.raises(ValueError, match=cause):
        load_adapter(model, tmp_path / "adapter")
    assert not lora.adapters(model)


def test_half_precision_folders_and_overflow(tmp_path):
    model = load(write_model(tmp_path / "base", "qwen3"))
    save(model, tmp_path / "half", zgrad.bfloat16)
    assert json.loads((tmp_path / "half/config.json").read_text())["dtype"] == "bfloat16"
    assert zgrad.equal(
        load(tmp_path / "half").lm_head.weight, model.lm_head.weight.bfloat16().float()
    )
    model.lm_head.weight.data[0, 0] = 1e8
    with pytest.raises(ValueError, match=r"embed_tokens\.weight .* not finite in float16"):
        save(model, tmp_path / "overflow", zgrad.float16)
    for dtype in ("f16", "q8_0"):
        with pytest.raises(ValueError, match=f"token_embd.weight .* not finite in {dtype}"):
            export_gguf(model, Tokenizer(tmp_path / "base"), tmp_path / "m.gguf", dtype, "big")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["base", "half"]


def read_gguf(path, order):
    """The metadata, and the values decoded here, by the format's own description."""
    mark = {"big": ">", "little": "<"}[order]
    assert path.read_bytes()[:8] == b"GGUF" + (3).to_bytes(4, order)
    reader, data, tensors = gguf.GGUFReader(path), path.read_bytes(), {}
    for tensor in reader.tensors:
        raw = data[tensor.data_offset : tensor.data_offset + tensor.n_bytes]
        if tensor.tensor_type.name == "Q8_0":
            blocks = np.frombuffer(raw, [("scale", f"{mark}f2"), ("codes", "i1", 32)])
            values = blocks["scale"].astype(np.float32)[:, None] * blocks["codes"]
        else:
            values = np.frombuffer(raw, mark + {"F32": "f4", "F16": "f2"}[tensor.tensor_type.name])
        tensors[tensor.name] = tensor.tensor_type.name, values.ravel().tolist()
    return {name: field.contents() for name, field in reader.fields.items()}, tensors


@pytest.mark.always
@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 0), ("f16", 3e-4), ("q8_0", 3e-3)])
def test_gguf_holds_the_same_values_in_either_byte_order(tmp_path, dtype, tolerance):
    model, read = (
        load(write_model(tmp_path, "llama", intermediate_size=40, num_hidden_layers=1)),
        [],
    )
    for order in ("big", "little"):
        export_gguf(model, Tokenizer(tmp_path), tmp_path / order, dtype, order)
        read.append(read_gguf(tmp_path / order, order))
    assert read[0] == read[1]
    metadata, tensors = read[0]
    assert (metadata["llama.block_count"], metadata["llama.rope.freq_base"]) == (1, 300)
    assert metadata["tokenizer.ggml.token_type"][3:5] == [3, 1]
    kinds = [
        tensors[f"{name}.weight"][0] for name in ("token_embd", "blk.0.ffn_down", "output_norm")
    ]
    assert kinds == [dtype.upper(), dtype.replace("q8_0", "f16").upper(), "F32"]
    assert_close(tensors["token_embd.weight"][1], model.lm_head.weight.flatten(), tolerance)
