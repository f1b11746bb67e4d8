"""Tiny random models of every family, beside transformers and PEFT."""

import itertools
import json

import numpy as np
import peft
import pytest
import torch
import transformers

import zgrad
from helpers import assert_close
from tiny_models import (
    DECODERS,
    ENCODERS,
    FAMILIES,
    config_of,
    padded_batch,
    trained_adapters,
    write_model,
)
from zgrad.core.generator import Generator
from zgrad.models.text.generation import Reply, Sampling, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore::DeprecationWarning")


def loader(family):
    if family in ENCODERS:
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForCausalLM


def their_model(folder, family, dtype=torch.float32, shard="1GB", **changes):
    """Written by transformers, and read back by it."""
    torch.manual_seed(0)
    labels = {"num_labels": 3} if family in ENCODERS else {}
    config = transformers.AutoConfig.for_model(**config_of(family, **{**labels, **changes}))
    model = loader(family).from_config(config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return read_by_them(folder, family)


def read_by_them(folder, family):
    model, report = loader(family).from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def inputs(family, left=False):
    ids, mask = padded_batch(left)
    if family in ENCODERS:
        return ids, mask, zgrad.tensor([2, 0, 1])
    seen = mask.bool() & (mask.numpy().cumsum(1) > 1)  # nothing real predicts a row's first token
    return ids, mask, ids.where(seen, -100)


def both(ours, theirs, ids, mask, labels=None):
    named = {"input_ids": ids, "attention_mask": mask, "labels": labels}
    return ours(**named), theirs(
        **{k: torch.from_dlpack(x) for k, x in named.items() if x is not None}
    )


def assert_same_logits(ours, theirs, family, left=False):
    ids, mask, _ = inputs(family, left)
    a, b = (output.logits.detach().numpy() for output in both(ours, theirs, ids, mask))
    real = ... if family in ENCODERS else mask.numpy().astype(bool)
    assert_close(a[real], b[real], 3e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_each_gradient_and_ten_steps(tmp_path, family):
    theirs, ours = their_model(tmp_path, family), zgrad.models.load(tmp_path)
    assert_same_logits(ours, theirs, family)
    assert_same_logits(ours, theirs, family, left=family in DECODERS)

    pairs = {name: (p, theirs.get_parameter(name)) for name, p in ours.named_parameters()}
    assert set(pairs) == set(dict(theirs.named_parameters()))
    optimizers = (
        zgrad.optim.AdamW(ours.parameters(), 3e-3),
        torch.optim.AdamW(theirs.parameters(), 3e-3),
    )
    losses = []
    for step in range(10):
        outputs = both(ours, theirs, *inputs(family))
        losses.append([output.loss.item() for output in outputs])
        for output in outputs:
            output.loss.backward()
        for name, (a, b) in pairs.items() if step == 0 else ():
            assert_close(a.grad, b.grad, 2e-5, name)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(*np.transpose(losses), 2e-4)
    assert losses[-1][0] < 0.8 * losses[0][0]


@pytest.mark.parametrize("family", FAMILIES)
def test_configs_as_older_releases_wrote_them_mean_the_same(tmp_path, family):
    zgrad.models.save(zgrad.models.load(write_model(tmp_path / "old", family)), tmp_path / "saved")
    theirs = read_by_them(tmp_path / "saved", family)
    assert_same_logits(zgrad.models.load(tmp_path / "saved"), theirs, family)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_shards(tmp_path, dtype):
    theirs = their_model(tmp_path, "llama", dtype, shard="20KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_same_logits(zgrad.models.load(tmp_path), theirs, "llama")


@pytest.mark.parametrize("family", FAMILIES)
def test_dropout_is_where_transformers_has_it(tmp_path, family):
    """Dropping everything is the one rate at which the two need no shared random numbers."""
    written = their_model(tmp_path, family).config.to_dict()
    rates = [k for k in written if "drop" in k and not k.startswith(("qa_", "summary_"))]
    assert rates
    for rate in rates:
        theirs = their_model(tmp_path, family, **{**dict.fromkeys(rates, 0.0), rate: 1.0})
        assert_same_logits(zgrad.models.load(tmp_path).train(), theirs.train(), family)


@pytest.mark.parametrize(
    ("count", "labels"), [(1, [0.5, -1.0, 2.0]), (2, [[1.0, 0.0], [1.0, 1.0], [0.0, 0.0]])]
)
def test_regression_and_multi_label_losses(tmp_path, count, labels):
    theirs = their_model(tmp_path, "bert", num_labels=count)
    outputs = both(zgrad.models.load(tmp_path), theirs, *padded_batch(), zgrad.tensor(labels))
    assert_close(outputs[0].loss, outputs[1].loss)


def test_token_types(tmp_path):
    theirs, (ids, mask) = their_model(tmp_path, "bert"), padded_batch()
    expected = theirs(torch.from_dlpack(ids), token_type_ids=torch.from_dlpack(mask)).logits
    assert_close(zgrad.models.load(tmp_path)(ids, token_type_ids=mask).logits, expected)


@pytest.mark.parametrize("family", DECODERS)
def test_greedy_generation_with_the_cache(tmp_path, family):
    theirs, prompt = their_model(tmp_path, family), [5, 60, 70, 9, 11, 200]
    tokens = list(prompt)
    for _ in range(12):
        tokens.append(theirs(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax().item())
    ours = Reply(prompt, 12, Sampling(Generator(), 0), spell=lambda ids: itertools.repeat(""))
    list(write(zgrad.models.load(tmp_path), [ours], 1))
    assert ours.tokens == tokens


@pytest.mark.parametrize("family", FAMILIES)
def test_peft_loads_our_adapter_and_transformers_the_merged_folder(tmp_path, family):
    labels = {"num_labels": 3} if family in ENCODERS else {}
    base = write_model(tmp_path / "base", family)
    ours = trained_adapters(zgrad.models.load(base, **labels), rank=3, alpha=5)
    zgrad.models.save_adapter(ours, tmp_path / "adapter")
    zgrad.models.save(ours, tmp_path / "merged")
    with_adapter = peft.PeftModel.from_pretrained(
        loader(family).from_pretrained(base, **labels), tmp_path / "adapter"
    )
    assert_same_logits(ours, with_adapter, family)
    count = sum("lora_A" in name for name, _ in with_adapter.named_parameters())
    assert count == sum("lora_A" in name for name, _ in ours.named_parameters())
    assert_same_logits(ours, read_by_them(tmp_path / "merged", family), family)
    text = "the fox says hi"
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "merged")(text)["input_ids"]
    assert len(ids) > 8


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"target_modules": "all-linear"}),
        ("granite-4", {"target_modules": ["q_proj", "input_linear"], "use_rslora": True}),
        ("qwen2", {"target_modules": ["v_proj"], "layers_to_transform": [1]}),
        ("granite", {"target_modules": ["o_proj"], "modules_to_save": ["lm_head"]}),
        ("gpt2", {"fan_in_fan_out": True}),
        *(
            (family, {"task_type": "SEQ_CLS", "target_modules": ["value"]})
            for family in ("bert", "roberta")
        ),
        ("distilbert", {"task_type": "SEQ_CLS", "target_modules": ["lin1"]}),
    ],
)
def test_we_load_pefts_adapter_and_give_its_gradients(tmp_path, family, options):
    config = peft.LoraConfig(r=4, lora_alpha=6, **options)
    theirs = peft.get_peft_model(their_model(tmp_path / "base", family), config).eval()
    trained = {name: p for name, p in theirs.named_parameters() if p.requires_grad}
    with torch.no_grad():
        for parameter in trained.values():
            parameter.add_(0.1 * torch.randn_like(parameter))
    theirs.save_pretrained(tmp_path / "adapter")
    assert json.loads((tmp_path / "adapter/adapter_config.json").read_text())["r"] == 4

    ours = zgrad.models.load(tmp_path / "adapter")
    assert_same_logits(ours, theirs, family)
    for output in both(ours, theirs, *inputs(family)):
        output.loss.backward()
    assert sum(p.grad is not None for p in ours.parameters()) == len(trained)
    for name, parameter in trained.items():
        own = name.removeprefix("base_model.model.").replace(".modules_to_save", "")
        assert_close(
            ours.get_parameter(own.replace(".default", "")).grad, parameter.grad, 2e-5, name
        )
