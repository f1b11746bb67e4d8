"""Each kind of rope scaling, beside transformers and llama.cpp."""

import json

import pytest
import torch
import transformers

import zgrad
from helpers import assert_close
from oracles import llama_cpp_logits
from tiny_models import write_model, write_rows
from zgrad.models.families.causal import KeyValueCache
from zgrad.models.text.tokenizer import Tokenizer

ORIGINAL = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 32}
DYNAMIC = {"rope_scaling": {"type": "dynamic", "factor": 8.0}, "max_position_embeddings": 8}
SCALINGS = {
    "yarn": {"rope_scaling": YARN},
    "yarn from the context": {"rope_scaling": {"type": "yarn", "factor": 2.0}},
    "yarn's gain": {"rope_parameters": YARN | {"attention_factor": 0.8, "rope_theta": 50.0}},
    "yarn's two gains": {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    "yarn's ramp": {"rope_scaling": YARN | {"beta_fast": 3.0, "beta_slow": 0.1, "truncate": False}},
    "yarn without a factor": {"rope_scaling": YARN | {"factor": None}},
    "the original context outside": {"rope_scaling": YARN, ORIGINAL: 100},
    "dynamic": DYNAMIC,
}
IDS = [[(7 * n) % 250 + 4 for n in range(24)]]


def theirs_of(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder).requires_grad_(False)


@pytest.mark.parametrize("name", SCALINGS)
def test_logits_whole_compiled_and_from_the_cache(tmp_path, name):
    folder = write_model(tmp_path, "qwen3", **SCALINGS[name])
    ours, theirs, ids = zgrad.models.load(folder), theirs_of(folder), zgrad.tensor(IDS)
    with zgrad.no_grad():
        cache, past = KeyValueCache(), None
        for part in (slice(6), slice(6, 11), *(slice(n, n + 1) for n in range(11, 14))):
            output = theirs(torch.tensor(IDS)[:, part], cache=past)
            past = output.cache
            hidden = ours._hidden_states(ids[:, part], cache=cache)
            assert_close(ours.lm_head(hidden), output.logits, 5e-5)
        compiled = zgrad.compile(lambda ids: ours(ids).logits)
        for length in (16, 24):
            expected = theirs(torch.tensor(IDS)[:, :length]).logits
            for _ in range(3):
                assert_close(compiled(ids[:, :length]), expected, 5e-5)


def test_dynamic_scaling_stretches_each_row_by_its_own_length(command):
    folder, texts = write_model("model", "llama", **DYNAMIC), ["abc", "a longer row", "z y" * 9]
    write_rows("rows.jsonl", ({"text": text} for text in texts))
    rows = [torch.tensor([[*Tokenizer(folder).backend.encode(x).ids, 2]]) for x in texts]
    total = sum(theirs_of(folder)(ids, labels=ids).loss * (ids.numel() - 1) for ids in rows)
    scores = json.loads(command("eval model --data rows.jsonl --json").out)
    assert scores["loss"] == pytest.approx(total.item() / scores["tokens"], abs=1e-5)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("qwen2", "yarn"),
        ("qwen3", "yarn's gain"),
        ("llama", "yarn's ramp"),
        ("granite", "yarn's ramp"),
    ],
)
def test_gguf_keeps_yarn(command, tmp_path, family, name):
    folder, prompt = write_model("model", family, **SCALINGS[name]), "hi, the quick brown fox"
    command("export model --format gguf --to model.gguf")
    ids = zgrad.tensor([Tokenizer(folder).backend.encode(prompt).ids])
    expected = zgrad.models.load(folder)(ids).logits[0, -1]
    assert_close(llama_cpp_logits(tmp_path / "model.gguf", prompt), expected, 1e-4)
