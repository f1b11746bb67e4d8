"""A model's tokenizer, with its special tokens and its chat template."""

import functools
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from zgrad.formats.extras import hf_library
from zgrad.formats.json_files import JsonObject, read_object_if_any
from zgrad.models import hub
from zgrad.models.chat import ChatTemplate

_SPECIALS = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token")
_BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_MOST_HELD_TOKENS = 8  # while waiting for a character's last byte


class Tokenizer:
    def __init__(self, folder: Path, now: datetime | None = None) -> None:
        """`now` is the date that a chat template sees."""
        self.folder, self._now = folder, now or datetime.now()
        settings = read_object_if_any(folder / "tokenizer_config.json")
        self.backend = _backend(folder, settings)
        # A tokenizer's file may ask for both, and they would hide a text's real length.
        self.backend.no_padding()
        self.backend.no_truncation()
        self.template_source = _template_source(folder, settings)

        configs = [
            read_object_if_any(folder / name) for name in (hub.GENERATION_CONFIG, hub.CONFIG)
        ]
        named = read_object_if_any(folder / "special_tokens_map.json") | settings
        self.special_ids: dict[str, int] = {}
        for name in _SPECIALS:
            by_name = self._id_of(named.get(name))
            for id in self._known([by_name, *(config.get(f"{name}_id") for config in configs)])[:1]:
                self.special_ids[name] = id
        listed = [config.get("eos_token_id") for config in configs]
        self.stop_ids = self._known([self.special_ids.get("eos_token"), *listed])
        self.pad_id = self.special_ids.get("pad_token", 0)
        # What the tokenizer puts before any text. It may also put an end after it.
        probe = self.backend.encode("a")
        self.opening_ids: list[int] = probe.ids[: [*probe.special_tokens_mask, 0].index(0)]

    def _id_of(self, token: Any) -> int | None:
        """Of a token as the settings give it: its text, or an object with that."""
        text = token.get("content") if isinstance(token, dict) else token
        if not isinstance(text, str) or text.encode(errors="replace").decode() != text:
            return None
        id: int | None = self.backend.token_to_id(text)
        return id

    def _known(self, ids: Iterable[Any]) -> list[int]:
        flat = (id for item in ids for id in (item if isinstance(item, list) else [item]))
        size = self.backend.get_vocab_size()
        return list(dict.fromkeys(id for id in flat if type(id) is int and 0 <= id < size))

    @functools.cached_property
    def template(self) -> ChatTemplate:
        if self.template_source is None:
            raise ValueError("the model has no chat template")
        tokens = {name: self.backend.id_to_token(id) for name, id in self.special_ids.items()}
        return ChatTemplate(self.template_source, tokens, self._now)

    @functools.cached_property
    def reply_ending_ids(self) -> list[int]:
        """The stop tokens, and the special token with which the template ends a reply."""
        added = self.backend.get_added_tokens_decoder()
        turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Goodbye"}]
        after = self.template.render(turns, False).rpartition("Goodbye")[2]
        special = [id for id in self.encode(after) if id in added and added[id].special]
        return self._known([*self.stop_ids, *special[:1]])

    def encode(self, text: str) -> list[int]:
        """Nothing is added: a chat template writes its own opening."""
        ids: list[int] = self.backend.encode(text, add_special_tokens=False).ids
        return ids

    def opened(self, ids: list[int]) -> list[int]:
        """After the tokenizer's opening, unless the text spelled that out itself."""
        return ids if ids[: len(self.opening_ids)] == self.opening_ids else self.opening_ids + ids

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """The text of tokens that follow some other text, in pieces that are whole characters."""
        anchor = self.encode("a")  # at the very start, a decoder may drop a space
        skipped, held = len(self.backend.decode(anchor)), list[int]()
        for token in tokens:
            held.append(token)
            piece = self.backend.decode(anchor + held)[skipped:]
            if not piece.endswith("\ufffd") or len(held) == _MOST_HELD_TOKENS:
                held.clear()
                yield piece
        yield self.backend.decode(anchor + held)[skipped:]


def _apply_settings(backend: Any, settings: JsonObject) -> None:
    """Where tokenizer_config.json differs from tokenizer.json, transformers follows the former."""
    library = hf_library("tokenizers")
    if isinstance(backend.normalizer, library.normalizers.BertNormalizer):
        for setting, attribute in _BERT_SETTINGS.items():
            if setting in settings:
                setattr(backend.normalizer, attribute, settings[setting])
    is_byte_level = isinstance(backend.pre_tokenizer, library.pre_tokenizers.ByteLevel)
    if is_byte_level and settings.get("add_prefix_space") is not None:
        backend.pre_tokenizer.add_prefix_space = settings["add_prefix_space"]
    added = {int(id): token for id, token in settings.get("added_tokens_decoder", {}).items()}
    for id in sorted(added.keys() - backend.get_added_tokens_decoder().keys()):
        backend.add_tokens([library.AddedToken(**added[id])])
        if backend.token_to_id(added[id]["content"]) != id:
            raise ValueError(f"added_tokens_decoder cannot give {added[id]['content']!r} id {id}")


def _backend(folder: Path, settings: JsonObject) -> Any:
    library = hf_library("tokenizers")
    path = next(filter(Path.exists, (folder / "tokenizer.json", folder / "vocab.txt")), None)
    if path is None:
        raise ValueError(
            f"{folder} has no tokenizer.json; transformers writes one with"
            " AutoTokenizer.from_pretrained(...).save_pretrained(...)"
        )
    try:
        if path.suffix == ".json":
            backend = library.Tokenizer.from_file(str(path))
        else:
            word_pieces = library.BertWordPieceTokenizer(
                library.models.WordPiece.read_file(str(path))
            )
            backend = library.Tokenizer.from_str(word_pieces.to_str())
        _apply_settings(backend, settings)
    except Exception as error:  # the library raises no narrower kind
        raise ValueError(f"cannot load {path}: {error}") from None
    return backend


def _template_source(folder: Path, settings: JsonObject) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text("utf-8", "replace")
    source = settings.get("chat_template")
    if isinstance(source, list):
        named = (x for x in source if isinstance(x, dict) and x.get("name") == "default")
        source = next(named, {}).get("template")
    return source if isinstance(source, str) else None
