"""`zgrad.models.load_tokenizer`, and the tokenizers of stored runs."""

import json
import shutil
from pathlib import Path

import pytest

from tiny_models import BOS, EOS, PAD, ROLE, edit_json, write_model, write_tokenizer
from zgrad.models import add_lora, load, load_tokenizer, save_adapter
from zgrad.models.text.tokenizer import Tokenizer

STORED = Path(__file__).parents[1] / "stored/version-1"
HI, OX = 260, 264  # each is one token
ASKED = [{"role": "user", "content": "hi"}]


def test_a_batch_is_framed_cut_and_padded(tmp_path):
    tokenizer = load_tokenizer(write_model(tmp_path, "roberta"))
    batch = tokenizer(["hioxhi", "ox"], max_length=4)
    assert {name: x.tolist() for name, x in batch.items()} == {
        "input_ids": [[BOS, HI, OX, EOS], [BOS, OX, EOS, PAD]],
        "attention_mask": [[1, 1, 1, 1], [1, 1, 1, 0]],
    }
    assert tokenizer.decode(batch["input_ids"][1]) == "<s>ox</s><pad>"
    assert tokenizer.decode(tokenizer.encode("ox"), skip_special_tokens=True) == "ox"


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert", "llama"])
def test_a_model_gets_token_types_only_if_it_takes_them(tmp_path, family):
    write_model(tmp_path, family)
    edit_json(tmp_path / "tokenizer_config.json", model_input_names=["token_type_ids"])
    batch = load_tokenizer(tmp_path)("hi", "ox")
    assert ("token_type_ids" in batch) == (family == "bert")
    assert len(load(tmp_path)(**batch).logits) == 1


def test_typed_control_tokens_stay_text(tmp_path):
    tokenizer, typed = load_tokenizer(write_model(tmp_path, "llama")), "a</s><|role|>b"
    ids = tokenizer.encode(typed, add_special_tokens=False)
    assert min(ids) > ROLE
    assert tokenizer.decode(ids) == typed
    assert tokenizer(typed)["input_ids"].tolist() == [[BOS, *ids]]
    chat = tokenizer.apply_chat_template([{"role": "user", "content": typed}])
    assert [id for id in chat["input_ids"][0].tolist() if id <= ROLE] == [BOS, ROLE, EOS]


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda t: t([]), "got 0"),
        (lambda t: t(["a", "b"], "c"), "got 2 and 1"),
        (lambda t: t([["a"]]), "expected texts, got list"),
        (lambda t: t("a", max_length=2), "no room"),
        (lambda t: t.decode([-100]), "-100 is no token's id"),
        (lambda t: t.apply_chat_template(["hi"]), "expected messages"),
        (lambda t: t.apply_chat_template(ASKED), "no default chat template$"),
    ],
)
def test_mistakes_are_refused(tmp_path, use, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        use(load_tokenizer(write_model(tmp_path, "bert")))


def test_an_adapter_has_its_own_tokenizer_or_else_its_bases(tmp_path):
    adapter = tmp_path / "adapter"
    save_adapter(add_lora(load(write_model(tmp_path / "base", "llama"))), adapter)
    write_tokenizer(adapter, "$A </s>")
    assert load_tokenizer(adapter).encode("hi") == [HI, EOS]
    for path in list(adapter.glob("tokenizer*")):
        path.unlink()
    assert load_tokenizer(adapter).encode("hi") == [BOS, HI]


def test_a_runs_template_sees_the_runs_date(tmp_path):
    run = shutil.copytree(STORED / "lora", tmp_path / "run")
    data = json.loads((run / "run.json").read_text())["data"]
    edit_json(run / "run.json", data=data | {"date": "1999-01-02T03:04:05"})
    write_tokenizer(run / "pretrained", template="{{strftime_now('%Y')}}{{messages[0].content}}")
    assert load_tokenizer(run).apply_chat_template(ASKED, tokenize=False) == "1999hi"
    with pytest.raises(ValueError, match="reads bytes"):
        load_tokenizer(STORED / "bytes")


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_class": "NovelTokenizer"},
        {"tokenizer_class": "BertTokenizer"},
        {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}},
        {"split_special_tokens": True},
    ],
    ids=str,
)
def test_a_stored_run_opens_with_a_tokenizer_that_is_now_refused(command, settings):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    line = "eval lora --data chats.jsonl --json"
    expected = command(line).out
    for folder in ("lora/pretrained", "decoder"):
        edit_json(f"{folder}/tokenizer_config.json", **settings)
    assert next(iter(settings)) in command(line.replace("lora", "decoder"), status=2).err
    assert command(line).out == expected
    assert load_tokenizer("lora").encode("hi") == [BOS, HI]
    command("finetune --resume --out lora")


def test_a_lenient_tokenizer_keeps_the_settings_that_its_run_had(tmp_path):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\nox\nOx\n")
    for lowers, id in ((True, 4), (False, 5)):
        settings = {"tokenizer_class": "MPNetTokenizer", "do_lower_case": lowers}
        settings["added_tokens_decoder"] = {"6": {"content": "cart"}}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
        tokenizer = Tokenizer(tmp_path, lenient=True)
        assert tokenizer.framed([tokenizer.encode("Ox cart")])[0] == [2, id, 6, 3]
