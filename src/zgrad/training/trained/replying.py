"""A trained model's replies to prompts."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import cast

from zgrad.core.generator import Generator
from zgrad.data.layouts import Values
from zgrad.models.config_fields import Fields
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.text import generation
from zgrad.models.text.chat import Chat
from zgrad.models.text.generation import Reply, Sampling, text_reply
from zgrad.models.text.generation_config import (
    read_generation_config,
    sampling_choices,
)
from zgrad.training.options import (
    DEFAULT_REPLIES,
    GenerateOptions,
)
from zgrad.training.tasks.task import Prediction
from zgrad.training.trained.kept import result_maker
from zgrad.training.trained.prompts import (
    Prompts,
    check_encoding,
    conversation,
    own_text,
    plain_prompt,
    read_prompts,
)
from zgrad.training.trained.stored import StoredModel, offloading

_SEED_STEP = 0xD1B54A32D192ED03  # large and odd, so that nearby seeds share no prompt's numbers
Replier = Callable[[Values, int], Reply]  # from a row and its number, counted from zero


def completions(
    run: StoredModel, reply_to: Replier, prompts: Prompts, given: GenerateOptions
) -> Iterator[Prediction]:
    records = read_prompts(prompts, given, run._usage.data if run._usage else None)
    result_of = result_maker(given.keep, records, for_json=True)

    def replies() -> Iterator[Reply]:
        for number, record in enumerate(records):
            try:
                yield reply_to(record.values, number)
            except ValueError as error:
                raise ValueError(f"{record.place}: {error}") from None

    deque(replies(), 0)  # a bad row is refused before any time goes into the others
    model, batch_size = cast(CausalLm, run._model), given.batch_size or DEFAULT_REPLIES
    texts = each_offloaded(generation.write(model, replies(), batch_size), given.nnpa)
    for record, text in zip(records, texts, strict=True):
        asked = {} if (prompt := own_text(record.values)) is None else {"prompt": prompt}
        yield result_of(record, asked | {"completion": text})


def text_replier(stored: StoredModel, given: GenerateOptions, prompt_name: str) -> Replier:
    if not (is_chat := stored._chats(given)):
        given.refuse(["system"], "no chat template is in use")
    check_encoding("--system", given.system)
    model, tokenizer = cast(CausalLm, stored._model), stored._tokenizer
    sampling = samplings(given, config := read_generation_config(tokenizer.folder))

    def reply_to(values: Values, number: int) -> Reply:
        check_encoding(prompt_name, own_text(values))
        variables = values.get("template_options", {})
        start = (
            Chat(tokenizer, conversation(values, given.system), variables)
            if is_chat
            else plain_prompt(values)
        )
        return text_reply(model, tokenizer, start, given.max_tokens, sampling(number), config)

    return reply_to


def samplings(given: GenerateOptions, config: Fields) -> Callable[[int], Sampling]:
    """For a prompt's number. Each draws its own numbers, whichever others share its batch."""
    seed = Generator().seed() if given.seed is None else given.seed
    choices = sampling_choices(config, given.temperature, given.top_k, given.top_p)
    return lambda n: Sampling(Generator().manual_seed((seed + n * _SEED_STEP) % 2**64), *choices)


def each_offloaded(pieces: Iterator[str], mode: str | None) -> Iterator[str]:
    """The caller's own ops, between two pieces, stay as it has set them."""
    while True:
        with offloading(mode):
            piece = next(pieces, None)
        if piece is None:
            return
        yield piece
