"""Reading config.json so that each field is honoured, refused, or known not to matter."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import TypeAdapter, ValidationError

MOST_LAYERS = 1024
MOST_WIDTH = 1 << 18
MOST_ROWS = 1 << 24  # of a vocabulary or a context
MOST_PARAMETERS = 1 << 40

# Bookkeeping, and defaults for generation, which the command line's flags replace.
_HARMLESS = """
    architectures model_type transformers_version transformers.js_config dtype torch_dtype use_cache
    bos_token_id eos_token_id eos_token_ids pad_token_id sep_token_id unk_token_id id2label label2id
    num_labels initializer_range init_method gradient_checkpointing finetuning_task tokenizer_class
    task_specific_params output_past output_attentions output_hidden_states return_dict torchscript
    use_bfloat16 chunk_size_feed_forward do_sample max_length min_length num_beams temperature top_k
    top_p repetition_penalty length_penalty num_return_sequences problem_type attn_implementation
    sentence_transformers
"""
# What zgrad does not implement in any family, and the values that ask for none of it.
_UNSUPPORTED: dict[str, tuple[Any, ...]] = {
    "quantization_config": (),
    "auto_map": (),
    "pruned_heads": ({},),
    "add_cross_attention": (False,),
    "is_encoder_decoder": (False,),
    "rope_interleaved": (False,),
    "partial_rotary_factor": (1,),
    "attn_logit_softcapping": (),
    "final_logit_softcapping": (),
    "attention_chunk_size": (),
    "per_layer_config": ({},),
    "kv_sharing_modes": (),
    "transformers_weights": ("model.safetensors",),
}


def check_size(layers: int, width: int, layer_widths: int, rows: int) -> None:
    """Each layer's matrices add up to (layer_widths, width), and the tables to (rows, width)."""
    if (count := width * (layers * layer_widths + rows)) > MOST_PARAMETERS:
        raise ValueError(
            f"the model would have {count:,} parameters, past the limit of {MOST_PARAMETERS:,}"
        )


@contextmanager
def naming_faults(model: str, file: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{model}: in {file}, {error}") from None


class Fields:
    """A JSON object whose reads are checked and remembered. A null field counts as absent."""

    def __init__(self, values: Mapping[str, Any], prefix: str = "") -> None:
        self._values, self._prefix = values, prefix
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def get(self, name: str, default: Any = None) -> Any:
        self._read.add(name)
        return default if self._values.get(name) is None else self._values[name]

    def listed(self, name: str) -> list[Any]:
        """A field that holds a list, or else one thing."""
        value = self.get(name, [])
        return value if isinstance(value, list) else [value]

    def list_of(self, name: str, kind: Any, described: str) -> list[Any]:
        """As `listed`, with each item checked against a type."""
        try:
            return TypeAdapter(list[kind]).validate_json(json.dumps(self.listed(name)), strict=True)
        except ValidationError:
            raise self.refusal(name, f"but must be a list of {described}") from None

    def refusal(self, name: str, why: str) -> ValueError:
        shown = json.dumps(self._values[name])[:80] if name in self else "missing"
        return ValueError(f"{self._prefix}{name} is {shown}, {why}")

    def count(self, name: str, default: int | None = None, most: int = MOST_WIDTH) -> int:
        return self._whole_number(name, default, 1, most)

    def index(self, name: str, size: int, default: int | None = None) -> int:
        return self._whole_number(name, default, 0, size - 1)

    def _whole_number(self, name: str, default: int | None, least: int, most: int) -> int:
        value = self.get(name, default)
        if type(value) is not int or not least <= value <= most:
            raise self.refusal(name, f"but must be a whole number from {least} to {most}")
        return value

    def padding_id(self, vocabulary: int, default: int | None = None) -> int | None:
        """The row of the embedding that is not trained. It may count from the end."""
        if self._values.get("pad_token_id", default) is None:
            return None
        return self._whole_number("pad_token_id", default, -vocabulary, vocabulary - 1) % vocabulary

    def number(self, name: str, default: float | None = None) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 < value < 1e38:
            raise self.refusal(name, "but must be a number above 0")
        return float(value)

    def probability(self, name: str, default: float) -> float:
        value = self.get(name, default)
        if type(value) not in (int, float) or not 0 <= value <= 1:
            raise self.refusal(name, "but must be a number from 0 to 1")
        return float(value)

    def flag(self, name: str, default: bool) -> bool:
        return bool(self.choice(name, (False, True), default))

    def choice(self, name: str, choices: Collection[Any], default: Any = None) -> Any:
        value = self.get(name, default)
        if not any(value == choice for choice in choices):
            listed = ", ".join(json.dumps(choice) for choice in choices)
            raise self.refusal(name, f"but zgrad supports only {listed}")
        return value

    def absent_or(self, name: str, *neutral: Any) -> None:
        if self.get(name) not in (None, *neutral):
            raise self.refusal(name, "which zgrad does not support")

    def aliases(self, **others: str) -> None:
        """Second names under which transformers would take another value for a field."""
        for alias, name in others.items():
            self.absent_or(alias, self.get(name))

    def nested(self, name: str) -> "Fields":
        if not isinstance(values := self.get(name, {}), dict):
            raise self.refusal(name, "but must be an object")
        return Fields(values, f"{self._prefix}{name}.")

    def skip(self, names: str) -> None:
        """These, separated by spaces, do not change the result. A final * matches any ending."""
        for name in names.split():
            prefixed = (key for key in self._values if key.startswith(name[:-1]))
            self._read.update(prefixed if name.endswith("*") else [name])

    def unread(self) -> list[str]:
        return [k for k, value in self._values.items() if k not in self._read and value is not None]


def model_fields(config: Mapping[str, Any]) -> Fields:
    """A model's config, with what is common to all families dealt with."""
    fields = Fields(config)
    fields.skip(f"{_HARMLESS} _*")
    for name, neutral in _UNSUPPORTED.items():
        fields.absent_or(name, *neutral)
    return fields
