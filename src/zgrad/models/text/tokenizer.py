"""A model's tokenizer, with its special tokens and its chat templates."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from zgrad.formats.extras import hf_library
from zgrad.formats.json_files import read_object_if_any
from zgrad.models import hub
from zgrad.models.config_fields import Fields
from zgrad.models.text.markers import Markers, pattern_of
from zgrad.models.text.template import ChatTemplate, template_sources
from zgrad.models.text.tokenizer_classes import read_tokenizer

_SPECIALS = ("bos_token", "eos_token", "pad_token", "unk_token", "sep_token", "cls_token")
_SLOT = 2**32 - 1  # no token's id
_ASKED, _ANSWERED = (
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Goodbye"},
)


class Tokenizer:
    def __init__(self, folder: Path, now: datetime | None = None, lenient: bool = False) -> None:
        """`now` is the date that a chat template sees.

        Runs of versions 1 and 2 are `lenient`: files that are now refused are read as they were.
        """
        self.folder, self._now, self._lenient = folder, now or datetime.now(), lenient
        generation, config = (
            read_object_if_any(folder / name) for name in (hub.GENERATION_CONFIG, hub.CONFIG)
        )
        self.config, loaded = config, read_tokenizer(folder, config, lenient)
        self.backend, self._special_tokens, self.settings, self.unknown_id = loaded
        self._added = self.backend.get_added_tokens_decoder()
        self.template_sources = template_sources(folder, self.settings)
        if lenient and "default" not in self.template_sources:
            self.template_sources = {}
        self.gives_token_types = "token_type_ids" in str(self.settings.get("model_input_names"))
        self._templates: dict[str, ChatTemplate] = {}
        self._dropped: dict[str, bool] = {}

        # A class's default tokens are added even if the model has no row for them.
        sizes = (self.backend.get_vocab_size(), config.get("vocab_size"))
        self.size = min(size for size in sizes if type(size) is int)
        self.special_ids: dict[str, int] = {}
        for name in _SPECIALS:
            by_name = self.backend.token_to_id(self._special_tokens.get(name, ""))
            by_id = (each.get(f"{name}_id") for each in (generation, config))
            for id in self._known([by_name, *by_id])[:1]:
                self.special_ids[name] = id
        listed = [each.get("eos_token_id") for each in (generation, config)]
        self.stop_ids = self._known([self.special_ids.get("eos_token"), *listed])
        self.pad_id = self.special_ids.get("pad_token", 0)
        # What the tokenizer puts before any text. It may also put an end after it.
        around = self.framed([[_SLOT]])[0]
        self.opening_ids = around[: [*around, _SLOT].index(_SLOT)]

    def _known(self, ids: Iterable[Any]) -> list[int]:
        flat = (id for item in ids for id in (item if isinstance(item, list) else [item]))
        return list(dict.fromkeys(id for id in flat if type(id) is int and 0 <= id < self.size))

    @functools.cached_property
    def mask_id(self) -> int:
        """The token that stands for a hidden one."""
        id: int | None = self.backend.token_to_id(self._special_tokens.get("mask_token", ""))
        if id is None or id >= self.size:
            raise ValueError("the model's tokenizer has no mask_token to hide tokens with")
        return id

    @functools.cached_property
    def _frames(self) -> list[list[tuple[int, int]]]:
        """The ids and the types around a text and around a pair, with slots for the texts."""
        first, second = (hf_library("tokenizers").Encoding() for _ in range(2))
        first.pad(1, pad_id=_SLOT)
        second.pad(1, pad_id=_SLOT - 1, pad_type_id=1)
        frames = self.backend.post_process(first), self.backend.post_process(first, second)
        return [list(zip(frame.ids, frame.type_ids, strict=True)) for frame in frames]

    def framed(self, texts: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        """A text's ids or a pair's, among the special tokens that go there; and each one's type."""
        ids, types = list[int](), list[int]()
        for id, kind in self._frames[len(texts) - 1]:
            ids += texts[_SLOT - id] if _SLOT - id < len(texts) else [id]
            types += [kind] * (len(ids) - len(types))
        return ids, types if self.gives_token_types else [0] * len(ids)

    def room(self, max_length: int, texts: int) -> int:
        """How many of `max_length` tokens the special ones leave for one text or for two."""
        if (room := max_length - len(self.framed([[]] * texts)[0])) < texts:
            raise ValueError(f"a length of {max_length} leaves no room beside the special tokens")
        return room

    @functools.cached_property
    def keeps_end(self) -> bool:
        """Whether a text that is too long loses its first tokens."""
        settings = Fields(self.settings, f"{hub.TOKENIZER_CONFIG}: ")
        return bool(settings.choice("truncation_side", ("left", "right"), "right") == "left")

    def truncated(self, texts: list[list[int]], room: int) -> list[list[int]]:
        """A text's ids or a pair's, of which the longer loses tokens first."""
        if sum(map(len, texts)) <= room:
            return texts
        counts = [room]
        if len(texts) == 2:
            shorter = min(*map(len, texts), room // 2)
            counts = [shorter, room - shorter][:: -1 if len(texts[0]) > len(texts[1]) else 1]
        kept = zip(texts, counts, strict=True)
        return [ids[len(ids) - count :] if self.keeps_end else ids[:count] for ids, count in kept]

    def template(self, has_tools: bool = False) -> ChatTemplate:
        name = "tool_use" if has_tools and "tool_use" in self.template_sources else "default"
        if name not in self.template_sources:
            others = f", only {', '.join(self.template_sources)}" * bool(self.template_sources)
            raise ValueError(f"the model has no default chat template{others}")
        if self.settings.get("split_special_tokens") and not self._lenient:
            raise ValueError(
                "tokenizer_config.json has split_special_tokens, so the chat template's own"
                " markers would be mere text; remove that, or give --no-chat-template"
            )
        return self._compiled(name)

    def _compiled(self, name: str) -> ChatTemplate:
        if name not in self._templates:
            source = self.template_sources[name]
            self._templates[name] = ChatTemplate(source, self._special_tokens, self._now)
        return self._templates[name]

    def _sample(self, *messages: dict[str, str]) -> str:
        """What the template makes of a small chat. A fault in it is told when it is used."""
        name = "default" if "default" in self.template_sources else "tool_use"
        with contextlib.suppress(ValueError, KeyError):
            return self._compiled(name).render(messages, False)
        return ""

    def _markers_in(self, text: str) -> list[str]:
        """The added tokens there, other than those for runs of spaces."""
        added = (token.content for token in self._added.values() if token.content.strip())
        return pattern_of(added).findall(text)

    @functools.cached_property
    def reply_ending_id(self) -> int | None:
        """The control token with which the template ends a reply."""
        after = self._sample(_ASKED, _ANSWERED).partition("Goodbye")[2]
        ids = [self.backend.token_to_id(text) for text in self._markers_in(after)]
        special = [id for id in ids if self._added[id].special or id in self.stop_ids]
        return next(iter(self._known([special, ids])), None)

    @property
    def reply_ending_ids(self) -> list[int]:
        return self._known([*self.stop_ids, self.reply_ending_id])

    @functools.cached_property
    def markers(self) -> Markers:
        """What no text may spell: the special tokens, and whichever others part a chat's turns.

        Tags that come in pairs, such as <think> and </think>, are left for a reply to write.
        """
        sample = self._sample(_ASKED, _ANSWERED, _ASKED)
        between = self._markers_in(sample.partition("Hello")[2])
        added = {token.content for token in self._added.values()}
        tags = {tag for tag in added if "/" in tag and tag.replace("/", "", 1) in added}
        tags |= {tag.replace("/", "", 1) for tag in tags}
        after = self._markers_in(sample.partition("Goodbye")[2])
        ending = self.reply_ending_ids
        special = [x.content for id, x in self._added.items() if x.special or id in ending]
        return Markers(self.backend, {*special, *after, *(set(between) - tags)}, self.unknown_id)

    @functools.cached_property
    def chat_markers(self) -> Markers:
        """What only a template or a reply may spell: those, and all that a template mentions."""
        system = {"role": "system", "content": "Greet"}
        listed = str(self.settings.get("chat_control_tokens"))
        written = [*self.template_sources.values(), self._sample(system, _ASKED, _ANSWERED), listed]
        found = self._markers_in("\0".join(written))
        found += self._markers_in(" ".join(f"{tag[0]}/{tag[1:]}" for tag in found))  # closing tags
        return Markers(self.backend, {*self.markers.texts, *found}, self.unknown_id)

    def encode(self, text: str) -> list[int]:
        """A user's text, in which no marker counts. Nothing is added."""
        ids: list[int] = self.markers.encode(self.markers.checked(text)).ids
        return ids

    def drops(self, character: str) -> bool:
        """Whether the tokens keep nothing of a character that is no space, or only part of it."""
        if character not in self._dropped:
            ids = self.backend.encode(character, add_special_tokens=False).ids
            kept = self.backend.decode(ids, skip_special_tokens=False).strip()
            is_lost = not kept or ("\ufffd" in kept and character != "\ufffd")
            self._dropped[character] = is_lost and not character.isspace()
        return self._dropped[character]

    def is_blank(self, text: str) -> bool:
        """Whether it has only spaces, and characters that the tokenizer drops."""
        if (text := text.lstrip()) and not self.drops(text[0]):
            return False
        return all(character.isspace() or self.drops(character) for character in set(text))

    def stream(self, tokens: Iterable[int]) -> Iterator[str]:
        """The text of tokens that follow some other text, in whole characters.

        There is a piece for each token, which may be empty, and one for what is left at the end.
        """
        decode = functools.partial(self.backend.decode, skip_special_tokens=False)
        anchor = self.encode("a")  # at the very start, a decoder may drop a space
        skipped, held = len(decode(anchor)), list[int]()
        for token in tokens:
            held.append(token)
            if (piece := decode(anchor + held)[skipped:]).endswith("\ufffd"):
                yield ""
            else:
                held.clear()
                yield piece
        yield decode(anchor + held)[skipped:]
