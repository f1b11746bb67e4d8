"""Pretrained models and runs, exported and run in ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from onnx_runtime import Exported, assert_close, assert_compilable
from task_data import SAMPLES

import zgrad
from tiny_models import DECODERS, ENCODERS, FAMILIES, padded_batch, trained_adapters, write_model
from zgrad.training import finetune, load_run, train

ROPES = {
    "dynamic": {"rope_type": "dynamic", "factor": 2.0},
    "yarn": {"rope_type": "yarn", "factor": 4.0},
}


def exported(run, path, **options):
    load_run(run).export("onnx", path, **options)
    assert_compilable(path)
    return Exported(path)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_agrees_with_its_adapters(family, left, tmp_path):
    labels = {"num_labels": 3} if family in ENCODERS else {}
    model = trained_adapters(zgrad.models.load(write_model(tmp_path / "model", family), **labels))
    ids, mask = padded_batch(left)
    names, axes = ["ids", "mask"], {0: "batch", 1: "length"}
    zgrad.onnx.export(
        model,
        (ids[:1, :2], mask[:1, :2]),
        tmp_path / "model.onnx",
        input_names=names,
        dynamic_axes=dict.fromkeys(names, axes),
    )
    assert_compilable(tmp_path / "model.onnx")
    Exported(tmp_path / "model.onnx").assert_agrees(lambda *x: model(*x).logits, ids, mask)


@pytest.mark.parametrize("rope", ROPES)
def test_scaled_rope_agrees_past_the_trained_context(rope, tmp_path):
    folder = write_model(
        tmp_path / "model", "llama", rope_scaling=ROPES[rope], max_position_embeddings=6
    )
    model = zgrad.models.load(folder)
    exported(folder, tmp_path / "model.onnx").assert_agrees(
        lambda *x: model(*x).logits, *padded_batch()
    )


@pytest.mark.parametrize("family", DECODERS)
def test_a_decoder_continues_from_its_cache_in_a_batch_padded_on_the_left(family, tmp_path):
    folder, (ids, mask) = write_model(tmp_path / "model", family), padded_batch(left=True)
    file, model = (
        exported(folder, tmp_path / "model.onnx", kv_cache=True),
        zgrad.models.load(folder),
    )
    assert (file.inputs[2], file.outputs[:2]) == (
        "past_key_values.0.key",
        ["logits", "present.0.key"],
    )
    ports = file.session.get_inputs()[2:]
    cache, parts = [np.zeros((3, x.shape[1], 0, x.shape[3]), np.float32) for x in ports], []
    for start, end in ((0, 5), (5, 8), (8, 9)):
        past = dict(zip(file.inputs[2:], cache, strict=True))
        logits, *cache = file(ids[:, start:end], mask[:, :end], **past)
        parts.append(logits)
    for row, present, logits in zip(ids, mask.bool(), np.concatenate(parts, 1), strict=True):
        assert_close(logits[present.numpy()], model(row[present][None]).logits[0].detach().numpy())


TASKS = [(task, family) for task, sample in SAMPLES.items() for family in sample.families]


@pytest.mark.parametrize(("task", "family"), TASKS)
def test_each_task_agrees_with_its_run(task, family, tmp_path):
    base = write_model(tmp_path / "base", family)
    run = finetune(model=base, data=SAMPLES[task].rows, out=tmp_path / "run", steps=3, lr=0.003)
    file, model = exported(run.path, tmp_path / "model.onnx"), run.load()
    name = "embedding" if task == "embed" else "logits"
    assert file.inputs == ["input_ids", "attention_mask", *["token_type_ids"] * (family == "bert")]
    assert file.outputs == [name]
    ids, mask = padded_batch()
    types = {"token_type_ids": (ids % 2) * mask} if family == "bert" else {}
    assert_close(
        *file(ids, mask, **types), getattr(model(ids, mask, **types), name).detach().numpy()
    )


def test_a_file_and_its_tokenizer_predict_as_the_run_does(command):
    rows = SAMPLES["classify"].rows
    run = finetune(
        model=write_model("base", "distilbert"), data=rows, out="run", steps=3, max_length=8
    )
    assert "model-tokenizer" in command("export run --format onnx --to deployed/model.onnx").err
    file, texts = Exported("deployed/model.onnx"), ["ab", "a long text that the run would cut"]
    tokenizer = tokenizers.Tokenizer.from_file("deployed/model-tokenizer/tokenizer.json")
    for text, expected in zip(texts, run.predict([{"text": text} for text in texts]), strict=True):
        ids = zgrad.tensor([tokenizer.encode(text).ids])
        chances = zgrad.tensor(file(ids, zgrad.ones_like(ids))[0][0]).softmax(0).tolist()
        labels = json.loads(file.metadata["labels"])
        assert chances == pytest.approx([expected[f"p({label})"] for label in labels], abs=1e-4)


@pytest.mark.parametrize("options", [{"base_dtype": "int8"}, {"precision": "int8"}])
def test_a_run_on_a_compressed_base_agrees(options, tmp_path):
    base = write_model(tmp_path / "base", "llama", hidden_size=64, intermediate_size=64)
    run = finetune(
        model=base, data=SAMPLES["generate"].rows, out=tmp_path / "run", steps=2, **options
    )
    model = run.load()
    exported(run.path, tmp_path / "model.onnx").assert_agrees(
        lambda *x: model(*x).logits, *padded_batch()
    )


def test_a_byte_model_agrees(command):
    run = train(data="fox.txt", out="run", layers=1, width=16, heads=2, max_length=16, steps=2)
    model, (ids, mask) = run.load(), padded_batch()
    exported("run", Path("model.onnx")).assert_agrees(lambda *x: model(*x).logits, ids % 256, mask)
