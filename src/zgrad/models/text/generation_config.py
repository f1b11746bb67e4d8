"""What a model's generation_config.json asks of its replies, as transformers reads it."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from zgrad.backends.storage import Array
from zgrad.formats.json_files import read_object_if_any
from zgrad.models import hub
from zgrad.models.config_fields import Fields

DEFAULT_TOKENS, DEFAULT_TEMPERATURE = 300, 0.7
_MOST = 1 << 62
_Text = Annotated[str, Field(min_length=1)]
# What zgrad does not implement, and the values that ask for none of it.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("num_beams", "num_return_sequences", "guidance_scale"), (1,)),
    **dict.fromkeys(("penalty_alpha", "token_healing", "encoder_no_repeat_ngram_size"), (0,)),
    **dict.fromkeys(("dola_layers", "constraints", "force_words_ids", "watermarking_config"), ()),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "max_time"), ()),
    "encoder_repetition_penalty": (1,),
    "exponential_decay_length_penalty": (),
}
_UNSUPPORTED_IN_SAMPLING = {"typical_p": 1, "top_h": None, "epsilon_cutoff": 0, "eta_cutoff": 0}


def read_generation_config(folder: Path) -> Fields:
    """An older model has its settings in config.json, perhaps among all the defaults of its day."""
    if (path := folder / hub.GENERATION_CONFIG).exists():
        return Fields(read_object_if_any(path), f"{path}: ")
    values = read_object_if_any(path := folder / hub.CONFIG)
    if values.get("max_length") == 20:
        del values["max_length"]
    return Fields(values, f"{path}: ")


def sampling_choices(
    config: Fields, temperature: float | None, top_k: int | None, top_p: float | None
) -> tuple[float, int | None, float, float]:
    """Those three, with the model's own for any that is None; and its `min_p`."""
    samples = config.choice("do_sample", (None, False, True))
    if temperature is None:
        is_greedy = samples is False and top_k is None and top_p is None
        is_greedy |= config.get("temperature") == 0
        usual = 1.0 if samples else DEFAULT_TEMPERATURE
        temperature = 0.0 if is_greedy else config.number("temperature", usual)
    if not temperature:
        return 0.0, None, 1.0, 0.0
    top_k = top_k or config.index("top_k", _MOST, 50 if samples else 0) or None
    return (
        temperature,
        top_k,
        top_p or config.probability("top_p", 1),
        config.probability("min_p", 0),
    )


class Rules:
    """Which tokens may come next, and which end a reply."""

    def __init__(self, config: Fields, vocabulary: int, taught: list[int], samples: bool) -> None:
        """`taught` are the tokens that end an answer in training, and so a reply in any case."""
        self._config = config
        for name, neutral in _UNSUPPORTED.items():
            config.absent_or(name, *neutral)
        for name in _UNSUPPORTED_IN_SAMPLING if samples else ():
            config.absent_or(name, _UNSUPPORTED_IN_SAMPLING[name])

        def ids(name: str) -> list[int]:
            """One that the model lacks can never be written."""
            return [id for id in config.list_of(name, int, "tokens' ids") if 0 <= id < vocabulary]

        self._ends, self._taught = ids("eos_token_id"), taught
        self._never, self._not_first = ids("suppress_tokens"), ids("begin_suppress_tokens")
        self._penalty = config.number("repetition_penalty", 1)
        self._ngram = config.index("no_repeat_ngram_size", _MOST, 0)
        self._least_new = config.index("min_new_tokens", _MOST, 0)
        is_superseded = config.get("min_new_tokens") is not None
        self._least = 0 if is_superseded else config.index("min_length", _MOST, 0)

        self.stop_strings = config.list_of("stop_strings", _Text, "texts")
        biases = config.list_of("sequence_bias", tuple[list[int], float], "[ids, bias]")
        for word in config.list_of("bad_words_ids", list[int], "lists of tokens' ids"):
            if len(word) != 1 or word[0] not in self._ends:
                biases.append((word, -np.inf))
        # Each is of a last token, after the others.
        self._biases = [pair for pair in biases if all(0 <= id < vocabulary for id in pair[0])]

    def most_tokens(self, prompt_length: int) -> int:
        config = self._config
        if config.get("max_new_tokens") is not None or config.get("max_length") is None:
            return config.count("max_new_tokens", DEFAULT_TOKENS, _MOST)
        if (room := config.count("max_length", most=_MOST) - prompt_length) < 1:
            raise config.refusal("max_length", "which the prompt fills; give --max-tokens")
        return room

    def applied(self, logits: Array, tokens: list[int], written: int) -> Array:
        """The scores of what follows `tokens`, of which the model wrote the last `written`."""
        scores = logits.astype(np.float64)
        for ids, bias in self._biases:
            if ids[:-1] == tokens[len(tokens) - len(ids) + 1 :]:
                scores[ids[-1:]] += bias
        if self._penalty != 1:
            seen = scores[tokens]
            scores[tokens] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)
        if 0 < self._ngram <= len(tokens):
            grams = np.lib.stride_tricks.sliding_window_view(np.array(tokens), self._ngram)
            scores[grams[(grams[:, :-1] == grams[-1, 1:]).all(1), -1]] = -np.inf
        scores[self._never] = -np.inf
        if not written:
            scores[self._not_first] = -np.inf
        if self._is_short(len(tokens), written):
            scores[self._ends] = -np.inf
        if not np.isfinite(scores.max()):
            raise ValueError("the model's generation config leaves no token that it may write")
        return scores

    def stops(self, tokens: list[int], written: int) -> bool:
        """Whether the last token, which follows `written` others of the reply, ends it."""
        is_end = tokens[-1] in self._ends or tokens[-1] in self._taught
        return is_end and not self._is_short(len(tokens) - 1, written)

    def _is_short(self, length: int, written: int) -> bool:
        return length < self._least or written < self._least_new
