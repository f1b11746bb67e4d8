"""Adapters, heads and exports mean the same to zgrad as to transformers and PEFT."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification

import zgrad
from helpers import assert_close
from tiny_models import (
    EOS,
    ROLE,
    edit_json,
    trained_adapters,
    write_model,
    write_rows,
    write_tokenizer,
)
from zgrad.models import load, save, save_adapter
from zgrad.models.token_rows import train_tokens

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore::DeprecationWarning")
IDS = [[1, 40, ROLE, 77, 9, 200, EOS, 31]]


def assert_same(ours, *others):
    for theirs in others:
        assert_close(ours(zgrad.tensor(IDS)).logits, theirs.eval()(torch.tensor(IDS)).logits, 5e-5)


def write_adapter(model, folder, **options):
    torch.manual_seed(0)
    model = peft.get_peft_model(model, peft.LoraConfig(r=2, **options))
    for parameter in (p for p in model.parameters() if p.requires_grad):
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def assert_exports_agree(ours, base, folder):
    save_adapter(ours, folder / "ours")
    save(ours, folder / "merged")
    assert_same(
        ours,
        peft.PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder / "ours"),
        AutoModelForCausalLM.from_pretrained(folder / "ours"),
        AutoModelForCausalLM.from_pretrained(folder / "merged"),
    )
    assert_close(load(folder / "ours")(zgrad.tensor(IDS)).logits, ours(zgrad.tensor(IDS)).logits)


@pytest.mark.parametrize("family", ["llama", "qwen2", "gpt2"])
@pytest.mark.parametrize(("dtype", "tokens"), [("int4", []), ("fp32", [3, 2]), ("bf16", [3])])
def test_a_compressed_base_and_trained_tokens_reach_peft(tmp_path, family, dtype, tokens):
    base = write_model(tmp_path / "base", family)
    ours = trained_adapters(load(base, base_dtype=dtype), rank=2)
    train_tokens(ours, dict.fromkeys(ours._token_paths() if tokens else (), tokens))
    for name, parameter in ours.named_parameters():
        if name.endswith("token_delta"):
            zgrad.nn.init.normal_(parameter, std=0.2)
    assert_exports_agree(ours, base, tmp_path)


def test_weights_that_were_trained_before_or_beside_an_adapter_reach_peft(tmp_path):
    ours = load(base := write_model(tmp_path / "base", "llama"))
    with zgrad.no_grad():
        ours.model.norm.weight.mul_(2)
        trained_adapters(ours).lm_head.weight.requires_grad_().mul_(1.5)
    assert_exports_agree(ours, base, tmp_path)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {"trainable_token_indices": [ROLE, EOS]}),
        ("qwen2", {"trainable_token_indices": {"embed_tokens": [ROLE], "lm_head": [EOS, 9]}}),
        ("llama", {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("llama", {"modules_to_save": ["lm_head", "norm"]}),
        ("qwen2", {"target_modules": r".*\.1\..*_proj", "exclude_modules": ["up_proj"]}),
    ],
)
def test_pefts_adapters_give_its_logits_and_gradients_and_export_again(tmp_path, family, options):
    base, ids = write_model(tmp_path / "base", family), zgrad.tensor(IDS)
    model = AutoModelForCausalLM.from_pretrained(base)
    theirs = write_adapter(model, tmp_path / "theirs", task_type="CAUSAL_LM", **options)
    assert_same(ours := load(tmp_path / "theirs"), theirs)
    ours(ids, labels=ids).loss.backward()
    theirs(torch.tensor(IDS), labels=torch.tensor(IDS)).loss.backward()
    assert_close(
        *(
            sorted(p.grad.norm().item() for p in model.parameters() if p.grad is not None)
            for model in (ours, theirs)
        ),
        1e-4,
    )
    assert_exports_agree(ours, base, tmp_path)


def test_a_folders_own_model_takes_its_adapter(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(write_model(tmp_path / "base", "qwen2"))
    model.model.norm.weight.data *= 3
    model.save_pretrained(tmp_path / "both", max_shard_size="30KB")
    assert_same(load(tmp_path / "both"), model)
    theirs = write_adapter(model, tmp_path / "both")
    assert_same(load(tmp_path / "both"), theirs)


def test_an_adapters_files_go_over_its_bases(command):
    base = write_model("base", "llama")
    (base / "generation_config.json").write_text(json.dumps({"eos_token_id": [EOS, ROLE]}))
    (base / "chat_template.jinja").write_text("the base's")
    write_adapter(AutoModelForCausalLM.from_pretrained(base), "adapter")
    write_tokenizer("adapter", template="its own")
    command("export adapter --format hf --to merged")
    merged = AutoModelForCausalLM.from_pretrained("merged")
    assert merged.generation_config.eos_token_id == [EOS, ROLE]
    assert transformers.AutoTokenizer.from_pretrained("merged").chat_template == "its own"


@pytest.mark.parametrize("task", ["QuestionAnswering", "MultipleChoice"])
def test_the_head_of_another_task_is_never_replaced_unsaid(command, task):
    kind = getattr(transformers, f"BertFor{task}")
    model = kind.from_pretrained(write_model("base", "bert"))
    shutil.copytree("base", "trained")
    model.save_pretrained("trained")
    with pytest.raises(ValueError, match=f"trained head of BertFor{task}"):
        load("trained")
    with pytest.warns(UserWarning, match=f"replaces the trained head of BertFor{task}"):
        load("trained", num_labels=2)
    write_rows("rows.jsonl", ({"text": "x" * n, "label": "ab"[n % 2]} for n in range(1, 12)))
    assert task in command("finetune --model trained --data rows.jsonl --steps 1").err
    write_adapter(model, "adapter", modules_to_save=["classifier", "qa_outputs"])
    with pytest.raises(ValueError, match=f"BertFor{task}"):
        load("adapter")
    edit_json("adapter/adapter_config.json", task_type="QUESTION_ANS")
    with pytest.raises(ValueError, match='task_type is "QUESTION_ANS"'):
        load("adapter")


@pytest.mark.parametrize("format", ["hf", "peft"])
def test_transformers_predicts_with_an_export_as_its_run_does(command, format):
    write_model("base", "roberta")
    texts = [f"{n} </s> " * n for n in range(1, 13)]
    write_rows("rows.jsonl", ({"text": x, "label": "abc"[n % 3]} for n, x in enumerate(texts)))
    flags = "--steps 3 --lr 0.02 --max-length 20 --lora-rank 2 --base-dtype int4"
    command(f"finetune --model base --data rows.jsonl --out run {flags}")
    err = command(f"export run --format {format} --to out").err
    if format == "hf":
        theirs = AutoModelForSequenceClassification.from_pretrained("out")
    else:
        labels = dict(enumerate("abc"))
        assert f"id2label={labels}" in err
        base = AutoModelForSequenceClassification.from_pretrained("base", id2label=labels)
        theirs = peft.PeftModel.from_pretrained(base, "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(Path("out"))
    inputs = tokenizer(texts, truncation=True, padding=True, return_tensors="pt")
    rows = command("predict run --data rows.jsonl").out.splitlines()[1:]
    ours = [list(map(float, row.split(",")[2:5])) for row in rows]
    assert_close(ours, theirs.eval()(**inputs).logits.softmax(1), 2e-5)
