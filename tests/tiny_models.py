"""Tiny random models of every family, as Hugging Face folders, made without a download."""

import json
from pathlib import Path

import tokenizers
from tokenizers import decoders, pre_tokenizers, processors

import zgrad
from zgrad.models import hub, loading

PAD, BOS, EOS, ROLE = range(4)
SPECIALS = ["<pad>", "<s>", "</s>", "<|role|>"]
MERGES = [("h", "i"), ("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("o", "x")]
VOCABULARY = 272  # a few rows more than there are tokens, as real models have
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|role|>{{ m.role[0] }}:{{ m.content }}{{ eos_token }}\n"
    "{% endfor %}{% if add_generation_prompt %}<|role|>a:{% endif %}"
)

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
}
_GRANITE = {
    **_DECODER,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.4,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.5,
}
_GRANITE_4 = {
    **_GRANITE,
    "model_type": "granitemoehybrid",
    "num_local_experts": 0,
    "layer_types": ["attention"] * 2,
    "shared_intermediate_size": 96,
    "mamba_n_heads": 4,
    "tie_word_embeddings": True,
}
_ENCODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 128,
}
_LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
DECODERS = {
    "llama": {**_DECODER, "model_type": "llama", "tie_word_embeddings": True, "rope_theta": 300},
    "llama-3": {**_DECODER, "model_type": "llama", "rope_parameters": _LLAMA_3_ROPE},
    "llama-biased": {
        **_DECODER,
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "head_dim": 12,
        "rms_norm_eps": 0.01,
        "rope_scaling": {"type": "linear", "factor": 3.0},
    },
    "mistral": {**_DECODER, "model_type": "mistral", "sliding_window": 4, "hidden_act": "gelu"},
    "qwen2": {**_DECODER, "model_type": "qwen2", "sliding_window": 2},
    "qwen2-sliding": {
        **_DECODER,
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 3,
        "max_window_layers": 1,
    },
    "qwen3": {**_DECODER, "model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": True},
    "granite": {**_GRANITE, "model_type": "granite"},
    "granite-4": {**_GRANITE_4, "position_embedding_type": "rope"},
    "granite-4-nope": {**_GRANITE_4, "position_embedding_type": "nope"},
    "gpt2": {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 128},
    "gpt2-rescaled": {
        "model_type": "gpt2",
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 2,
        "n_inner": 40,
        "scale_attn_weights": False,
        "scale_attn_by_inverse_layer_idx": True,
        "tie_word_embeddings": False,
        "activation_function": "relu",
    },
}
ENCODERS = {
    "bert": {**_ENCODER, "model_type": "bert"},
    "roberta": {**_ENCODER, "model_type": "roberta", "type_vocab_size": 1, "layer_norm_eps": 0.01},
    "xlm-roberta": {**_ENCODER, "model_type": "xlm-roberta", "hidden_act": "gelu_new"},
    "distilbert": {
        "model_type": "distilbert",
        "dim": 32,
        "hidden_dim": 48,
        "n_layers": 2,
        "n_heads": 4,
    },
}
FAMILIES = DECODERS | ENCODERS


def config_of(family, **changes):
    ids = {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
    return json.loads(json.dumps({"vocab_size": VOCABULARY, **ids, **FAMILIES[family], **changes}))


def write_tokenizer(folder, form="<s> $A", template=TEMPLATE, **settings):
    """Bytes, with a few merges. `form` says what it adds around a text."""
    tokens = [*SPECIALS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, MERGES))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=form, special_tokens=[("<s>", BOS), ("</s>", EOS)]
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(Path(folder, "tokenizer.json")))
    named = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    settings = {
        **named,
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": template,
        **settings,
    }
    Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))


def write_model(folder, family, **changes):
    """An encoder is written as it is after pretraining, with no classifier."""
    folder = Path(folder)
    is_encoder = family in ENCODERS
    masking = {"form": "<s> $A </s>", "template": None, "mask_token": SPECIALS[ROLE]}
    write_tokenizer(folder, **(masking if is_encoder else {}))
    (folder / "config.json").write_text(json.dumps(config_of(family, **changes)))
    model, generator = loading.build(hub.locate(folder)), zgrad.Generator().manual_seed(1)
    weights = {}
    for name, parameter in model.named_parameters():
        noise = 0.15 * zgrad.randn(parameter.shape, generator=generator)
        if "classifier" not in name:
            weights[name] = noise + (parameter.ndim == 1 and name.endswith("weight"))
    zgrad.save(weights, folder / "model.safetensors")
    return folder


def edit_json(path, **changes):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | changes))


def edit_weights(path, edit):
    weights = zgrad.load(path)
    edit(weights)
    zgrad.save(weights, path)


def padded_batch(left=False):
    """Token ids (3, 9), and their attention mask."""
    ids = zgrad.randint(4, 260, (3, 9), generator=zgrad.Generator().manual_seed(2))
    mask = (zgrad.arange(9) < zgrad.tensor([[9], [5], [2]])).long()
    mask = mask.flip(1) if left else mask
    return ids.where(mask.bool(), PAD), mask


def trained_adapters(model, **options):
    """Adds adapters that, unlike new ones, change the output."""
    zgrad.models.add_lora(model, **options)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            zgrad.nn.init.normal_(parameter, std=0.1)
    return model


def write_rows(path, rows):
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path
