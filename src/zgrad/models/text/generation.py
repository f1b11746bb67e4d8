"""Sampling from a language model."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zgrad.core.generator import Generator
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor
from zgrad.models.config_fields import Fields
from zgrad.models.families.causal import KeyValueCache
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.text.chat import Chat
from zgrad.models.text.generation_config import Rules
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.ops.tensor.creation import tensor


class Sampling(NamedTuple):
    generator: Generator
    temperature: float  # zero takes the likeliest token
    top_k: int | None = None  # only this many of the likeliest
    top_p: float = 1.0  # of those, only the fewest whose chances add up to this
    min_p: float = 0.0  # and only those with this share of the likeliest one's chance

    def choose(self, logits: Tensor) -> int:
        if not self.temperature:
            return int(logits.argmax())
        chances = ((logits - logits.max()) / self.temperature).softmax(-1)
        if self.top_k is None and self.top_p == 1 and not self.min_p:
            return int(chances.multinomial(1, generator=self.generator))
        likeliest = np.argsort(-values_of(chances), kind="stable")[: self.top_k]
        kept = values_of(chances)[likeliest]
        is_needed = kept.cumsum() - kept < self.top_p * kept.sum()
        kept = kept[: max(1, np.count_nonzero(is_needed & (kept >= self.min_p * kept[0])))]
        return int(likeliest[int(tensor(kept).multinomial(1, generator=self.generator))])


@no_grad()
def generate_tokens(
    model: CausalLm,
    prompt: Sequence[int],
    count: int,
    sampling: Sampling,
    rules: Rules | None = None,
) -> Iterator[int]:
    """Continue a prompt of at least one token. Past its context, the model sees only the newest."""
    tokens, cache = list(prompt), KeyValueCache()
    for written in range(count):
        if len(tokens) > model._context_length:
            tokens, cache = tokens[-model._context_length :], KeyValueCache()
        hidden = model._hidden_states(tensor([tokens[cache.length :]]), cache=cache)
        logits = values_of(model.lm_head(hidden[0, -1]).double())
        if not np.isfinite(logits).all():
            raise ValueError("the model's output is not finite, so its training must have diverged")
        tokens.append(
            sampling.choose(tensor(rules.applied(logits, tokens, written) if rules else logits))
        )
        if rules and rules.stops(tokens, written):
            return
        yield tokens[-1]


def generate_bytes(model: CausalLm, prompt: str, count: int, sampling: Sampling) -> Iterator[str]:
    """Continue a prompt with a byte-level model, in pieces that are whole characters."""
    start = prompt.encode(errors="surrogateescape") or b"\n"
    tokens = generate_tokens(model, start, count, sampling)
    return codecs.iterdecode((bytes([token]) for token in tokens), "utf-8", "replace")


def generate_text(
    model: CausalLm,
    tokenizer: Tokenizer,
    prompt: str | Chat,
    count: int | None,
    sampling: Sampling,
    config: Fields,
) -> Iterator[str]:
    """Continue a text or answer a chat, as the generation `config` says. `count` overrides it."""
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
    pieces = tokenizer.stream(generate_tokens(model, ids, count, sampling, rules))
    return _through_any(rules.stop_strings, tokenizer.backend.decode(ids, False), pieces)


def _through_any(stops: list[str], text: str, pieces: Iterable[str]) -> Iterator[str]:
    """The pieces that follow `text`, through the first in which one of `stops` ends."""
    for piece in pieces:
        yield piece
        start, text = len(text) + 1, text + piece
        if any(stop in text[max(0, start - len(stop)) :] for stop in stops):
            return
