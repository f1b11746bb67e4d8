"""Sampling from a decoder."""

import codecs
from collections.abc import Iterator, Sequence

from zgrad.autograd.generator import Generator
from zgrad.autograd.grad_mode import no_grad
from zgrad.autograd.ops.creation import tensor
from zgrad.models.decoder import Decoder


@no_grad()
def generate_tokens(
    model: Decoder, prompt: Sequence[int], count: int, temperature: float, generator: Generator
) -> Iterator[int]:
    """Continue a prompt of at least one token. A temperature of zero takes the likeliest."""
    tokens = list(prompt)
    for _ in range(count):
        logits = model(tensor([tokens[-model.config.max_position_embeddings :]]))[0, -1].double()
        if not logits.isfinite().all():
            raise ValueError("the model's output is not finite, so its training must have diverged")
        if temperature:
            chances = ((logits - logits.max()) / temperature).softmax(-1)
            tokens.append(chances.multinomial(1, generator=generator).item())
        else:
            tokens.append(logits.argmax().item())
        yield tokens[-1]


def generate_text(
    model: Decoder, prompt: str, count: int, temperature: float, generator: Generator
) -> Iterator[str]:
    """Continue a prompt with a byte-level model, in pieces that are whole characters."""
    start = prompt.encode(errors="surrogateescape") or b"\n"
    tokens = generate_tokens(model, start, count, temperature, generator)
    return codecs.iterdecode((bytes([token]) for token in tokens), "utf-8", "replace")
