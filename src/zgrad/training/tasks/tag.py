"""Tagging each word of a text, to find entities such as names and account numbers."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import values_of
from zgrad.data.cells import as_text
from zgrad.data.layouts import Cells, Layout, Values
from zgrad.data.lists import as_words
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.models.heads import TOKEN_CLASSIFICATION
from zgrad.models.pretrained import HeadConfig, Pretrained, check_finite
from zgrad.models.text import words
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.training import ranks
from zgrad.training.batches import Batch
from zgrad.training.examples import Example, Examples
from zgrad.training.report import views
from zgrad.training.tasks import metrics
from zgrad.training.tasks.labels import Thresholds, are_among, distinct, listed
from zgrad.training.tasks.per_token import PerToken, learned
from zgrad.training.tasks.task import Prediction, Scores

_TOKENS_AT_ONCE = 4096  # of windows, in `predict`
_WORDS = "tokens", "words"  # names of their column


def _as_tags(cell: Any) -> list[str]:
    tags = [tag.strip() for tag in as_words(cell)]
    for tag in (tag for tag in tags if re.fullmatch(r"-?[\d.]*", tag)):
        advice = "; replace each number with its name, or give the Parquet file of `datasets`"
        raise ValueError(
            f"has {tag!r}, but a tag must be a name such as O, B-PER or I-PER{advice * bool(tag)}"
        )
    return tags


class _Untagged(Layout):
    """A text, or the words of a row that could be trained on."""

    def read(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        if (name := names["text"]) in _WORDS or isinstance(cells.all[name], list):
            return {"text": " ".join(cells.take(name, as_words))}
        return super().read(cells, names, strict)


class Tag(PerToken):
    """A word's tag is the target of its first token."""

    head = HeadConfig(TOKEN_CLASSIFICATION)
    layouts = (
        Layout(
            {"tokens": as_words, "tags": _as_tags},
            other_names=[("tokens", "ner_tags"), ("tokens", "labels"), ("words", "tags")],
        ),
    )
    input_layout = _Untagged({"text": as_text}, other_names=[[x] for x in _WORDS], meaningful=())
    options = ("threshold",)
    prints_json = True
    unit = "nats a word"
    tracked = ("f1",)

    def survey(self, model: Pretrained, records: Records) -> None:
        tags, joints = Counter[str](), set[str]()
        for record in records:
            tags.update(record.values["tags"])
            joints |= words.joints(record.values["tokens"])
        self.usage = self.usage.with_data(joints=sorted(joints))
        labels, own = _completed(tags), self.own_labels(model)
        if len(labels) < 2:
            raise ValueError(f"no word has a tag other than O (first row: {records[0].place})")
        continues = any(re.match("[IEL][-_]", tag, re.IGNORECASE) for tag in tags)
        if continues and all(len(record.values["tokens"]) < 2 for record in records):
            raise ValueError(
                f"{records[0].place}: each row has one word, but must have a whole sentence; or"
                " give a CoNLL file, which has a blank line after each sentence"
            )
        self.head = HeadConfig(self.head.name, tuple(own if are_among(tags, own) else labels))

    def inputs(self, record: Record) -> list[Sequence[str]]:
        return [[" ".join(record.values["tokens"])]]

    @functools.cached_property
    def _kinds(self) -> list[str]:
        kinds = (kind for _, kind in map(metrics.split_tag, self.head.labels) if kind)
        return list(dict.fromkeys(kinds))

    @functools.cached_property
    def _thresholds(self) -> Thresholds:
        return Thresholds(None, self._kinds)

    @property
    def _room(self) -> int:
        return self.text.tokenizer.room(self.text.max_length, 1)

    def _tokenized(self, text: str, spans: Array) -> tuple[list[int], Array]:
        """The text's tokens, and each word's first. Training knows no other space than " "."""
        ids, ends = list[int](), list[int]()
        for part in self.text.parts(re.sub(r"\s", " ", text)):
            ids += self.text.ids([part], self.text.tokenizer.markers)
            ends += part.ends()
        return ids, words.first_tokens(spans, np.array(ends))

    def _window(self, ids: Sequence[int] | Array, targets: Array) -> Example:
        """Among the special tokens."""
        tokens = self.text.tokenizer.framed([list(ids)])[0]
        first, framed = len(self.text.tokenizer.opening_ids), np.full(len(tokens), IGNORED)
        framed[first : first + len(ids)] = targets
        return Example(tokens, framed)

    def examples(self, record: Record) -> Iterator[Example]:
        if "text" in record.values:
            yield self._untagged(record.values["text"])
            return
        tokens, tags = record.values["tokens"], record.values["tags"]
        if len(tokens) != len(tags):
            raise ValueError(f"it has {len(tokens)} tokens, but {len(tags)} tags")
        numbers = np.array([self.label_number(tag) for tag in tags])
        lengths = np.array([len(word) for word in tokens], np.int64)
        ends = (lengths + 1).cumsum() - 1
        ids, firsts = self._tokenized(" ".join(tokens), np.stack([ends - lengths, ends], 1))
        is_kept = np.diff(firsts, append=len(ids)) > 0
        if not is_kept.any():
            self.text.notes.add("Skipped {} with no words")
            return
        if not is_kept.all():
            self.text.notes.add("Left out words of {} that have no token of their own")
        targets = np.full(len(ids), IGNORED)
        targets[firsts[is_kept]] = numbers[is_kept]
        for part in self._between_entities(targets):
            if (targets[part] != IGNORED).any():
                yield self._window(ids[part], targets[part])

    def _between_entities(self, targets: Array) -> Iterator[slice]:
        """A long row is cut into windows, at the start of a word that continues no entity."""
        start, room = 0, self._room
        if len(targets) > room:
            self.text.notes.add(f"Cut {{}} into windows of --max-length {self.text.max_length}")
            firsts = np.flatnonzero(targets != IGNORED)
            inner = [n for _, a, b in self._entities(targets[firsts]) for n in range(a + 1, b)]
            cuts = np.append(0, np.delete(firsts, inner))
            while len(targets) - start > room:
                cut = int(cuts[np.searchsorted(cuts, start + room, "right") - 1])
                yield slice(start, start := cut if cut > start else start + room)
        yield slice(start, None)

    def _entities(self, numbers: Array) -> list[metrics.Entity]:
        return metrics.entities([self.head.labels[number] for number in numbers.tolist()])

    def begin(self, examples: Examples) -> list[str]:
        found = (self._entities(learned(examples[n])) for n in range(len(examples)))
        counts = Counter(kind for entities in found for kind, _, _ in entities)
        return [listed("Entities", self._kinds, [counts[kind] for kind in self._kinds])]

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        yield from super().shown(example)
        pairs = zip(example.tokens, example.targets, strict=True)
        tagged = (
            f"{self.text.decoded([id]).strip()}/{self.head.labels[int(target)]}"
            for id, target in pairs
            if target != IGNORED
        )
        yield "learns", " ".join(tagged)

    def _found(self, chances: Array) -> dict[metrics.Entity, float]:
        """From each word's (words, labels). An entity's score is the mean of its words' tags'."""
        least = dict(zip(self._kinds, self._thresholds.least(0), strict=True))
        best = chances.max(1)
        scores = {x: float(best[x[1] : x[2]].mean()) for x in self._entities(chances.argmax(1))}
        return {entity: score for entity, score in scores.items() if score >= least[entity[0]]}

    def _chances(self, model: Any, batch: Batch) -> Array:
        return metrics.softmax(values_of(self.token_logits(model, batch).float()))

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        counts, own = np.zeros((3, len(self._kinds)), np.int64), []
        for batch in batches:
            targets = list(map(learned, batch))
            each = np.split(self._chances(model, batch), np.cumsum(list(map(len, targets)))[:-1])
            for example, tags, chances in zip(batch, targets, each, strict=True):
                truth, guess = set(self._entities(tags)), set(self._found(chances))
                for tally, entities in zip(counts, (truth, guess, truth & guess), strict=True):
                    for kind, _, _ in entities:
                        tally[self._kinds.index(kind)] += 1
                loss = -np.log(chances[np.arange(len(tags)), tags]).sum()
                own.append((example.row, loss, len(tags), len(truth - guess), len(guess - truth)))
        whole = ranks.gathered(np.reshape(own, (-1, 5)).astype(float))
        losses, (rows, _, lengths, missed, wrong) = whole[:, 1], whole.T.astype(int)
        scores = metrics.by_label(ranks.total(counts), self._kinds)
        mistakes = {"missed entities": missed, "wrong entities": wrong}
        return {
            "loss": float(losses.sum() / lengths.sum()),
            **scores,
            "words": int(lengths.sum()),
            "views": lambda: [
                views.by_label("Scores by kind of entity", scores["classes"]),
                views.WorstRows("Worst rows", rows, losses, mistakes),
            ],
        }

    def _untagged(self, text: str) -> Example:
        """All its tokens. In place of targets, each word's first token, start and end."""
        unread = set(filter(self.text.tokenizer.drops, set(text)))
        spans = words.without_unread(words.word_spans(text, self.usage.data.joints), text, unread)
        ids, firsts = self._tokenized(text, spans)
        firsts, earliest = np.unique(firsts[firsts < len(ids)], return_index=True)
        latest = np.append(earliest[1:], len(spans))[: len(earliest)] - 1  # of a token's words
        return Example(ids, np.stack([firsts, spans[earliest, 0], spans[latest, 1]], 1).ravel())

    def _overlapping(self, example: Example) -> Iterator[Example]:
        """Windows that ask for each word once, where it has the most text on both sides."""
        tokens, room = example.tokens, self._room
        is_first = np.zeros(len(tokens), bool)
        is_first[np.asarray(example.targets[::3], np.int64)] = True
        margin, done = room // 8, 0
        while done < len(tokens):
            start = max(0, min(done - margin, len(tokens) - room))
            stop = len(tokens) if start + room >= len(tokens) else start + room - margin
            targets = np.full(min(room, len(tokens)), IGNORED)
            targets[done - start : stop - start][is_first[done:stop]] = 0
            if is_first[done:stop].any():
                yield self._window(tokens[start : start + room], targets)
            done = stop

    def predict(self, model: Any, batch: Batch) -> Iterator[Prediction]:
        windows = itertools.chain.from_iterable(map(self._overlapping, batch))
        found = [np.empty((0, len(self.head.labels)))]
        while some := list(itertools.islice(windows, max(1, _TOKENS_AT_ONCE // self._room))):
            found.append(self._chances(model, some))
        check_finite(chances := np.concatenate(found))
        for example in batch:
            _, starts, ends = np.reshape(example.targets, (-1, 3)).T.tolist()
            own, chances = np.split(chances, [len(starts)])
            entities = [
                {"start": starts[first], "end": ends[stop - 1], "label": kind, "score": score}
                for (kind, first, stop), score in self._found(own).items()
            ]
            yield {"entities": entities}


def _completed(tags: Counter[str]) -> list[str]:
    """O, and then each kind's tags. Other rows may need any that the data's scheme allows."""
    kinds = {tag: kind for tag in tags if (kind := metrics.split_tag(tag)[1])}
    spelled = {plain_name(x): x for x in distinct(filter(None, map(kinds.get, tags.elements())))}
    parts = set()  # of each tag: its mark, such as B-, and its kind
    for tag, kind in kinds.items():
        mark, found, _ = tag.rpartition(kind)
        parts.add((mark.upper(), spelled[plain_name(kind)]) if found else (tag.upper(), ""))
    marks = {x + mark[1:] for mark, _ in parts if mark for x in ("B", "I", mark[0])} | {""}
    names = {(kind, x + kind) for mark, kind in parts for x in marks if len(x) == len(mark)}
    return ["O", *(name for _, name in sorted(names))]
