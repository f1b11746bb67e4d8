"""Learning to write: the next token of a text, a completion, or an assistant's turns."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, cast

import numpy as np

from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor
from zgrad.data.chat_layouts import CHAT, COMPLETION, TEXT, said_by
from zgrad.data.layouts import Layout, Values
from zgrad.data.messages import Message
from zgrad.data.records import Record, Records
from zgrad.data.text import StoredText
from zgrad.models.heads import CAUSAL_LM
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.models.text.chat import Chat, Passage
from zgrad.models.text.long_text import encode_start
from zgrad.models.text.markers import Markers
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.training import ranks
from zgrad.training.batches import Batch
from zgrad.training.examples import Example
from zgrad.training.report import views
from zgrad.training.tasks.metrics import perplexity
from zgrad.training.tasks.task import Objective, Scores, Task, padded

Labelled = tuple[list[int], list[int]]  # tokens, and for each itself if it is learned or IGNORED


class NextToken(Objective):
    """An example's targets are its tokens' successors, or IGNORED."""

    unit = "nats a token"

    def tokens(self, batch: Batch) -> int:
        return sum(int(np.count_nonzero(np.not_equal(x.targets, IGNORED))) for x in batch)

    weight = tokens

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        rows, targets = [x.tokens for x in batch], [x.targets for x in batch]
        if self.packs:
            return cast(Tensor, model._packed_loss(rows, targets, divisor, self._shares(batch)))
        # Padding is on the right, where no earlier token sees it, so there is no mask.
        # Dynamic RoPE stretches a row by its own length, through its last target.
        hidden = model._hidden_states(padded(rows, 0), lengths=tuple(len(x) + 1 for x in rows))
        return cast(Tensor, model._loss(hidden, padded(targets, IGNORED), divisor))

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        sums = [(self.loss(model, batch, 1).item(), self.tokens(batch)) for batch in batches]
        return _mean_scores(*ranks.total(np.reshape(sums, (-1, 2)).sum(0)).tolist())

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        targets = np.asarray(example.targets)
        ids, is_learned = [*example.tokens, targets[-1]], [False, *(targets != IGNORED)]
        for learned, run in itertools.groupby(zip(is_learned, ids, strict=True), lambda x: x[0]):
            yield "learns" if learned else "reads", self._decoded([int(id) for _, id in run])

    def _decoded(self, ids: list[int]) -> str:
        raise NotImplementedError


def _mean_scores(total: float, tokens: float) -> Scores:
    return {"loss": total / tokens, "perplexity": perplexity(total / tokens), "tokens": int(tokens)}


class Generate(NextToken, Task):
    head = HeadConfig(CAUSAL_LM)
    layouts: ClassVar[Sequence[Layout]] = CHAT, COMPLETION, TEXT
    options: ClassVar[Sequence[str]] = ("no_chat_template",)
    generates = True

    @property
    def _has_template(self) -> bool:
        return self.usage.data.chat_template and bool(self.text.tokenizer.template_sources)

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        if not self.packs:
            return super().scores(model, batches)
        found = [np.empty((0, 3))]
        for batch in batches:
            ids, targets = [x.tokens for x in batch], [x.targets for x in batch]
            losses = values_of(model._packed_losses(ids, targets, self._shares(batch)))
            counts = [self.tokens([example]) for example in batch]
            sums = np.bincount(np.repeat(range(len(batch)), counts), losses, len(batch))
            found.append(np.column_stack([[example.row for example in batch], counts, sums]))
        rows, tokens, totals = ranks.gathered(np.concatenate(found)).T
        means = totals / tokens
        return _mean_scores(float(totals.sum()), float(tokens.sum())) | {
            "views": lambda: [
                views.Scatter("Each row's loss", "learned tokens", "loss", tokens, means),
                views.WorstRows("Worst rows", rows, means, {"learned tokens": tokens.astype(int)}),
            ]
        }

    def _decoded(self, ids: list[int]) -> str:
        return "".join(self.text.tokenizer.stream(ids))

    def survey(self, model: Pretrained, records: Records) -> None:
        has_prompts = any("system" in record.values for record in records)
        self.usage = self.usage.with_(is_chat=self._has_template and has_prompts)

    def inputs(self, record: Record) -> Iterator[Sequence[str]]:
        if "system" not in record.values:
            yield [record.values.get("text", "")]
            return
        said = [record.values["system"]]
        for message in _messages(record.values):
            if message["role"] == "assistant" and message.get("weight") != 0:
                yield said
                said = []
            said += [message["content"], str(message.get("tool_calls", ""))]

    def examples(self, record: Record) -> Iterator[Example]:
        text, length, has_text, has_targets = self.text, self.text.max_length, False, False
        found = self._windows(record.document) if record.document else self.sequences(record.values)
        for ids, labels in found:
            has_text, targets = True, labels[1:length]
            while targets and targets[-1] == IGNORED:
                targets.pop()
            if targets:
                has_targets = True
                yield Example(ids[: len(targets)], targets)
            if len(ids) > length:
                text.note_truncation()
                if not targets:
                    break  # a later turn's prompt would be longer still
        if not has_text:
            text.notes = {"Skipped {} with an empty prompt or no text to learn"}
        elif not has_targets:
            text.notes = {f"Skipped {{}} whose prompt fills --max-length {length}"}

    def _windows(self, document: StoredText) -> Iterator[Labelled]:
        """They overlap by one, so that every token is a target once."""
        tokenizer, length = self.text.tokenizer, self.usage.data.window or self.text.max_length
        if all(map(tokenizer.is_blank, document.pieces())):
            return
        markers, (ids, labels) = tokenizer.markers, self._opened([], [])
        pieces = (self.text.ids([part], markers) for part in self.text.parts(document.pieces()))
        for more in itertools.chain(pieces, [tokenizer.stop_ids[:1]]):
            ids, labels = ids + more, labels + more
            starts = range(0, len(ids) - length + 1, length - 1)
            yield from ((ids[i : i + length], labels[i : i + length]) for i in starts)
            used = len(starts) * (length - 1)
            ids, labels = ids[used:], labels[used:]
        yield ids, labels

    def _opened(self, ids: list[int], labels: list[int]) -> Labelled:
        opening = self.text.tokenizer.opening_ids
        return opening + ids, [IGNORED] * len(opening) + labels

    def sequences(self, values: Values) -> Iterator[Labelled]:
        """One that is longer than the limit may be cut anywhere past that."""
        tokenizer = self.text.tokenizer
        if self._has_template and "text" not in values:
            chat = Chat(tokenizer, with_system(values), values["template_options"])
            if chat.has_empty_turns:
                self.text.notes.add("Left out answers that are empty or have no prompt in {}")
            for passage in chat.passages(self._fits):
                yield self._labelled(passage, tokenizer.chat_markers)
            return
        if "messages" in values:
            raise ValueError("messages need a chat template; give prompts and completions instead")
        for name in (*filter(values.get, ["system"]), *values.get("template_options", ())):
            raise ValueError(f"its {name!r} needs a chat template")
        texts = [values["text"]] if "text" in values else [values["prompt"], values["completion"]]
        if not any(map(tokenizer.is_blank, texts)):
            text, end = tokenizer.markers.checked("".join(texts)), tokenizer.stop_ids[:1]
            passage = Passage(text, [(len(values.get("prompt", "")), len(text))])
            ids, labels = self._labelled(passage, tokenizer.markers)
            yield self._opened(ids + end, labels + end)

    def _fits(self, prompt: str) -> bool:
        parts = encode_start(self.text.tokenizer.chat_markers.encode, prompt, self.text.max_length)
        return sum(len(part.ids()) for part in parts) < self.text.max_length

    def _labelled(self, passage: Passage, markers: Markers) -> Labelled:
        """A token that straddles the start of an answer is part of that."""
        parts = encode_start(markers.encode, passage.text, self.text.max_length + 1)
        ids = self.text.ids(parts, markers)
        if passage.answers == [(0, len(passage.text))]:
            return ids, list(ids)
        edges = list(itertools.chain(*passage.answers))
        inside = (bisect.bisect_left(edges, end) % 2 for part in parts for end in part.ends())
        return ids, [id if wanted else IGNORED for id, wanted in zip(ids, inside, strict=True)]


def _messages(values: Values) -> list[Message]:
    if "messages" in values:
        return list(values["messages"])
    return said_by("user", values["prompt"]) + said_by("assistant", values["completion"])


def with_system(values: Values) -> list[Message]:
    messages, system = _messages(values), values["system"]
    own = [message["content"].strip() for message in messages if message["role"] == "system"]
    if system and own and system.strip() not in own:
        raise ValueError("its 'system' differs from the system message among its messages")
    return said_by("system", system) + messages if system and not own else messages
