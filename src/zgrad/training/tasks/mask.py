"""Teaching an encoder a field's own language, by hiding tokens for it to guess."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy, values_of
from zgrad.data.records import Record
from zgrad.models.heads import MASKED_LM
from zgrad.models.pretrained import HeadConfig
from zgrad.nn import functional as F
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.training import ranks
from zgrad.training.batches import Batch
from zgrad.training.examples import Example
from zgrad.training.report import views
from zgrad.training.tasks.metrics import perplexity
from zgrad.training.tasks.per_token import PerToken, learned
from zgrad.training.tasks.task import Scores
from zgrad.training.tasks.texts import TEXTS, texts_of

# BERT's recipe: the share of tokens to guess, and of those the shares that are hidden and swapped.
_GUESSED, _HIDDEN, _SWAPPED = 0.15, 0.8, 0.1


class Mask(PerToken):
    """An example is masked from its own tokens for validation, and afresh in each epoch."""

    head = HeadConfig(MASKED_LM)
    layouts = (TEXTS,)
    needs_naming = True
    unit = "nats a token"
    tracked = ("accuracy",)

    def examples(self, record: Record) -> Iterator[Example]:
        is_used = False
        for whole in self._windows(record):
            if len(learned(example := self._masked(whole, whole.tokens))):
                is_used = True
                yield example
        if not is_used:
            self.text.notes.add("Skipped {} with no text")

    def _windows(self, record: Record) -> Iterator[Example]:
        """A single text loses nothing, however long it is."""
        text, document = self.text, record.document
        if not document and len(texts_of(record)) > 1:
            yield text.encoder_example(texts_of(record), [])
            return
        length = self.usage.data.window or text.max_length
        room = text.tokenizer.room(length if document else text.max_length, 1)
        parts = text.parts(document.pieces() if document else record.values["text"])
        ids = itertools.chain.from_iterable(text.ids([x], text.tokenizer.markers) for x in parts)
        while window := list(itertools.islice(ids, room)):
            yield Example(text.tokenizer.framed([window])[0])

    def varied(self, example: Example, seed: Sequence[int]) -> Example:
        return self._masked(example._replace(tokens=_original(example)), seed)

    @functools.cached_property
    def _special_ids(self) -> list[int]:
        tokenizer = self.text.tokenizer
        return [*tokenizer.special_ids.values(), *tokenizer.framed([[], []])[0]]

    def _masked(self, example: Example, seed: Sequence[int] | Array) -> Example:
        tokens, tokenizer = np.array(example.tokens), self.text.tokenizer
        places = np.flatnonzero(~np.isin(tokens, self._special_ids))
        count = min(len(places), max(1, round(_GUESSED * len(places))))
        # A bit generator's own stream, unlike a distribution's, is the same in every NumPy.
        order, fate, other = np.random.PCG64(list(seed)).random_raw((3, len(places))) / 2.0**64
        places = places[np.argsort(order, kind="stable")[:count]]
        targets = np.full(len(tokens), IGNORED)
        targets[places] = tokens[places]
        tokens[places] = np.select(
            [fate[:count] < _HIDDEN, fate[:count] < _HIDDEN + _SWAPPED],
            [tokenizer.mask_id, (other[:count] * tokenizer.size).astype(int) % tokenizer.size],
            tokens[places],
        )
        return example._replace(tokens=tokens, targets=targets)

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        yield from super().shown(example)
        yield "learns", " ".join(self.text.decoded([id]).strip() for id in learned(example))

    def _tallies(self, model: Any, batch: Batch) -> Array:
        """(4, examples): each one's row, its targets, their loss, and how many were guessed."""
        logits, each = self.token_logits(model, batch), list(map(learned, batch))
        targets, counts = np.concatenate(each), list(map(len, each))
        losses = values_of(F.cross_entropy(logits, from_numpy(targets), reduction="none"))
        owners = np.repeat(range(len(batch)), counts)
        sums = (np.bincount(owners, x) for x in (losses, values_of(logits).argmax(1) == targets))
        return np.array([[example.row for example in batch], counts, *sums])

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        own = [np.empty((4, 0)), *(self._tallies(model, batch) for batch in batches)]
        rows, counts, losses, right = ranks.gathered(np.hstack(own).T).T
        loss = float(losses.sum() / counts.sum())
        return {
            "loss": loss,
            "accuracy": float(right.sum() / counts.sum()),
            "perplexity": perplexity(loss),
            "tokens": int(counts.sum()),
            "views": lambda: [views.WorstRows("Worst rows", rows.astype(int), losses / counts)],
        }


def _original(example: Example) -> Array:
    return np.where(np.equal(example.targets, IGNORED), example.tokens, example.targets)
