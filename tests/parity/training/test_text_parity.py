"""Tokens, templates and greedy replies, beside transformers' from the same folder."""

import json
from pathlib import Path

import pytest
import tokenizers
import transformers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

from data_files import classifying, text_row
from tiny_models import EOS, ROLE, TEMPLATE, edit_json, write_model, write_tokenizer
from zgrad.models import load_tokenizer
from zgrad.models.text.chat import Chat
from zgrad.models.text.tokenizer import Tokenizer

SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "[UNK]", "[CLS]", "[SEP]", "<|endoftext|>"]
TEXTS = [
    "The Night batch ended   with code 1234, so nobody's paid.\n\n",
    " Größe? 東京 🙂 cafe\u0301 ﬁn",
    "<s>one </s> two[SEP]three <|endoftext|><new> <NEW> <extra>\tend",
]


def write_trained(folder, kind, family, **settings):
    """Its steps are no class's, so that it shows which of them a class replaces."""
    model, trainer = {
        "BPE": (models.BPE(unk_token="<unk>"), trainers.BpeTrainer),
        "WordPiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer),
        "Unigram": (models.Unigram(), trainers.UnigramTrainer),
    }[kind]
    backend = tokenizers.Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    unknown = {"unk_token": "<unk>"} if kind == "Unigram" else {}
    backend.train_from_iterator(
        [TEXTS[0], TEXTS[0].replace(" ", "Ġ"), "café thrw<>/[]|"] * 3,
        trainer(vocab_size=120, special_tokens=SPECIALS, show_progress=False, **unknown),
    )
    backend.post_processor = processors.TemplateProcessing(
        "<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 0)]
    )
    backend.save(str(folder / "tokenizer.json"))
    if settings.pop("listed", False):
        added = {0: "<s>", backend.get_vocab_size(): "<new>"}
        settings["added_tokens_decoder"] = {id: {"content": x} for id, x in added.items()}
    if settings.pop("old_files", False):
        (folder / "added_tokens.json").write_text(json.dumps({"<new>": backend.get_vocab_size()}))
        (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": "[SEP]"}))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps({"model_type": family}))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"add_prefix_space": True, "legacy": True, "do_lower_case": False, "add_eos_token": True},
        {"add_prefix_space": False, "tokenize_chinese_chars": False, "add_bos_token": False},
        {"listed": True, "additional_special_tokens": ["<extra>"], "bos_token": "[CLS]"},
        {"old_files": True, "eos_token": "</s>", "extra_special_tokens": {"a_token": "<extra>"}},
    ],
    ids=lambda settings: next(iter(settings), "plain"),
)
@pytest.mark.parametrize(
    ("kind", "family", "name"),
    [
        *(("BPE", family, None) for family in ("llama", "gpt2", "qwen3", "roberta")),
        *(("BPE", family, "LlamaTokenizerFast") for family in ("llama", "mistral", "qwen2")),
        *(("BPE", family, "GPT2Tokenizer") for family in ("llama", "granite")),
        ("BPE", "llama", "GPTNeoXTokenizer"),
        ("BPE", "llama", "CodeLlamaTokenizer"),
        ("BPE", "gpt2", "PreTrainedTokenizerFast"),
        ("WordPiece", "bert", None),
        ("WordPiece", "bert", "ElectraTokenizer"),
        ("WordPiece", "distilbert", "DistilBertTokenizer"),
        ("Unigram", "xlm-roberta", None),
        ("Unigram", "bert", "PreTrainedTokenizerFast"),
    ],
)
def test_each_class_and_setting(tmp_path, kind, family, name, settings):
    write_trained(tmp_path, kind, family, tokenizer_class=name, **settings)
    ours, theirs = Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert ours._special_tokens == theirs.special_tokens_map
    for text in TEXTS:
        ids = theirs(text)["input_ids"]
        assert ours.backend.encode(text).ids == ids
        assert ours.backend.decode(ids, skip_special_tokens=False) == theirs.decode(ids)
    pair = theirs(*TEXTS[:2])
    types = pair.get("token_type_ids", [0] * len(pair["input_ids"]))
    assert ours.framed(list(map(ours.encode, TEXTS[:2]))) == (pair["input_ids"], types)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_classifiers_texts_are_cut_alike(tmp_path, side):
    write_trained(tmp_path, "WordPiece", "bert", truncation_side=side)
    ours, theirs = Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    words = TEXTS[0].split() * 900
    for counts in [(1, 0), (30, 0), (4000, 0), (1, 30), (30, 1), (30, 30), (31, 30), (40, 60)]:
        text, second = (" ".join(words[:count]) for count in counts)
        example = classifying(ours, 20).tokenized([text_row(text, text_pair=second)])[0]
        expected = theirs(text, second or None, truncation=True, max_length=20)["input_ids"]
        assert example.tokens.tolist() == expected, counts


@pytest.mark.parametrize("max_length", [None, 12])
@pytest.mark.parametrize("side", ["left", "right"])
def test_the_public_tokenizers_batches(tmp_path, side, max_length):
    write_trained(tmp_path, "WordPiece", "bert", truncation_side=side)
    ours, theirs = load_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    texts = [*TEXTS[:2], "paid"]
    for given in ([texts], [texts, texts[::-1]]):
        expected = theirs(*given, padding=True, truncation=bool(max_length), max_length=max_length)
        assert {k: x.tolist() for k, x in ours(*given, max_length=max_length).items()} == expected


@pytest.mark.parametrize("prompting", [False, True])
def test_the_public_tokenizers_chats(tmp_path, prompting):
    write_model(tmp_path, "llama")
    ours, theirs = load_tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "the ox"}]
    (batch, text), (expected, expected_text) = (
        [
            each.apply_chat_template(chat, add_generation_prompt=prompting, tokenize=tokenize)
            for tokenize in (True, False)
        ]
        for each in (ours, theirs)
    )
    assert (batch["input_ids"].tolist(), text) == ([expected["input_ids"]], expected_text)
    assert (ours.eos_token_id, ours.pad_token_id) == (theirs.eos_token_id, theirs.pad_token_id)


def test_a_template_sees_the_same_variables(tmp_path):
    source = (
        "{{ bos_token }}{{ sep_token is defined }}{{ mask_token }}{{ image_token }}{{ mood }}"
        "{{ tools | tojson(true, 1) }}{{ documents | tojson(sort_keys=true) }}"
        "{% for m in messages %}{% generation %}{% set x = 1 %}{{ m | tojson }}{% endgeneration %}"
        "{{ x }}{% endfor %}"
    )
    write_model(tmp_path, "llama", sep_token_id=ROLE)
    write_tokenizer(tmp_path, bos_token=None, mask_token="<pad>", image_token="<|role|>")
    (tmp_path / "additional_chat_templates").mkdir()
    (tmp_path / "additional_chat_templates/tool_use.jinja").write_text(source)
    messages = [
        {"role": "user", "content": "a <", "name": None},
        {"role": "assistant", "content": "> b", "reasoning": "hm"},
    ]
    variables = {"tools": [{"name": "é"}], "documents": [{"title": "t", "text": "x"}], "mood": 3}
    ours, theirs = Tokenizer(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids = ours.chat_markers.encode(Chat(ours, messages, variables).prompt()).ids
    assert ids == theirs.apply_chat_template(messages, **variables)["input_ids"]


def test_greedy_replies_follow_the_generation_config(command):
    write_model("model", "llama-3")
    write_tokenizer("model", template=TEMPLATE.replace("{{ eos_token }}", ""), eos_token=None)
    edit_json("model/config.json", eos_token_id=None)
    tokenizer = transformers.AutoTokenizer.from_pretrained("model")
    inputs = tokenizer.apply_chat_template(
        [{"role": "user", "content": "hi"}], add_generation_prompt=True, return_tensors="pt"
    )
    model, length = (
        transformers.AutoModelForCausalLM.from_pretrained("model"),
        inputs.input_ids.numel(),
    )

    def compared(**settings):
        usual = {"do_sample": False, "max_new_tokens": 24, "eos_token_id": EOS}
        Path("model/generation_config.json").write_text(json.dumps(usual | settings))
        model.generation_config = config = transformers.GenerationConfig.from_pretrained("model")
        reply = model.generate(**inputs, tokenizer=tokenizer)[0, length:].tolist()
        ends = config.eos_token_id if isinstance(config.eos_token_id, list) else [EOS]
        text = tokenizer.decode(reply[:-1] if reply[-1] in ends else reply)
        assert command("generate model --prompt hi").out == f"{text}\n", settings
        return reply

    plain = compared()
    spelling = [[[plain[1], 77], 50.0], [[77, 78], 50.0]]
    for settings in [
        {"repetition_penalty": 3.0},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": plain[2:4]},
        {"begin_suppress_tokens": plain[:3]},
        {"bad_words_ids": [plain[2:4], plain[5:6]]},
        {"sequence_bias": spelling},
        {"eos_token_id": [EOS, plain[3]]},
        {"eos_token_id": [EOS, plain[3]], "min_new_tokens": 6},
        {"eos_token_id": [EOS, plain[3]], "min_length": length + 6},
        {"sequence_bias": spelling, "stop_strings": [tokenizer.decode([77, 78])]},
        {"max_new_tokens": None, "max_length": length + 5},
    ]:
        assert compared(**settings) != plain, settings
    for settings in [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}, {"temperature": 1e-6}]:
        assert compared(do_sample=True, **settings) == plain
