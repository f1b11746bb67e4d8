"""A decoder as llama.cpp names and arranges it."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import values_of
from zgrad.formats import gguf
from zgrad.formats.gguf import LazyTensor
from zgrad.models.adapters.lora import MergedWeights
from zgrad.models.config_fields import Fields
from zgrad.models.export.gguf_vocabulary import Vocabulary
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.families.rotary import YARN_TURNS, yarn_gain
from zgrad.models.pretrained import Pretrained
from zgrad.models.text.generation_config import read_generation_config, sampling_choices
from zgrad.models.text.tokenizer import Tokenizer

_NAMES = {
    "embed_tokens": ["token_embd"],
    "norm": ["output_norm"],
    "lm_head": ["output"],
    "input_layernorm": ["attn_norm"],
    "q_proj": ["attn_q"],
    "k_proj": ["attn_k"],
    "v_proj": ["attn_v"],
    "o_proj": ["attn_output"],
    "q_norm": ["attn_q_norm"],
    "k_norm": ["attn_k_norm"],
    "post_attention_layernorm": ["ffn_norm"],
    "gate_proj": ["ffn_gate"],
    "up_proj": ["ffn_up"],
    "down_proj": ["ffn_down"],
    "input_linear": ["ffn_gate", "ffn_up"],
    "output_linear": ["ffn_down"],
}


def export_gguf(
    model: Pretrained,
    tokenizer: Tokenizer,
    path: Path,
    dtype: str,
    byte_order: str,
    is_chat: bool = False,
) -> list[str]:
    """Returns a remark on each way in which llama.cpp can do less with the file than zgrad.

    With `is_chat`, the model was trained on its template's texts alone.
    """
    if (architecture := model._origin.family.gguf) is None:
        model_type = model._origin.config["model_type"]
        raise ValueError(f"GGUF export is for the Llama family and Granite, not {model_type}")
    if not model._token_paths():
        raise ValueError("GGUF export is for models that generate text")
    config: DecoderConfig = model._backbone._config
    if config.activation != "silu":
        raise ValueError(f"llama.cpp's {architecture} has only SiLU, but hidden_act is another")
    if architecture == "qwen3" and config.qkv_bias:
        raise ValueError("llama.cpp's qwen3 has no biases, but attention_bias is true")
    context, remarks = _context(config)
    rope, rope_tensors = _rope_scaling(config, architecture)
    settings = {"context_length": context, **_hyperparameters(config, architecture), **rope}
    vocabulary = Vocabulary(tokenizer, config.vocab_size, is_chat)
    metadata = {
        "general.name": Path(model._origin.source.name).name,
        **{f"{architecture}.{key}": value for key, value in settings.items()},
        **_sampling(read_generation_config(tokenizer.folder)),
        **vocabulary.metadata,
    }
    tensors = _tensors(MergedWeights(model), config, architecture) | rope_tensors
    gguf.write(path, architecture, metadata, tensors, dtype, byte_order)
    return remarks + vocabulary.remarks


def _sampling(config: Fields) -> dict[str, Any]:
    """The defaults for replies, if the model has its own."""
    values: dict[str, Any] = {}
    if any(config.get(name) is not None for name in ("do_sample", "temperature", "top_k", "top_p")):
        temperature, top_k, top_p, min_p = sampling_choices(config, None, None, None)
        values = {"temp": temperature, "top_k": top_k or 0, "top_p": top_p, "min_p": min_p}
    if (penalty := config.number("repetition_penalty", 1)) != 1:
        values["penalty_repeat"] = penalty
    return {f"general.sampling.{key}": value for key, value in values.items()}


def _context(config: DecoderConfig) -> tuple[int, list[str]]:
    """As far as llama.cpp gives the model's own results."""
    limits = {
        window: "slides no window in this family" for window in config.windows or () if window
    }
    if config.rope_scaling and config.rope_scaling.kind == "dynamic":
        limits[config.max_position_embeddings] = "has no dynamic RoPE"
    if (context := min([config.context, *limits])) == config.context:
        return context, []
    return context, [
        f"llama.cpp {limits[context]}, so the file's context is {context:,} tokens, and not"
        f" {config.context:,}"
    ]


def _rope_scaling(
    config: DecoderConfig, architecture: str
) -> tuple[dict[str, Any], dict[str, LazyTensor]]:
    """By llama.cpp's own formula where it has this one, or else by a factor for each pair."""
    scaling = config.rope_scaling
    if scaling is None or scaling.kind == "dynamic":
        return {}, {}
    named = {"rope.scaling.type": scaling.kind, "rope.scaling.factor": scaling.factor}
    if scaling.kind == "linear":
        return named, {}
    is_usual = scaling.turns == YARN_TURNS and scaling.truncate and scaling.factor >= 1
    if scaling.kind == "yarn" and is_usual:
        return named | {
            "rope.scaling.original_context_length": scaling.original_context,
            "rope.scaling.attn_factor": scaling.gain / yarn_gain(scaling.factor),
        }, {}
    if architecture.startswith("qwen"):
        unusual = " with this beta_fast, beta_slow, truncate or factor" * (scaling.kind == "yarn")
        raise ValueError(
            f"llama.cpp's {architecture} has no rope scaling of type {scaling.kind}{unusual}"
        )
    slowdowns = scaling.slowdowns(config.head_width, config.rope_theta).astype("f4")
    tensor = LazyTensor(slowdowns.shape, lambda: slowdowns)
    return {"rope.scaling.attn_factor": scaling.gain}, {"rope_freqs.weight": tensor}


def _hyperparameters(config: DecoderConfig, architecture: str) -> dict[str, Any]:
    values: dict[str, Any] = {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": config.head_width,
        "attention.value_length": config.head_width,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.dimension_count": config.head_width,
        "rope.freq_base": config.rope_theta,
    }
    if architecture == "granite":
        values |= {
            "embedding_scale": config.embedding_multiplier,
            "residual_scale": config.residual_multiplier,
            "attention.scale": config.attention_multiplier,
            "logit_scale": config.logits_scaling,
            "rope.scaling.finetuned": config.rotary,  # Granite's switch for rotation altogether
        }
    return values


def _tensors(
    weights: MergedWeights, config: DecoderConfig, architecture: str
) -> dict[str, LazyTensor]:
    # Llama and Granite turn neighbouring elements there, and not those half a head apart.
    interleaved = () if architecture.startswith("qwen") else ("q_proj", "k_proj")

    def values(name: str, part: int, parts: int) -> Array:
        array = np.split(values_of(weights[name].float()), parts)[part]
        if name.split(".")[-2] not in interleaved:
            return array
        halves = array.reshape(-1, 2, config.head_width // 2, *array.shape[1:])
        return halves.swapaxes(1, 2).reshape(array.shape)

    tensors = {}
    for name, weight in weights.unmerged.items():
        *_, module, kind = name.split(".")
        block = "".join(f"blk.{number}." for number in re.findall(r"\.(\d+)\.", name))
        parts = len(_NAMES[module])
        shape = (len(weight) // parts, *weight.shape[1:])
        for part, new_name in enumerate(_NAMES[module]):
            tensors[f"{block}{new_name}.{kind}"] = LazyTensor(
                shape, partial(values, name, part, parts)
            )
    return tensors
