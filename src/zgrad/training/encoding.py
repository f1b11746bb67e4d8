"""From users' records to examples, with a count of what did not go in as it was written."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from zgrad.data.records import CHAT, PAIR, TEXT, Record
from zgrad.data.rows import plain_name
from zgrad.data.text import StoredText
from zgrad.models.config_fields import Fields
from zgrad.models.text.chat import Chat, Passage
from zgrad.models.text.long_text import Part, encode_end, encode_in_pieces, encode_start
from zgrad.models.text.markers import Markers
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.training.examples import Examples
from zgrad.training.labels import class_numbers

Labelled = tuple[list[int], list[int]]  # tokens, and for each itself if it is learned or IGNORED


class Encoder:
    """Subclasses say how one record becomes examples."""

    def __init__(self, tokenizer: Tokenizer, max_length: int, vocabulary: int) -> None:
        self._tokenizer, self._max_length, self._vocabulary = tokenizer, max_length, vocabulary
        self._truncated = f"Truncated {{}} to --max-length {max_length}"
        self._notes: set[str] = set()  # on the row at hand, each with a gap for a number of rows
        self._counts: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}

    def encode(self, records: Iterable[Record]) -> Examples:
        examples = Examples(self._tokenizer.pad_id, isinstance(self, ClassEncoder))
        for record in records:
            self._notes.clear()
            try:
                self._add(record, examples)
            except ValueError as error:
                raise ValueError(f"{record.place}: {error}") from None
            for remark in sorted(self._notes):
                self._counts[remark] += 1
                self._first_places.setdefault(remark, record.place)
        return examples

    def remarks(self) -> list[str]:
        """A sentence for each way in which rows were changed, cut short or left out."""
        return [
            remark.format(f"{count:,} rows" if count > 1 else "1 row")
            + f" (first: {self._first_places[remark]})"
            for remark, count in self._counts.items()
        ]

    def _add(self, record: Record, examples: Examples) -> None:
        raise NotImplementedError

    def _ids(self, parts: Iterable[Part], markers: Markers) -> list[int]:
        """Notes what the tokenizer made of their text."""
        tokenizer, ids = self._tokenizer, list[int]()
        for part in parts:
            ids += part.ids()
            if markers.pattern.search(part.text):
                self._notes.add("Read the control tokens typed in {} as ordinary text")
            if any(map(tokenizer.drops, markers.characters(part.text))):
                self._notes.add("The tokenizer drops characters of {}")
        if tokenizer.unknown_id in ids:
            self._notes.add("The tokenizer gives its unknown token for some of the text of {}")
        if ids and max(ids) >= self._vocabulary:
            token = tokenizer.backend.id_to_token(max(ids))
            raise ValueError(f"the tokenizer gives {token!r}, which the model does not have")
        return ids


class LanguageEncoder(Encoder):
    def __init__(
        self,
        tokenizer: Tokenizer,
        max_length: int,
        vocabulary: int,
        chat: bool,
        window: int | None = None,
    ) -> None:
        """With `chat`, prompts go through the template. Plain text is cut into windows."""
        super().__init__(tokenizer, max_length, vocabulary)
        self._chat, self._end, self._window = chat, tokenizer.stop_ids[:1], window or max_length

    def _add(self, record: Record, examples: Examples) -> None:
        length, before, has_text = self._max_length, len(examples), False
        sequences = self._windows(record.document) if record.document else self.sequences(record)
        for ids, labels in sequences:
            has_text, targets = True, labels[1:length]
            while targets and targets[-1] == IGNORED:
                targets.pop()
            if targets:
                examples.append(ids[: len(targets)], targets)
            if len(ids) > length:
                self._notes.add(self._truncated)
                if not targets:
                    break  # a later turn's prompt would be longer still
        if not has_text:
            self._notes = {"Skipped {} with an empty prompt or no text to learn"}
        elif len(examples) == before:
            self._notes = {f"Skipped {{}} whose prompt fills --max-length {length}"}

    def _windows(self, document: StoredText) -> Iterator[Labelled]:
        """They overlap by one, so that every token is a target once."""
        markers, length = self._tokenizer.markers, self._window
        if all(map(self._tokenizer.is_blank, document.pieces())):
            return
        parts = encode_in_pieces(markers.encode, map(markers.checked, document.pieces()))
        ids, labels = self._opened([], [])
        for more in itertools.chain((self._ids([part], markers) for part in parts), [self._end]):
            ids, labels = ids + more, labels + more
            starts = range(0, len(ids) - length + 1, length - 1)
            yield from ((ids[i : i + length], labels[i : i + length]) for i in starts)
            used = len(starts) * (length - 1)
            ids, labels = ids[used:], labels[used:]
        yield ids, labels

    def _opened(self, ids: list[int], labels: list[int]) -> Labelled:
        opening = self._tokenizer.opening_ids
        return opening + ids, [IGNORED] * len(opening) + labels

    def sequences(self, record: Record) -> Iterator[Labelled]:
        """One that is longer than the limit may be cut anywhere past that."""
        tokenizer = self._tokenizer
        if self._chat and record.layout != TEXT:
            chat = _chat_of(record, tokenizer)
            if chat.has_empty_turns:
                self._notes.add("Left out answers that are empty or have no prompt in {}")
            for passage in chat.passages(self._fits):
                yield self._labelled(passage, tokenizer.chat_markers)
            return
        if record.layout == CHAT:
            raise ValueError("messages need a chat template; give prompts and completions instead")
        for name in (
            *filter(record._asdict().get, ("system", "tools")),
            *(record.template_options or ()),
        ):
            raise ValueError(f"its {name!r} needs a chat template")
        texts = [record.prompt, record.completion] if record.layout == PAIR else [record.text]
        if not any(map(tokenizer.is_blank, texts)):
            text = tokenizer.markers.checked("".join(texts))
            passage = Passage(text, [(len(record.prompt), len(text))])
            ids, labels = self._labelled(passage, tokenizer.markers)
            yield self._opened(ids + self._end, labels + self._end)

    def _fits(self, prompt: str) -> bool:
        parts = encode_start(self._tokenizer.chat_markers.encode, prompt, self._max_length)
        return sum(len(part.ids()) for part in parts) < self._max_length

    def _labelled(self, passage: Passage, markers: Markers) -> Labelled:
        """A token that straddles the start of an answer is part of that."""
        parts = encode_start(markers.encode, passage.text, self._max_length + 1)
        ids = self._ids(parts, markers)
        if passage.answers == [(0, len(passage.text))]:
            return ids, list(ids)
        edges = list(itertools.chain(*passage.answers))
        inside = (bisect.bisect_left(edges, end) % 2 for part in parts for end in part.ends())
        return ids, [id if wanted else IGNORED for id, wanted in zip(ids, inside, strict=True)]


def _chat_of(record: Record, tokenizer: Tokenizer) -> Chat:
    messages = record.messages
    if record.layout == PAIR:
        messages = [
            {"role": "user", "content": record.prompt},
            {"role": "assistant", "content": record.completion},
        ]
    own = [message.get("content") for message in messages if message["role"] == "system"]
    if record.system and record.system not in own:
        if own:
            raise ValueError("its 'system' differs from the system message among its messages")
        messages = [{"role": "system", "content": record.system}, *messages]
    return Chat(
        tokenizer, messages, {"tools": record.tools or None} | (record.template_options or {})
    )


class ClassEncoder(Encoder):
    def __init__(
        self,
        tokenizer: Tokenizer,
        max_length: int,
        vocabulary: int,
        labels: Sequence[str] | None,
        by_number: bool = True,
    ) -> None:
        """Without `labels`, as for predictions, every row is kept, as one of class 0."""
        super().__init__(tokenizer, max_length, vocabulary)
        self._labels = labels
        self._numbers = {plain_name(label): number for number, label in enumerate(labels or ())}
        if by_number:
            self._numbers |= {number: int(number) for number in class_numbers(labels or ())}
        side = Fields(tokenizer.settings, "tokenizer_config.json: ")
        self._keeps_end = side.choice("truncation_side", ("left", "right"), "right") == "left"
        self._room(1)

    def _room(self, texts: int) -> int:
        room = self._max_length - len(self._tokenizer.framed([[]] * texts)[0])
        if room < texts:
            raise ValueError(
                f"--max-length {self._max_length} leaves no room beside the special tokens"
            )
        return room

    def _add(self, record: Record, examples: Examples) -> None:
        tokenizer = self._tokenizer
        texts = [record.text, record.text_pair] if record.text_pair else [record.text]
        is_blank = all(map(tokenizer.is_blank, texts))
        if self._labels and (is_blank or not record.label):
            self._notes.add("Skipped {} with no text or no label")
            return
        if is_blank:
            self._notes.add("Found {} with no text, for which a label means nothing")
        ids, types = tokenizer.framed(self._fitted(texts))
        target = self._class_of(record.label) if self._labels else 0
        examples.append(ids or [tokenizer.pad_id], [target], sum(types))

    def _fitted(self, texts: list[str]) -> list[list[int]]:
        """Their ids. Of a pair, the longer loses tokens first."""
        markers, room = self._tokenizer.markers, self._room(len(texts))
        encode = encode_end if self._keeps_end else encode_start
        found = [
            self._ids(encode(markers.encode, markers.checked(x), room + 1), markers) for x in texts
        ]
        if sum(map(len, found)) <= room:
            return found
        self._notes.add(self._truncated)
        counts = [room]
        if len(texts) == 2:
            shorter = min(*map(len, found), room // 2)
            counts = [shorter, room - shorter][:: -1 if len(found[0]) > len(found[1]) else 1]
        kept = zip(found, counts, strict=True)
        return [ids[len(ids) - count :] if self._keeps_end else ids[:count] for ids, count in kept]

    def _class_of(self, label: str) -> int:
        if plain_name(label) in self._numbers:
            return self._numbers[plain_name(label)]
        known = ", ".join(map(repr, (self._labels or ())[:12]))
        raise ValueError(f"the label {label!r} is not one of the model's: {known}")
