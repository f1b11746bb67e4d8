"""A tokenizer as llama.cpp describes one."""

import json
import re
from typing import Any

from zgrad.formats.json_files import JsonObject
from zgrad.models.tokenizer import Tokenizer

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_SPECIAL_KEYS = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "pad_token": "padding",
}

# llama.cpp has each way of splitting words built in, under the name of a model that uses it.
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_GPT2_WORDS, _DIGITS = "GPT-2's expression", "each digit"
_SPLITTERS = {
    (_GPT2_WORDS,): "gpt-2",
    (_DIGITS, _GPT2_WORDS): "smollm",
    (_WORDS + r"\p{N}{1,3}" + _REST,): "dbrx",
    (_WORDS + r"\p{N}" + _REST,): "qwen2",
}


def vocabulary_metadata(tokenizer: Tokenizer, size: int) -> dict[str, Any]:
    """`size` is the rows of the embedding, which may be more than the tokens."""
    description = json.loads(tokenizer.backend.to_str())
    model = description["model"]
    if model["type"] != "BPE":
        raise ValueError(f"GGUF export needs a BPE tokenizer, but this one is {model['type']}")
    tokens, types = [f"[PAD{id}]" for id in range(size)], [_UNUSED] * size
    for token, id in tokenizer.backend.get_vocab().items():
        if id >= size:
            raise ValueError(f"the tokenizer's {token!r} is beyond the model's {size} tokens")
        is_byte = model["byte_fallback"] and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[id], types[id] = token, _BYTE if is_byte else _NORMAL
    for added in description["added_tokens"]:
        types[added["id"]] = _CONTROL if added["special"] else _USER_DEFINED

    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"]]
    if model["byte_fallback"]:
        if model["unk_token"] in tokens:
            types[tokens.index(model["unk_token"])] = _UNKNOWN
        # SentencePiece joins the pair that scores best, which is the one that merges first.
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        kind = {
            "model": "llama",
            "scores": [-float(ranks.get(token, len(merges))) for token in tokens],
            "add_space_prefix": tokenizer.backend.encode("a", add_special_tokens=False).tokens[0]
            != "a",
        }
    else:
        kind = {
            "model": "gpt2",
            "pre": _splitter(description),
            "merges": list(map(" ".join, merges)),
        }
    values = {
        **kind,
        "tokens": tokens,
        "token_type": types,
        "add_bos_token": bool(tokenizer.opening_ids),
        **{
            f"{key}_token_id": tokenizer.special_ids[name]
            for name, key in _SPECIAL_KEYS.items()
            if name in tokenizer.special_ids
        },
    }
    for end_of_turn in tokenizer.stop_ids[1:][-1:]:
        values["eot_token_id"] = end_of_turn
    template = {"tokenizer.chat_template": source} if (source := tokenizer.template_source) else {}
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()} | template


def _splitter(description: JsonObject) -> str:
    outer = description["pre_tokenizer"] or {"type": "none"}
    steps = []
    for step in outer.get("pretokenizers", [outer]):
        if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
            steps += [_GPT2_WORDS] if step["use_regex"] else []
        elif step["type"] == "Digits" and step["individual_digits"]:
            steps.append(_DIGITS)
        else:
            steps.append(step.get("pattern", {}).get("Regex", step["type"]))
    name = _SPLITTERS.get(tuple(steps))
    if name is None:
        raise ValueError(
            f"zgrad does not know llama.cpp's name for this tokenizer's pre_tokenizer {steps};"
            " export with --format hf, and use llama.cpp's converter"
        )
    return "llama-bpe" if name == "dbrx" and description["model"]["ignore_merges"] else name
