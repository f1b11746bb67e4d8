"""From users' records to examples, with a count of what did not fit."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from zgrad.autograd.ops.linear_loss import IGNORED
from zgrad.data.records import CHAT, PAIR, TEXT, Record
from zgrad.data.rows import plain_name
from zgrad.data.text import StoredText
from zgrad.models.chat import Passage
from zgrad.models.long_text import encode_in_pieces
from zgrad.models.tokenizer import Tokenizer
from zgrad.training.examples import Examples
from zgrad.training.labels import class_numbers

Labelled = tuple[list[int], list[int]]  # tokens, and for each itself if it is learned or IGNORED


class Encoder:
    """Subclasses say how one record becomes examples."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, vocabulary: int) -> None:
        self._tokenizer, self._max_length, self._vocabulary = tokenizer, max_length, vocabulary
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def encode(self, records: Iterable[Record]) -> Examples:
        examples = Examples(self._tokenizer.pad_id, isinstance(self, ClassEncoder))
        for record in records:
            try:
                remark = self._add(record, examples)
            except ValueError as error:
                raise ValueError(f"{record.place}: {error}") from None
            if remark:
                self._counts[remark] += 1
                self._first_places.setdefault(remark, record.place)
        return examples

    def remarks(self) -> list[str]:
        """A sentence for each way in which rows were cut short or left out."""
        return [
            remark.format(f"{count:,} rows" if count > 1 else "1 row")
            + f" (first: {self._first_places[remark]})"
            for remark, count in self._counts.items()
        ]

    def _add(self, record: Record, examples: Examples) -> str | None:
        """Returns a remark, with a gap for the number of rows, if this one did not go in whole."""
        raise NotImplementedError

    def _truncated(self) -> str:
        return f"Truncated {{}} to --max-length {self._max_length}"

    def _checked(self, ids: list[int]) -> list[int]:
        if ids and max(ids) >= self._vocabulary:
            token = self._tokenizer.backend.id_to_token(max(ids))
            raise ValueError(f"the tokenizer gives {token!r}, which the model does not have")
        return ids


class LanguageEncoder(Encoder):
    def __init__(self, tokenizer: Tokenizer, max_length: int, vocabulary: int, chat: bool) -> None:
        """With `chat`, a prompt and its completion go through the model's template."""
        super().__init__(tokenizer, max_length, vocabulary)
        self._chat = chat
        self._end = "".join(map(tokenizer.backend.id_to_token, tokenizer.stop_ids[:1]))

    def _add(self, record: Record, examples: Examples) -> str | None:
        length, before = self._max_length, len(examples)
        has_text = is_long = False
        sequences = self._windows(record.document) if record.document else self.sequences(record)
        for ids, labels in sequences:
            has_text, is_long = True, is_long or len(ids) > length
            targets = labels[1:length]
            while targets and targets[-1] == IGNORED:
                targets.pop()
            if targets:
                examples.append(ids[: len(targets)], targets)
        if not has_text:
            return "Skipped {} with no text to learn"
        if len(examples) == before:
            return f"Skipped {{}} whose prompt fills --max-length {length}"
        return self._truncated() if is_long else None

    def _windows(self, document: StoredText) -> Iterator[Labelled]:
        """They overlap by one, so that every token is a target once."""
        if document.is_blank():
            return
        text = itertools.chain(document.pieces(), [self._end])
        pieces = map(self._checked, encode_in_pieces(self._tokenizer.backend, text))
        first, length = next(pieces), self._max_length
        ids, labels = self._opened(first, first)
        for more in itertools.chain(pieces, [[]]):
            starts = range(0, len(ids) - length + 1, length - 1)
            yield from ((ids[i : i + length], labels[i : i + length]) for i in starts)
            used = len(starts) * (length - 1)
            ids, labels = ids[used:] + more, labels[used:] + more
        yield ids, labels

    def _opened(self, ids: list[int], labels: list[int]) -> Labelled:
        opened = self._tokenizer.opened(ids)
        return opened, [IGNORED] * (len(opened) - len(ids)) + labels

    def sequences(self, record: Record) -> Iterator[Labelled]:
        answer = record.text if record.layout == TEXT else record.completion
        if record.layout != CHAT and not answer.strip():
            return
        if record.layout == TEXT or (record.layout == PAIR and not self._chat):
            if record.system or record.tools:
                raise ValueError("its 'system' or 'tools' needs a chat template")
            text = record.prompt + answer + self._end
            yield self._opened(*self._labelled(Passage(text, [(len(record.prompt), len(text))])))
            return
        if not self._chat:
            raise ValueError("messages need a chat template; give prompts and completions instead")
        messages = record.messages
        if record.layout == PAIR:
            messages = [
                {"role": "user", "content": record.prompt},
                {"role": "assistant", "content": answer},
            ]
        if record.system and all(message["role"] != "system" for message in messages):
            messages = [{"role": "system", "content": record.system}, *messages]
        tokenizer = self._tokenizer
        endings = list(map(tokenizer.backend.id_to_token, tokenizer.reply_ending_ids))
        yield from map(
            self._labelled, tokenizer.template.passages(messages, record.tools or None, endings)
        )

    def _labelled(self, passage: Passage) -> Labelled:
        """A token that straddles the start of an answer is part of that."""
        encoded = self._tokenizer.backend.encode(passage.text, add_special_tokens=False)
        ids = self._checked(encoded.ids)
        if passage.answers == [(0, len(passage.text))]:
            return ids, list(ids)
        learned = (any(a < end <= b for a, b in passage.answers) for _, end in encoded.offsets)
        return ids, [id if wanted else IGNORED for id, wanted in zip(ids, learned, strict=True)]


class ClassEncoder(Encoder):
    def __init__(
        self, tokenizer: Tokenizer, max_length: int, vocabulary: int, labels: Sequence[str] | None
    ) -> None:
        """Without `labels`, as for predictions, every row is kept, as one of class 0."""
        super().__init__(tokenizer, max_length, vocabulary)
        self._labels = labels
        self._numbers = {plain_name(label): number for number, label in enumerate(labels or ())}
        self._room = max_length - tokenizer.backend.num_special_tokens_to_add(False)
        if self._room < 1:
            raise ValueError(f"--max-length {max_length} leaves no room beside the special tokens")

    def _add(self, record: Record, examples: Examples) -> str | None:
        if self._labels and not (record.text.strip() and record.label):
            return "Skipped {} with no text or no label"
        backend = self._tokenizer.backend
        encoded = backend.encode(record.text, add_special_tokens=False)
        is_long = len(encoded) > self._room
        encoded.truncate(self._room)
        ids = self._checked(backend.post_process(encoded).ids) or [self._tokenizer.pad_id]
        examples.append(ids, [self._class_of(record.label) if self._labels else 0])
        if not record.text.strip():
            return "Found {} with no text, for which a label means nothing"
        return self._truncated() if is_long else None

    def _class_of(self, label: str) -> int:
        if plain_name(label) in self._numbers:
            return self._numbers[plain_name(label)]
        if label in class_numbers(self._labels or ()):
            return int(label)
        known = ", ".join(map(repr, (self._labels or ())[:12]))
        raise ValueError(f"the label {label!r} is not one of the model's: {known}")
