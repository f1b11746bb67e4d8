"""Sampling from a language model."""

import codecs
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zgrad.autograd.generator import Generator
from zgrad.autograd.grad_mode import no_grad
from zgrad.autograd.interop import values_of
from zgrad.autograd.ops.creation import tensor
from zgrad.autograd.tensor import Tensor
from zgrad.models.causal import KeyValueCache
from zgrad.models.language_model import LanguageModel
from zgrad.models.tokenizer import Tokenizer


class Sampling(NamedTuple):
    generator: Generator
    temperature: float  # zero takes the likeliest token
    top_k: int | None = None  # only this many of the likeliest
    top_p: float = 1.0  # of those, only the fewest whose chances add up to this

    def choose(self, logits: Tensor) -> int:
        logits = logits.double()
        if not logits.isfinite().all():
            raise ValueError("the model's output is not finite, so its training must have diverged")
        if not self.temperature:
            return int(logits.argmax())
        chances = ((logits - logits.max()) / self.temperature).softmax(-1)
        if self.top_k is None and self.top_p == 1:
            return int(chances.multinomial(1, generator=self.generator))
        likeliest = np.argsort(-values_of(chances), kind="stable")[: self.top_k]
        kept = values_of(chances)[likeliest]
        kept = kept[kept.cumsum() - kept < self.top_p * kept.sum()]
        return int(likeliest[int(tensor(kept).multinomial(1, generator=self.generator))])


@no_grad()
def generate_tokens(
    model: LanguageModel,
    prompt: Sequence[int],
    count: int,
    sampling: Sampling,
    stop_ids: Collection[int] = (),
) -> Iterator[int]:
    """Continue a prompt of at least one token. Past its context, the model sees only the newest."""
    tokens, cache = list(prompt), KeyValueCache()
    for _ in range(count):
        if len(tokens) > model._context_length:
            tokens, cache = tokens[-model._context_length :], KeyValueCache()
        hidden = model._hidden_states(tensor([tokens[cache.length :]]), cache=cache)
        tokens.append(sampling.choose(model.lm_head(hidden[0, -1])))
        if tokens[-1] in stop_ids:
            return
        yield tokens[-1]


def generate_bytes(
    model: LanguageModel, prompt: str, count: int, sampling: Sampling
) -> Iterator[str]:
    """Continue a prompt with a byte-level model, in pieces that are whole characters."""
    start = prompt.encode(errors="surrogateescape") or b"\n"
    tokens = generate_tokens(model, start, count, sampling)
    return codecs.iterdecode((bytes([token]) for token in tokens), "utf-8", "replace")


def generate_text(
    model: LanguageModel,
    tokenizer: Tokenizer,
    prompt: str,
    count: int,
    sampling: Sampling,
    chat: bool,
    system: str | None,
) -> Iterator[str]:
    prompt = prompt.encode(errors="replace").decode()
    if chat:
        messages = [{"role": "system", "content": system}] if system is not None else []
        messages.append({"role": "user", "content": prompt})
        ids = tokenizer.encode(tokenizer.template.render(messages, True))
    else:
        ids = tokenizer.opened(tokenizer.encode(prompt)) or tokenizer.stop_ids[:1] or [0]
    room = model._context_length - len(ids)
    if room < 1 or max(ids) >= model._vocabulary:
        cause = f"is {len(ids)} tokens long" if room < 1 else "has a token that the model lacks"
        raise ValueError(f"the prompt {cause}; its context holds {model._context_length} tokens")
    stop_ids = tokenizer.reply_ending_ids if chat else tokenizer.stop_ids
    return tokenizer.stream(generate_tokens(model, ids, min(count, room), sampling, stop_ids))
