"""Sampling from a language model."""

import codecs
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zgrad.backends.dtypes import float64
from zgrad.backends.storage import Array
from zgrad.core.generator import Generator
from zgrad.core.grad_mode import no_grad
from zgrad.models.config_fields import Fields
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.pretrained import check_finite
from zgrad.models.text.chat import Chat
from zgrad.models.text.decoding import Decoding
from zgrad.models.text.generation_config import Rules
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.ops.tensor.random import rand

_ROOM_STEP = 128  # a cache grows by multiples of this, since its step is then recorded anew


class Sampling(NamedTuple):
    generator: Generator
    temperature: float  # zero takes the likeliest token
    top_k: int | None = None  # only this many of the likeliest
    top_p: float = 1.0  # of those, only the fewest whose chances add up to this
    min_p: float = 0.0  # and only those with this share of the likeliest one's chance

    def choose(self, scores: Array) -> int:
        if not self.temperature:
            return int(scores.argmax())
        among = np.arange(len(scores))
        if self.top_k:  # sorting a whole vocabulary would take longer than a small model's step
            place = max(0, len(scores) - self.top_k)
            among = np.flatnonzero(scores >= np.partition(scores, place)[place])
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((scores[among] - scores.max()) / self.temperature)
        if self.top_k or self.top_p < 1 or self.min_p:
            kept = self._likeliest(weights)
            among, weights = among[kept], weights[kept]
        sums = weights.cumsum()
        drawn = rand((), generator=self.generator, dtype=float64).item() * sums[-1]
        return int(among[sums.searchsorted(drawn, "right")])

    def _likeliest(self, weights: Array) -> Array:
        """The places of those within the limits. The largest weight is 1."""
        # Those below this add up to less than what top_p leaves out.
        negligible = 0 if self.top_k else (1 - self.top_p) * weights.mean() / 2
        found = np.flatnonzero(weights >= negligible)
        order = found[np.argsort(-weights[found], kind="stable")[: self.top_k]]
        kept = weights[order]
        is_needed = kept.cumsum() - kept < self.top_p * (kept if self.top_k else weights).sum()
        return order[: max(1, np.count_nonzero(is_needed & (kept >= self.min_p)))]


def _spell_bytes(tokens: Iterable[int]) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    yield from (decoder.decode(bytes([token])) for token in tokens)
    yield decoder.decode(b"", final=True)


class Reply:
    """What a model writes after a prompt of at least one token: up to `count` more."""

    def __init__(
        self,
        prompt: Sequence[int],
        count: int,
        sampling: Sampling,
        rules: Rules | None = None,
        spell: Callable[[Iterable[int]], Iterator[str]] = _spell_bytes,
        opening: str = "",
    ) -> None:
        """`spell` is as `Tokenizer.stream`. A stop string may begin in the text `opening`."""
        self.tokens, self.longest = list(prompt), len(prompt) + count
        self.pieces: list[str] = []
        self.is_done = not count
        self._start, self._sampling, self._rules, self._text = len(prompt), sampling, rules, opening
        self._unspelled = deque[int | None]()
        self._spelling = spell(iter(self._unspelled.popleft, None))

    def extend(self, logits: Array) -> None:
        """Choose the next token."""
        check_finite(logits)
        tokens, rules, written = self.tokens, self._rules, len(self.tokens) - self._start
        scores = rules.applied(logits, tokens, written) if rules else logits.astype(np.float64)
        tokens.append(self._sampling.choose(scores))
        if not (is_end := rules is not None and rules.stops(tokens, written)):
            self._spell(tokens[-1])
        if not self.is_done and (is_end or len(tokens) == self.longest):
            self._spell(None)
            self.is_done = True

    def _spell(self, token: int | None) -> None:
        self._unspelled.append(token)
        if piece := next(self._spelling):
            self.pieces.append(piece)
            start, self._text = len(self._text) + 1, self._text + piece
            stops = self._rules.stop_strings if self._rules else ()
            self.is_done = any(stop in self._text[max(0, start - len(stop)) :] for stop in stops)


def byte_reply(prompt: str, count: int, sampling: Sampling) -> Reply:
    """That of a byte-level model."""
    return Reply(prompt.encode(errors="surrogateescape") or b"\n", count, sampling)


def text_reply(
    model: CausalLm,
    tokenizer: Tokenizer,
    prompt: str | Chat,
    count: int | None,
    sampling: Sampling,
    config: Fields,
) -> Reply:
    """Continues a text or answers a chat, as the generation `config` says. `count` overrides it."""
    if isinstance(prompt, Chat):
        ids, end = tokenizer.chat_markers.encode(prompt.prompt()).ids, tokenizer.reply_ending_id
    else:
        ids, end = tokenizer.opening_ids + tokenizer.encode(prompt), None
    ids = ids or tokenizer.stop_ids[:1] or [0]
    room = model._context_length - len(ids)
    if room < 1 or max(ids) >= model._vocabulary:
        cause = f"is {len(ids)} tokens long" if room < 1 else "has a token that the model lacks"
        raise ValueError(f"the prompt {cause}; its context holds {model._context_length} tokens")
    taught = tokenizer.stop_ids[:1] if end is None else [end]
    if config.get("eos_token_id") is None:
        taught += tokenizer.stop_ids
    rules = Rules(config, model._vocabulary, taught, bool(sampling.temperature))
    count = min(room, rules.most_tokens(len(ids)) if count is None else count)
    return Reply(
        ids, count, sampling, rules, tokenizer.stream, tokenizer.backend.decode(ids, False)
    )


def stream(model: CausalLm, reply: Reply) -> Iterator[str]:
    """Its text, as the model writes it."""
    for _ in _rounds(model, [reply], 1):
        pieces, reply.pieces = reply.pieces, []
        yield from pieces


def write(model: CausalLm, replies: Iterable[Reply], batch_size: int) -> Iterator[str]:
    """The whole text of each, in order."""
    begun = deque[Reply]()

    def noted() -> Iterator[Reply]:
        for reply in replies:
            begun.append(reply)
            yield reply

    for _ in itertools.chain(_rounds(model, noted(), batch_size), [None]):
        while begun and begun[0].is_done:
            yield "".join(begun.popleft().pieces)


@no_grad()
def _rounds(model: CausalLm, replies: Iterable[Reply], batch_size: int) -> Iterator[None]:
    """Each round adds a token to each reply of a batch. A finished one gives its row to the next.

    Past its context the model sees only the newest tokens, and so must read those anew each time.
    """
    waiting, context = (reply for reply in replies if not reply.is_done), model._context_length
    rows = list(itertools.islice(waiting, batch_size))
    decoding, unread = Decoding(model, len(rows)), set(rows)
    while live := [row for row, reply in enumerate(rows) if not reply.is_done]:
        kept = live if 2 * len(live) <= len(rows) else range(len(rows))
        room, needed = decoding.room, min(context, max(len(rows[row].tokens) for row in live))
        if needed > room:
            ample = min(2 * (needed + _ROOM_STEP), max(rows[row].longest for row in live))
            room = min(context, ample + -ample % _ROOM_STEP)
        if room > decoding.room or len(kept) < len(rows):
            decoding.resize(kept, room)
            rows = [rows[row] for row in kept]

        # The other rows idle on their first place, which a prompt will overwrite.
        steps = [not (x.is_done or x in unread or len(x.tokens) > context) for x in rows]
        ends = [len(x.tokens) - 1 if goes else 0 for x, goes in zip(rows, steps, strict=True)]
        if any(steps):
            logits = decoding.step([x.tokens[end] for x, end in zip(rows, ends, strict=True)], ends)
        unread.clear()
        for row, reply in enumerate(rows):
            if not reply.is_done:
                reply.extend(
                    logits[row] if steps[row] else decoding.read(row, reply.tokens[-context:])
                )
            if reply.is_done and (following := next(waiting, None)):
                rows[row] = following
                unread.add(following)
        yield
