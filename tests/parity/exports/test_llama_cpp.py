"""GGUF files, as llama.cpp reads them."""

import json

import pytest
import tokenizers

import zgrad
from helpers import assert_close
from oracles import EXACT, hub_folder, llama_cpp, llama_cpp_logits
from tiny_models import DECODERS, SPECIALS, trained_adapters, write_model
from zgrad.models.export.gguf import export_gguf
from zgrad.models.families import FAMILIES
from zgrad.models.text.tokenizer import Tokenizer

TEXT = "The 2025 report:  it's 12,345.60 € over\tbudget, isn't it?\n\n  Größe 東京 🙂 x=f(y);"


def their_tokens(path, text):
    return json.loads(llama_cpp("llama-tokenize", path, "--prompt", text, "--ids", "--log-disable"))


def exported(tmp_path, family, dtype="f32", **changes):
    folder = write_model(tmp_path / "model", family, **changes)
    model, tokenizer = trained_adapters(zgrad.models.load(folder)), Tokenizer(folder)
    export_gguf(model, tokenizer, tmp_path / "tiny.gguf", dtype, "little")
    return model, tokenizer.backend, tmp_path / "tiny.gguf"


@pytest.mark.parametrize(
    "family", [name for name, config in DECODERS.items() if FAMILIES[config["model_type"]].gguf]
)
def test_every_family_gives_our_logits(tmp_path, family):
    changes = {"hidden_act": "silu"} | (
        {"sliding_window": 64} if "sliding_window" in DECODERS[family] else {}
    )
    model, tokenizer, path = exported(tmp_path, family, **changes)
    prompt = "hi, the quick brown fox"
    ids = tokenizer.encode(prompt).ids
    assert their_tokens(path, prompt) == ids
    assert_close(llama_cpp_logits(path, prompt), model(zgrad.tensor([ids])).logits[0, -1], 1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 0.01), ("q8_0", 0.15)])
def test_narrower_files_come_close(tmp_path, dtype, tolerance):
    model, tokenizer, path = exported(tmp_path, "granite-4", dtype)
    expected = model(zgrad.tensor([tokenizer.encode("the fox").ids])).logits[0, -1]
    assert_close(llama_cpp_logits(path, "the fox"), expected, tolerance)


def test_a_sentencepiece_tokenizer_splits_alike(tmp_path):
    folder = write_model(tmp_path / "model", "llama", vocab_size=400)
    merges = [
        ("▁", "t"),
        ("h", "e"),
        ("t", "h"),
        ("▁t", "he"),
        ("e", "r"),
        ("▁", "o"),
        ("th", "er"),
    ]
    pieces = [*SPECIALS, "<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abdehlorst"]
    vocabulary = {piece: number for number, piece in enumerate([*pieces, *map("".join, merges)])}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True)
    )
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
        prepend_scheme="first", split=False
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    export_gguf(zgrad.models.load(folder), Tokenizer(folder), tmp_path / "m.gguf", "f32", "little")
    for text in (TEXT, "the other brothers there"):
        assert their_tokens(tmp_path / "m.gguf", text) == tokenizer.encode(text).ids

    ours, path = Tokenizer(folder), tmp_path / "chat.gguf"
    export_gguf(zgrad.models.load(folder), ours, path, "f32", "little", is_chat=True)
    chat = ours.template().render([{"role": "user", "content": "the others"}], True)
    assert their_tokens(path, chat) == tokenizer.encode(chat).ids


@pytest.mark.parametrize(
    "name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-4.0-350m"]
)
def test_a_published_model_gives_our_tokens_and_our_greedy_text(command, tmp_path, name):
    folder, prompt = hub_folder(name), "A mainframe is a computer that"
    command(f"export {folder} --format gguf --to model.gguf")
    ours = command(
        f"generate {folder} --no-chat-template --temperature 0 --max-tokens 24 --prompt", prompt
    )
    theirs = llama_cpp(
        "llama-completion",
        "model.gguf",
        "-p",
        prompt,
        "-n",
        24,
        "--temp",
        0,
        "-no-cnv",
        "-c",
        256,
        *EXACT,
    )
    assert len(ours.out) > 60
    assert theirs.strip() == ours.out.strip()
    assert their_tokens("model.gguf", TEXT) == Tokenizer(folder).backend.encode(TEXT).ids
    (tmp_path / "model.gguf").unlink()
