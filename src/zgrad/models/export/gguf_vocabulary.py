"""A tokenizer as llama.cpp describes one."""

import json
import re
from collections.abc import Mapping
from typing import Any

from zgrad.formats.json_files import JsonObject
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.models.text.tokenizer_classes import QWEN_WORDS

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_SPECIAL_KEYS = {"bos_token": "bos", "unk_token": "unknown", "pad_token": "padding"}
_STOP_KEYS = "eos", "eot", "eom"
# llama.cpp also stops at these, whatever the file says.
_KNOWN_STOPS = (
    "<|eot_id|> <|eom_id|> <|im_end|> <|end|> <|endoftext|> <|end_of_text|> <end_of_turn>"
)
# How SentencePiece marks spaces, as a normalizer.
_MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
_OPEN_WITH_SPACE = {"type": "Prepend", "prepend": "▁"}

# llama.cpp has each way of splitting words built in, under the name of a model that uses it.
_GPT2_WORDS, _DIGITS = "GPT-2's expression", "each digit"
_SPLITTERS = {
    (_GPT2_WORDS,): "gpt-2",
    (_DIGITS, _GPT2_WORDS): "smollm",
    (QWEN_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|"),): "dbrx",
    (QWEN_WORDS,): "qwen2",
}


class Vocabulary:
    """The `metadata`, and `remarks` on what it cannot say. What changes most texts is refused."""

    def __init__(self, tokenizer: Tokenizer, size: int, is_chat: bool) -> None:
        """`size` is the rows of the embedding, which may be more than the tokens."""
        self._tokenizer, self._description = tokenizer, json.loads(tokenizer.backend.to_str())
        self._model = model = self._description["model"]
        self.remarks: list[str] = []
        if model["type"] != "BPE":
            raise ValueError(f"GGUF export needs a BPE tokenizer, but this one is {model['type']}")
        for name in filter(
            model.get, ("dropout", "continuing_subword_prefix", "end_of_word_suffix")
        ):
            raise _lacking(name)
        self._chat_start = None  # the first token of every prompt
        if is_chat:
            prompt = tokenizer.template().render([{"role": "user", "content": "Hello"}], True)
            self._chat_start = tokenizer.backend.encode(prompt, add_special_tokens=False).ids[0]
        tokens, types = self._tokens(size)
        values = {
            **(self._sentence_pieces(tokens) if model["byte_fallback"] else self._byte_pairs()),
            "tokens": tokens,
            "token_type": types,
            **self._special_ids(tokens),
        }
        self.metadata = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
        self.metadata |= _templates(tokenizer.template_sources)

    def _tokens(self, size: int) -> tuple[list[str], list[int]]:
        tokens, types = [f"[PAD{id}]" for id in range(size)], [_UNUSED] * size
        for token, id in self._model["vocab"].items():
            if id >= size:
                raise ValueError(f"the tokenizer's {token!r} is beyond the model's {size} tokens")
            is_byte = self._model["byte_fallback"] and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
            tokens[id], types[id] = token, _BYTE if is_byte else _NORMAL
        # A tokenizer's class may add tokens for which the model has no rows.
        for added in (x for x in self._description["added_tokens"] if x["id"] < size):
            tokens[added["id"]] = added["content"]
            types[added["id"]] = _CONTROL if added["special"] else _USER_DEFINED
            for name in filter(added.get, ("lstrip", "rstrip", "single_word")):
                raise _lacking(f"{name} for the token {added['content']!r}")
        if self._model["byte_fallback"] and self._model["unk_token"] in tokens:
            types[tokens.index(self._model["unk_token"])] = _UNKNOWN
        return tokens, types

    def _steps(self, stage: str, plural: str) -> list[JsonObject]:
        outer = self._description[stage]
        return list(outer.get(plural, [outer])) if outer else []

    def _merges(self) -> list[list[str]]:
        return [x.split(" ") if isinstance(x, str) else x for x in self._model["merges"]]

    def _sentence_pieces(self, tokens: list[str]) -> dict[str, Any]:
        normalizers = self._steps("normalizer", "normalizers")
        splitters = self._steps("pre_tokenizer", "pretokenizers")
        for step in (x for x in normalizers if x not in (_MARK_SPACES, _OPEN_WITH_SPACE)):
            raise _lacking(f"normalizer {step['type']}")
        spans_words = any("▁" in token[1:] for token in self._model["vocab"])
        for step in splitters:
            if step.get("replacement") != "▁" or (step["split"] and spans_words):
                raise _lacking(f"pre_tokenizer {step['type']}, which splits texts")
        if not splitters and _MARK_SPACES not in normalizers:
            raise _lacking("pre_tokenizer, which leaves spaces unmarked")
        if self._model["ignore_merges"]:
            raise _lacking("ignore_merges")
        schemes = [step["prepend_scheme"] for step in splitters]
        is_spaced = _OPEN_WITH_SPACE in normalizers or "always" in schemes
        # llama.cpp puts a space at the start and after each special token, or else nowhere.
        if "first" in schemes and not is_spaced:
            is_spaced = self._chat_start not in self._tokenizer.backend.get_added_tokens_decoder()
            if is_spaced and self._tokenizer.template_sources:
                self.remarks.append(
                    "llama.cpp puts a space after each special token in a text, which this"
                    " tokenizer's prepend_scheme does not"
                )
        # SentencePiece joins the pair that scores best, which is the one that merges first.
        merges = self._merges()
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
        scores = [-float(ranks.get(token, len(merges))) for token in tokens]
        return {"model": "llama", "scores": scores, "add_space_prefix": is_spaced}

    def _byte_pairs(self) -> dict[str, Any]:
        steps = self._steps("pre_tokenizer", "pretokenizers")
        name = _SPLITTERS.get(splits := tuple(filter(None, map(_split_of, steps))))
        if name is None or steps[-1]["type"] != "ByteLevel":
            raise _lacking(f"pre_tokenizer {list(splits)}")
        if self._model["ignore_merges"] and name != "dbrx":
            raise _lacking("ignore_merges, with this way of splitting words")
        for step in self._steps("normalizer", "normalizers"):
            if (step["type"], name) != ("NFC", "qwen2"):  # which every Qwen model has
                raise _lacking(f"normalizer {step['type']}")
            self.remarks.append(
                "llama.cpp has no normalizer, so give it text in Unicode's form NFC"
            )
        if not self._model["merges"]:
            raise _lacking("empty list of merges")
        return {
            "model": "gpt2",
            "pre": "llama-bpe" if self._model["ignore_merges"] else name,
            "merges": list(map(" ".join, self._merges())),
        }

    def _special_ids(self, tokens: list[str]) -> dict[str, Any]:
        tokenizer, opening = self._tokenizer, self._tokenizer.opening_ids
        ids = {
            key: tokenizer.special_ids[name]
            for name, key in _SPECIAL_KEYS.items()
            if name in tokenizer.special_ids
        }
        if len(opening) > 1:
            raise _lacking("post_processor, which opens a text with several tokens")
        if tokenizer.framed([[]])[0] != opening:
            self.remarks.append(
                "The tokenizer's post_processor ends every text with a token, but no prompt may end"
                " so; the file's add_eos_token is false"
            )
        if opening:
            ids["bos"] = opening[0]
        # The end of a reply must have one of llama.cpp's three places.
        ranked = *tokenizer.stop_ids[:1], tokenizer.reply_ending_id, *tokenizer.stop_ids
        stops = [id for id in dict.fromkeys(ranked) if id is not None]
        stops[2:] = sorted(stops[2:], key=lambda id: tokens[id] in _KNOWN_STOPS.split())
        ids |= dict(zip(_STOP_KEYS, stops, strict=False))
        if rest := [tokens[id] for id in stops[3:] if tokens[id] not in _KNOWN_STOPS.split()]:
            self.remarks.append(
                f"GGUF holds three stop tokens, so tell llama.cpp to stop at {rest}"
            )
        # llama.cpp would put it before a chat too, whose template alone says how that opens.
        adds_opening = bool(opening) and self._chat_start in (None, *opening)
        numbers = {f"{key}_token_id": id for key, id in ids.items()}
        return {"add_bos_token": adds_opening, "add_eos_token": False, **numbers}


def _lacking(setting: str) -> ValueError:
    return ValueError(
        f"GGUF cannot hold this tokenizer's {setting}, so llama.cpp would read texts otherwise"
        " than the model learned them; export with --format hf"
    )


def _split_of(step: JsonObject) -> str | None:
    """Where a step of a pre_tokenizer splits a text, if anywhere."""
    if step["type"] == "ByteLevel" and not step["add_prefix_space"]:
        return _GPT2_WORDS if step["use_regex"] else None
    if step["type"] == "Digits" and step["individual_digits"]:
        return _DIGITS
    keeps_matches = (step.get("behavior"), step.get("invert")) in (
        ("Isolated", False),
        ("Isolated", True),
        ("Removed", True),
    )
    pattern: str | None = step["pattern"].get("Regex") if keeps_matches else None
    return pattern or json.dumps(step)


def _templates(sources: Mapping[str, str]) -> dict[str, Any]:
    named = {re.sub(r"\W", "_", name, flags=re.ASCII): text for name, text in sources.items()}
    metadata: dict[str, Any] = {}
    if "default" in named:
        metadata["tokenizer.chat_template"] = named.pop("default")
    if named:
        metadata["tokenizer.chat_templates"] = list(named)
    return metadata | {f"tokenizer.chat_template.{name}": text for name, text in named.items()}
