"""Embedding texts so that an anchor lies nearer to its positive than to any other text.

A step's rows are each other's negatives, whichever batch or rank they are in. So that this takes
little memory, a large step is embedded twice: first with no graph, to find the loss's gradient by
each embedding, and then a part at a time, to carry that gradient on to the weights.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.context import in_phase
from zgrad.backends.storage import Array
from zgrad.core.generator import DrawLog
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.data.cells import as_text
from zgrad.data.layouts import WEIGHT_COLUMNS, Cells, Layout, Values
from zgrad.data.lists import as_list_or_text
from zgrad.data.records import Record, Records
from zgrad.models.heads.embedding import Embedder
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.nn import functional as F
from zgrad.training import ranks
from zgrad.training.batches import Batch
from zgrad.training.examples import Example, Examples
from zgrad.training.report import views
from zgrad.training.settings import TrainingSettings, Usage
from zgrad.training.tasks.task import Prediction, Scores, Task

PART_TOKENS = 4096  # whose activations are kept at once
CHUNK_SIMILARITIES = 1 << 22
_NUMBERED_NEGATIVE = re.compile(r"negative[-_. ]?[0-9]+")  # as sentence-transformers mines them
_OTHER_NEGATIVES = "negatives", "neg", "hard_negative", "hard_negatives", "negative_passages"
_LISTED_TEXTS = re.compile(r"""\s*\[\s*(["'].*["']\s*)?\]\s*""", re.DOTALL)
_MOST_PLACES_SHOWN = 20


def _as_texts(cell: Any) -> list[str]:
    is_list = isinstance(cell, list) or (isinstance(cell, str) and _LISTED_TEXTS.fullmatch(cell))
    texts = as_list_or_text(cell) if is_list else as_text(cell)
    return list(filter(str.strip, [texts] if isinstance(texts, str) else texts))


class _Pairs(Layout):
    def read(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        more = [cells.take(x, _as_texts) for x in cells.all if _NUMBERED_NEGATIVE.fullmatch(x)]
        return super().read(cells, names, strict) | {"more": [x for xs in more for x in xs]}


class Contrast:
    """The distinct texts of some rows, and which of them each row's anchor must choose among.

    An example's tokens are its texts' end to end. Its targets have, for each text, the number of
    its tokens and the number of those that only its prompt put there.
    """

    def __init__(self, rows: Batch) -> None:
        # Each text is known by its tokens, and by those less its prompt's.
        anchors: dict[tuple[bytes, bytes], int] = {}
        candidates: dict[tuple[bytes, bytes], int] = {}
        pairs = []
        for row in rows:
            first, *others = ((x.tobytes(), x[prompt:].tobytes()) for x, prompt in _texts(row))
            numbers = [candidates.setdefault(text, len(candidates)) for text in others]
            pairs.append((anchors.setdefault(first, len(anchors)), numbers[0]))
        self.texts = [np.frombuffer(tokens, np.int32) for tokens, _ in (*anchors, *candidates)]
        self.anchor_count = len(anchors)
        self.anchors, self.positives = np.array(pairs, np.int64).T.copy()
        # No wrong answer for an anchor: its own text, and its positives in any row.
        alike = defaultdict(list)
        for (_, bare), number in candidates.items():
            alike[bare].append(number)
        right = [set(alike[bare]) for _, bare in anchors]
        for anchor, positive in pairs:
            right[anchor].add(positive)
        self._right = [np.array(list(numbers)) for numbers in right]

    def logits(self, embeddings: Tensor, scale: float) -> Iterator[tuple[Tensor, Tensor]]:
        """For some rows at a time: (rows, candidates), and the number of each row's positive."""
        candidates = len(self.texts) - self.anchor_count
        size = max(1, CHUNK_SIMILARITIES // candidates)
        for first in range(0, len(self.anchors), size):
            anchors, positives = (x[first : first + size] for x in (self.anchors, self.positives))
            hidden = np.zeros((len(anchors), candidates), np.float32)
            for row, anchor in zip(hidden, anchors.tolist(), strict=True):
                row[self._right[anchor]] = -np.inf
            hidden[np.arange(len(anchors)), positives] = 0
            with in_phase("step"):  # the scale would magnify the rounding of autocast or the NNPA
                asked = F.embedding(from_numpy(anchors), embeddings) * scale
                logits = asked @ embeddings[self.anchor_count :].T + from_numpy(hidden)
            yield logits, from_numpy(positives)


def _texts(example: Example) -> Iterator[tuple[Array, int]]:
    tokens, start = np.asarray(example.tokens, np.int32), 0
    for length, prompt in np.reshape(example.targets, (-1, 2)).tolist():
        yield tokens[start : start + length], prompt
        start += length


class _Part(NamedTuple):
    numbers: Array  # of its texts
    embed: Callable[[], Tensor]


class Embed(Task):
    head = HeadConfig(Embedder._name)
    layouts = (
        _Pairs(
            {"anchor": as_text, "positive": as_text},
            optional={"negative": _as_texts},
            other_names=[["query", name] for name in ("positive", "passage", "document")],
            meaningful=("label", "labels", "score", *_OTHER_NEGATIVES, *WEIGHT_COLUMNS),
        ),
    )
    input_layout = Layout({"text": as_text}, meaningful=())
    options = ("scale", "prompt_name")
    tracked = ("recall_at_1", "mrr")
    prints_json = True
    groups_by_length = False  # or rows that share a positive would fill whole batches

    def __init__(self, model: Pretrained, tokenizer: Tokenizer, usage: Usage) -> None:
        super().__init__(model, tokenizer, usage)
        assert isinstance(model, Embedder)
        self._recipe, self._prompt = model._recipe, model._recipe.default_prompt

    @classmethod
    def defaults(cls, model: Pretrained, tokenizer: Tokenizer, full: bool) -> dict[str, Any]:  # noqa: ARG003
        assert isinstance(model, Embedder)
        stated = model._recipe.max_length or tokenizer.settings.get("model_max_length")
        length = stated if type(stated) is int else model._context_length
        return {"batch_size": 32, "max_length": min(length, model._context_length)}

    def survey(self, model: Pretrained, records: Records) -> None:
        self.usage = self.usage.with_data(scale=self._similarity[1])

    def check_settings(self, settings: TrainingSettings, examples: Examples) -> None:
        has_own = len(examples.targets) > 4 * len(examples)
        if min(settings.batch_size * settings.accumulate, len(examples)) < 2 and not has_own:
            raise ValueError(
                "a step of one row has no negatives; give more rows, a larger --batch-size, or a"
                " 'negative' column"
            )

    def use_prompt(self, name: str) -> None:
        recipe = self._recipe
        known = recipe.prompts | {"query": recipe.query_prompt, "document": recipe.document_prompt}
        if name not in known:
            raise ValueError(f"--prompt-name must be one of {', '.join(known)}; got {name!r}")
        self._prompt = recipe.prompts.get(name) or known[name]

    def begin(self, examples: Examples) -> list[str]:
        recipe, (is_cosine, scale) = self._recipe, self._similarity
        steps = [f"{' and '.join(recipe.pooling)} pooling"]
        steps += ["normalization" if x == "normalize" else "a dense layer" for x in recipe.steps]
        remarks = [
            f"Embedding by {', then '.join(steps)}; comparing by"
            f" {'cosine' if is_cosine else 'dot product'}, times {scale:g}"
        ]
        if any(prompts := (recipe.query_prompt, recipe.document_prompt)):
            remarks.append(
                "Putting {!r} before anchors and {!r} before the other texts, as --prompt-name"
                " query and --prompt-name document do in `predict`".format(*prompts)
            )
        return remarks

    @functools.cached_property
    def _similarity(self) -> tuple[bool, float]:
        """Whether it is the cosine, and its scale. Those of unit vectors all rank alike."""
        recipe = self._recipe
        is_unit = recipe.steps[-1:] == ["normalize"] and not recipe.truncate_dim
        is_cosine = recipe.similarity == "cosine" or (is_unit and recipe.similarity != "manhattan")
        if not is_cosine and recipe.similarity != "dot":
            raise ValueError(
                f"the model's similarity_fn_name is {recipe.similarity}, but zgrad compares texts"
                " only by cosine or dot"
            )
        return is_cosine, self.usage.data.scale or (20.0 if is_cosine else 1.0)

    def inputs(self, record: Record) -> Iterable[Sequence[str]]:
        return [[record.values["anchor"]]]

    def pair(self, record: Record) -> Sequence[str]:
        return record.values["anchor"], record.values["positive"]

    def examples(self, record: Record) -> Iterator[Example]:
        values, is_blank, recipe = record.values, self.text.tokenizer.is_blank, self._recipe
        if "anchor" not in values:
            if is_blank(values["text"]):
                self.text.notes.add("Found {} with no text, whose embedding means nothing")
            yield self._example([(self._prompt, values["text"])])
        elif is_blank(values["anchor"]) or is_blank(values["positive"]):
            self.text.notes.add("Skipped {} with no anchor or no positive")
        else:
            others = values["positive"], *values["negative"], *values["more"]
            candidates = [(recipe.document_prompt, x) for x in others if not is_blank(x)]
            yield self._example([(recipe.query_prompt, values["anchor"]), *candidates])

    def _example(self, prompted: list[tuple[str, str]]) -> Example:
        tokens, targets = list[int](), list[int]()
        for prompt, text in prompted:
            ids, alone = self._ids(prompt + text), self._prompt_ids(prompt)
            shared = next((n for n, id in enumerate(alone) if ids[n : n + 1] != [id]), len(alone))
            tokens += ids
            targets += len(ids), shared
        return Example(tokens, targets)

    def _ids(self, text: str) -> list[int]:
        text = "".join(map(str.lower, text)) if self._recipe.lowercase else text
        return list(self.text.encoder_example([text], ()).tokens)

    @functools.cached_property
    def _prompt_ids(self) -> Callable[[str], list[int]]:
        """With any special tokens before it, but not one after it."""
        opening = self.text.tokenizer.opening_ids
        is_closed = len(self.text.tokenizer.framed([[]])[0]) > len(opening)

        def ids_of(prompt: str) -> list[int]:
            if not prompt:
                return opening
            return self._ids(prompt)[: -1 if is_closed else None]

        return functools.cache(ids_of)

    def _prompt_length(self, prompt: str) -> int:
        """The tokens that pooling leaves out, if it leaves prompts out."""
        return len(self._prompt_ids(prompt)) if prompt else 0

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        for index, (tokens, _) in enumerate(_texts(example)):
            yield ("reads", "learns", "and not")[min(index, 2)], self.text.decoded(tokens)

    def size(self, batch: Batch) -> int:
        return min(self.tokens(batch), PART_TOKENS)

    def _parts(self, model: Embedder, contrast: Contrast, least: int = 1) -> list[_Part]:
        """This rank's texts, in at least about so many parts."""
        own = np.arange(ranks.rank(), len(contrast.texts), ranks.size())
        prompts = self._recipe.query_prompt, self._recipe.document_prompt
        skipped = list(map(self._prompt_length, prompts))

        def embed(numbers: list[int]) -> Tensor:
            rows = [contrast.texts[number] for number in numbers]
            found = model._packed(rows, [skipped[x >= contrast.anchor_count] for x in numbers])
            return F.normalize(found, dim=1) if self._similarity[0] else found

        split = _split([len(contrast.texts[number]) for number in own.tolist()], least)
        return [_Part(own[part], functools.partial(embed, own[part].tolist())) for part in split]

    def losses(
        self, model: Any, batches: Sequence[Batch], divisor: float
    ) -> list[Callable[[], Tensor]]:
        contrast = Contrast([row for batch in batches for row in batch])
        parts = self._parts(model, contrast, len(batches))
        # The first part keeps its graph. The others will draw the same dropout a second time.
        draws, found = [DrawLog() for _ in parts[1:]], list[Tensor]()
        for part, log in zip(parts[1:], draws, strict=True):
            with no_grad(), log.recording():
                found.append(part.embed())
        kept = [part.embed() for part in parts[:1]]
        embeddings = _everyones(model, contrast, parts, kept + found).requires_grad_()
        loss = 0.0
        for logits, positives in contrast.logits(embeddings, self._similarity[1]):
            share = F.cross_entropy(logits, positives, reduction="sum") / divisor
            share.backward()
            loss += share.item()
        assert embeddings.grad is not None
        gradients = values_of(embeddings.grad)

        def share_of(index: int) -> Tensor:
            """It has the loss's gradient by this part's texts. One of them has its value too."""
            if index:
                with draws[index - 1].replaying():
                    kept.append(parts[index].embed())
            pull = (kept.pop() * from_numpy(gradients[parts[index].numbers])).sum()
            return pull - pull.detach() + (loss if ranks.leads() and not index else 0.0)

        return [functools.partial(share_of, index) for index in range(len(parts))]

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        """Each anchor chooses among the texts of all the rows, whatever the batches were."""
        rows = _all_ranks_rows([row for batch in batches for row in batch])
        contrast, found = Contrast(rows), []
        parts = self._parts(model, contrast)
        embeddings = _everyones(model, contrast, parts, [part.embed() for part in parts])
        for logits, positives in contrast.logits(embeddings, self._similarity[1]):
            losses, scored = F.cross_entropy(logits, positives, reduction="none"), values_of(logits)
            own = scored[np.arange(len(scored)), values_of(positives)]
            found.append([values_of(losses), (~(scored < own[:, None])).sum(1)])  # a tie loses
        losses_, places = np.concatenate(found, 1, dtype=np.float64)
        return {
            "loss": float(losses_.mean()),
            "recall_at_1": float(np.mean(places == 1)),
            "mrr": float(np.mean(1 / places)),
            "rows": len(rows),
            "candidates": len(contrast.texts) - contrast.anchor_count,
            "views": functools.partial(_views, [row.row for row in rows], losses_, places),
        }

    def predict(self, model: Any, batch: Batch) -> Iterator[Prediction]:
        for part in _split([len(example.tokens) for example in batch]):
            rows = [batch[number].tokens for number in part.tolist()]
            found = values_of(model._packed(rows, [self._prompt_length(self._prompt)] * len(rows)))
            if not np.isfinite(found).all():
                raise ValueError("the model's embeddings are not finite")
            for embedding in found.astype(str).astype(float).tolist():  # with the fewest digits
                yield {"embedding": embedding}


def _split(lengths: list[int], least: int = 1) -> list[Array]:
    """The texts' numbers, in runs of about PART_TOKENS, or in `least` runs if those are shorter."""
    room, starts = min(PART_TOKENS, sum(lengths) // least + 1), np.cumsum([0, *lengths])[:-1]
    cuts = np.flatnonzero(np.diff(starts // room)) + 1
    return np.split(np.arange(len(lengths)), cuts) if lengths else []


def _everyones(
    model: Embedder, contrast: Contrast, parts: list[_Part], found: list[Tensor]
) -> Tensor:
    """The embeddings of all ranks' texts, (texts, width), with no graph."""
    whole = np.zeros((len(contrast.texts), model._embedding_width), np.float32)
    for part, embeddings in zip(parts, found, strict=True):
        whole[part.numbers] = values_of(embeddings)
    return from_numpy(ranks.total(whole))


def _all_ranks_rows(own: Batch) -> Batch:
    """In the data's order."""

    def gathered(field: Sequence[Any]) -> list[Array]:
        ends = ranks.gathered(np.array([len(x) for x in field], np.int64)).cumsum()
        return np.split(ranks.gathered(np.concatenate([np.empty(0, np.int32), *field])), ends[:-1])

    numbers = ranks.gathered(np.array([row.row for row in own], np.int64)).tolist()
    fields = gathered([row.tokens for row in own]), gathered([row.targets for row in own])
    rows = (Example(x, y, row=number) for number, x, y in zip(numbers, *fields, strict=True))
    return sorted(rows, key=lambda example: example.row)


def _views(rows: list[int], losses: Array, places: Array) -> Iterator[views.View]:
    first = np.arange(1, _MOST_PLACES_SHOWN + 1)
    recall = {"recall": (first, (places[:, None] <= first).mean(0))}
    yield views.Curve("Anchors whose positive is among the nearest k", "k", "share", recall)
    yield views.WorstRows("Worst rows", rows, losses, {"place of the positive": places.astype(int)})
