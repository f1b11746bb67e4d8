"""Tokenizing rows, with a count of what did not go in as it was written."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from zgrad.data.records import Record
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.long_text import Part, encode_end, encode_in_pieces, encode_start, pieces_of
from zgrad.models.text.markers import Markers
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.training.examples import Example
from zgrad.training.tasks.texts import texts_of


class RowTokenizer:
    def __init__(self, tokenizer: Tokenizer, max_length: int, model: Pretrained) -> None:
        if not 2 <= max_length <= model._context_length:
            raise ValueError(
                f"--max-length must be from 2 to this model's {model._context_length}, got"
                f" {max_length}"
            )
        self.tokenizer, self.max_length, self._vocabulary = tokenizer, max_length, model._vocabulary
        self.notes: set[str] = set()  # on the row at hand, each with a {} for a number of rows
        self._counts: Counter[tuple[str, str]] = Counter()  # by a note and its first place
        self._first_places: dict[str, str] = {}

    def noting(
        self,
        records: Iterable[Record],
        examples: Callable[[Record], Iterable[Example]],
        strict: bool,
    ) -> Iterator[Example]:
        """Each record's examples. Its notes are counted, and a fault stops all if `strict`."""
        for row, record in enumerate(records):
            self.notes.clear()
            try:
                yield from (example._replace(row=row) for example in examples(record))
            except ValueError as error:
                if strict:
                    raise ValueError(f"{record.place}: {error}") from None
                self.notes = {"Skipped {} that an earlier zgrad learned wrongly"}
            for note in sorted(self.notes):
                self._counts[note, self._first_places.setdefault(note, record.place)] += 1

    def remarks(self) -> list[str]:
        """A sentence for each way in which rows were changed, cut short or left out."""
        return [
            note.format(f"{count:,} rows" if count > 1 else "1 row") + f" (first: {place})"
            for (note, place), count in self._counts.items()
        ]

    def decoded(self, ids: Iterable[float]) -> str:
        """With the special tokens, as the model sees it."""
        text: str = self.tokenizer.backend.decode(list(map(int, ids)), skip_special_tokens=False)
        return text

    def note_truncation(self) -> None:
        self.notes.add(f"Truncated {{}} to --max-length {self.max_length}")

    def ids(self, parts: Iterable[Part], markers: Markers) -> list[int]:
        """Notes what the tokenizer made of their text."""
        tokenizer, ids = self.tokenizer, list[int]()
        for part in parts:
            ids += part.ids()
            if markers.pattern.search(part.text):
                self.notes.add("Read the control tokens typed in {} as ordinary text")
            if any(map(tokenizer.drops, markers.characters(part.text))):
                self.notes.add("The tokenizer drops characters of {}")
        if tokenizer.unknown_id in ids:
            self.notes.add("The tokenizer gives its unknown token for some of the text of {}")
        if ids and max(ids) >= self._vocabulary:
            token = tokenizer.backend.id_to_token(max(ids))
            raise ValueError(f"the tokenizer gives {token!r}, which the model does not have")
        return ids

    def parts(self, text: str | Iterator[str]) -> Iterator[Part]:
        """All the tokens of a text, or of its pieces, a part at a time."""
        markers, pieces = self.tokenizer.markers, pieces_of(text) if isinstance(text, str) else text
        return encode_in_pieces(markers.encode, map(markers.checked, pieces))

    def is_blank(self, record: Record) -> bool:
        return all(map(self.tokenizer.is_blank, texts_of(record)))

    def unlabelled_example(self, record: Record) -> Example:
        """Of a row for `predict`, which answers even one that has no text."""
        if self.is_blank(record):
            self.notes.add("Found {} with no text, for which a label means nothing")
        return self.encoder_example(texts_of(record), [])

    def encoder_example(self, texts: Sequence[str], targets: Sequence[float]) -> Example:
        """Of a text or a pair, among an encoder's special tokens."""
        tokenizer, markers = self.tokenizer, self.tokenizer.markers
        room = tokenizer.room(self.max_length, len(texts))
        encode = encode_end if tokenizer.keeps_end else encode_start
        parts = (encode(markers.encode, markers.checked(text), room + 1) for text in texts)
        found = [self.ids(each, markers) for each in parts]
        if sum(map(len, found)) > room:
            self.note_truncation()
        ids, types = tokenizer.framed(tokenizer.truncated(found, room))
        return Example(ids or [tokenizer.pad_id], targets, types if any(types) else ())
