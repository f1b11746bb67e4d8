"""Keeping users' text from becoming control tokens, whose spellings are called markers here.

Before a template sees a user's text, `escaped` breaks each marker in it. So the markers that are
whole in the template's output are its own, and `resolved` gives those a secret spelling. `encode`
makes control tokens of the secret spellings, and of nothing else.
"""

import functools
import itertools
import json
import re
import secrets
from collections.abc import Iterable
from typing import Any

from zgrad.formats.extras import hf_library

# Digits pass unchanged through whatever a template does to a text, such as writing it as JSON.
BREAK = str(10**19 + secrets.randbelow(9 * 10**19))
_FIRST_SECRET, _FILLER = 0xF0000, "\U0010ffff"  # for private use; no character at all
_SECRET = re.compile(f"[{chr(_FIRST_SECRET)}-\U0010fffd]{_FILLER}+")


def pattern_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Finds the longest. Grouping them by their start keeps it quick when there are thousands."""
    groups = itertools.groupby(sorted(texts, reverse=True), lambda text: text[:3])
    branches = (
        f"{re.escape(start)}(?:{'|'.join(re.escape(text[3:]) for text in group)})"
        for start, group in groups
    )
    return re.compile("|".join(branches) or "(?!)")


class Markers:
    def __init__(self, backend: Any, texts: Iterable[str], unknown_id: int | None) -> None:
        """`texts` are among the added tokens. One character has no other way to be written."""
        self._backend, self.texts = backend, sorted({text for text in texts if len(text) > 1})
        self.pattern = pattern_of(self.texts)
        self._ids = set(map(backend.token_to_id, self.texts)) - {unknown_id}
        # Each is as long as its marker, so places in a text are the same in both spellings.
        self._secrets = {
            text: chr(_FIRST_SECRET + number).ljust(len(text), _FILLER)
            for number, text in enumerate(self.texts)
        }
        self._spellings = {secret: text for text, secret in self._secrets.items()}
        self._starts = {text[:cut] for text in self.texts for cut in range(1, len(text))}
        self._ends = {text[cut:] for text in self.texts for cut in range(1, len(text))}
        self._cuts = range(1, max(map(len, self.texts), default=0))

    def checked(self, text: str) -> str:
        """A user's text, which must not hold a secret spelling."""
        if _FILLER in text and _SECRET.search(text):
            raise ValueError("it has U+10FFFF, which is not a character")
        return text

    def escaped(self, text: str) -> str:
        """Part of a marker at either end is broken too, since its neighbour may have the rest."""
        text = self.pattern.sub(lambda x: x[0][0] + BREAK + x[0][1:], self.checked(text))
        text = self.pattern.sub(lambda x: BREAK.join(x[0]), text)  # those that overlapped others
        core = text.strip()
        opens = any(core[:cut] in self._ends for cut in self._cuts)
        closes = any(core[-cut:] in self._starts for cut in self._cuts)
        if not (opens or closes):
            return text
        before, _, after = text.partition(core)
        return before + BREAK * opens + core + BREAK * closes + after

    def resolved(self, rendered: str) -> str:
        """What a template made of escaped texts, ready for `encode`."""
        return self.pattern.sub(lambda found: self._secrets[found[0]], rendered).replace(BREAK, "")

    def characters(self, text: str) -> set[str]:
        """Those of a resolved text that are no part of a secret spelling."""
        return {character for character in set(text) if ord(character) < _FIRST_SECRET}

    def spelled(self, text: str) -> tuple[str, int]:
        """With its markers as people write them, and the number of those that were secret."""
        if _FILLER not in text:
            return text, 0
        return _SECRET.subn(lambda found: self._spellings.get(found[0], found[0]), text)

    def encode(self, text: str) -> Any:
        """The library's Encoding of a user's checked text, or of a resolved one."""
        if not self.pattern.search(text):
            spelled, count = self.spelled(text)
            encoded = self._backend.encode(spelled, add_special_tokens=False)
            # A normalizer may make a marker of other text, as of one in full-width letters.
            if sum(map(self._ids.__contains__, encoded.ids)) <= count:
                return encoded
        return self._secretive.encode(text, add_special_tokens=False)

    @functools.cached_property
    def _secretive(self) -> Any:
        """The same tokenizer, but one that knows the markers only by their secret spellings."""
        description, hidden = json.loads(self._backend.to_str()), self._secrets
        for token in description["added_tokens"]:
            if token["content"] in hidden:
                token.update(content=hidden[token["content"]], normalized=False, single_word=False)
        model = description["model"]
        if isinstance(vocabulary := model["vocab"], dict):
            model["vocab"] = {hidden.get(piece, piece): id for piece, id in vocabulary.items()}
        else:
            model["vocab"] = [(hidden.get(piece, piece), score) for piece, score in vocabulary]
        if "merges" in model:
            model["merges"] = [
                pair for pair in model["merges"] if hidden.keys().isdisjoint((*pair, "".join(pair)))
            ]
        if model.get("unk_token") in hidden:
            model["unk_token"] = hidden[model["unk_token"]]
        return hf_library("tokenizers").Tokenizer.from_str(json.dumps(description))
