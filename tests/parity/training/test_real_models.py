"""Published models, beside transformers. They are downloaded once, about 1.4 GB in all."""

import functools
import shutil

import numpy as np
import pytest
import torch
import transformers

import zgrad
from data_files import chat_row, generating
from oracles import hub_folder
from tiny_models import edit_json
from zgrad.models import hub
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_files import copy_tokenizer_files

CHAT_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = [
    "The night batch ended with return code 12, so nobody was paid until 9:45 on Friday morning.",
    "Größe? 東京 🙂",
    "Yes.",
]


def largest_difference(ours, theirs, tokenizer, side):
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="np")
    ids, mask = batch["input_ids"], batch["attention_mask"]
    with zgrad.no_grad(), torch.no_grad():
        actual = ours(zgrad.tensor(ids), zgrad.tensor(mask)).logits.numpy()
        expected = theirs(torch.tensor(ids), attention_mask=torch.tensor(mask)).logits.numpy()
    return np.abs(actual - expected)[mask.astype(bool) if actual.ndim == 3 else ...].max()


@pytest.mark.parametrize("name", [*CHAT_MODELS, "distilbert/distilgpt2", ENCODER])
def test_logits(name, record_property):
    folder = hub_folder(name)
    if name == ENCODER:
        ours = zgrad.models.load(name, num_labels=3)
        theirs = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, num_labels=3
        )
        head = {k: torch.from_dlpack(x) for k, x in ours.classifier.state_dict().items()}
        theirs.classifier.load_state_dict(head)
    else:
        ours = zgrad.models.load(name)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    sides = ["right"] if name == ENCODER else ["right", "left"]
    difference = max(map(functools.partial(largest_difference, ours, theirs, tokenizer), sides))
    record_property("largest difference", difference)
    assert difference < 2e-3
    for text in TEXTS:
        assert Tokenizer(folder).backend.encode(text).ids == tokenizer(text)["input_ids"]


@pytest.mark.parametrize("name", CHAT_MODELS)
def test_a_chat_is_tokenized_as_transformers_does_and_only_answers_are_learned(name):
    folder, said = hub_folder(name), ["Hi!", "Hello.", "What is 2 + 2?", "It is 4."]
    messages = [
        {"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(said)
    ]
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    task = generating(Tokenizer(folder), 512, vocabulary=len(theirs))
    ((ids, labels),) = task.sequences(chat_row(messages=messages).values)
    assert ids == theirs.apply_chat_template(messages)["input_ids"][:-1]  # less a last line feed
    learned = theirs.decode([label for label in labels if label != -100])
    assert learned == f"Hello.{theirs.eos_token}It is 4.{theirs.eos_token}"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (ENCODER, {"do_lower_case": False}),
        ("distilbert/distilgpt2", {"add_prefix_space": True}),
        ("distilbert/distilgpt2", {"added_tokens_decoder": {"50257": {"content": "return code"}}}),
    ],
)
def test_tokenizer_config_overrides_as_in_transformers(tmp_path, name, settings):
    copy_tokenizer_files([hub.locate(hub_folder(name))], tmp_path)
    shutil.copyfile(hub_folder(name) / "config.json", tmp_path / "config.json")
    usual = Tokenizer(tmp_path).backend.encode(TEXTS[0]).ids
    edit_json(tmp_path / "tokenizer_config.json", **settings)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS[0])["input_ids"]
    assert Tokenizer(tmp_path).backend.encode(TEXTS[0]).ids == expected != usual
