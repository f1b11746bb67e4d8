"""What sets the members of the Llama family apart."""

from dataclasses import dataclass
from typing import Any

from zgrad.formats.fields import check_number_fields
from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, MOST_WIDTH, Fields, check_size
from zgrad.models.layers import read_activation
from zgrad.models.rotary import RopeScaling, read_rope

# Each family's context length, if its config gives none.
FAMILIES = {
    "llama": 2048,
    "mistral": 131072,
    "qwen2": 32768,
    "qwen3": 32768,
    "granite": 2048,
    "granitemoehybrid": 2048,
}
_MULTIPLIERS = "embedding_multiplier residual_multiplier attention_multiplier logits_scaling"


@dataclass(frozen=True)
class DecoderConfig:
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    max_position_embeddings: int
    rms_norm_eps: float = 1e-5
    rope_theta: float = 10000.0
    rope_scaling: RopeScaling | None = None
    rotary: bool = True
    head_dim: int | None = None  # by default, the heads share out the hidden size
    activation: str = "silu"
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    joined_mlp: bool = False  # one projection makes both the gate and what it gates
    windows: tuple[int | None, ...] | None = None  # how far each layer looks back, if limited
    attention_dropout: float = 0.0
    tie_word_embeddings: bool = False
    pad_token_id: int | None = None
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    attention_multiplier: float | None = None  # in place of 1 / sqrt(head width)
    logits_scaling: float = 1.0

    def __post_init__(self) -> None:
        check_number_fields(self, may_be_zero=("attention_dropout",))
        width, heads = self.hidden_size, self.num_attention_heads
        if self.head_dim is None and width % (2 * heads):
            raise ValueError(f"a width of {width} does not split into {heads} heads of even width")
        if self.head_width % 2:
            raise ValueError(f"head_dim is {self.head_dim}, but must be even")
        if heads % self.num_key_value_heads:
            raise ValueError(
                f"{self.num_key_value_heads} key-value heads do not divide {heads} heads"
            )
        self._check_limits()

    def _check_limits(self) -> None:
        """A config may come from flags or from a run's folder too, and not through `Fields`."""
        queries, keys = (
            heads * self.head_width
            for heads in (self.num_attention_heads, self.num_key_value_heads)
        )
        for what, size, most in (
            ("number of layers", self.num_hidden_layers, MOST_LAYERS),
            ("width", max(self.hidden_size, self.intermediate_size, queries), MOST_WIDTH),
            ("vocabulary", self.vocab_size, MOST_ROWS),
            ("context", self.max_position_embeddings, MOST_ROWS),
        ):
            if size > most:
                raise ValueError(f"the model's {what} is {size:,}, past the limit of {most:,}")
        layer_widths = 2 * (queries + keys) + 3 * self.intermediate_size
        rows = self.vocab_size * (1 if self.tie_word_embeddings else 2)
        check_size(self.num_hidden_layers, self.hidden_size, layer_widths, rows)

    @property
    def context(self) -> int:
        stated = self.max_position_embeddings
        return self.rope_scaling.extended(stated) if self.rope_scaling else stated

    @property
    def head_width(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads


def read_decoder_config(family: str, fields: Fields) -> DecoderConfig:
    vocabulary = fields.count("vocab_size", most=MOST_ROWS)
    layers, heads = (
        fields.count("num_hidden_layers", most=MOST_LAYERS),
        fields.count("num_attention_heads"),
    )
    # pretraining_tp only splits each product into slices.
    fields.skip("pretraining_tp is_llama_config")
    fields.absent_or("is_causal", True)
    context = fields.count("max_position_embeddings", FAMILIES[family], MOST_ROWS)
    theta, scaling = read_rope(fields, context)
    head_dim = fields.get("head_dim", 128 if family == "qwen3" else None)
    kv_heads = 8 if family == "mistral" and "num_key_value_heads" not in fields else heads
    return DecoderConfig(
        vocab_size=vocabulary,
        hidden_size=fields.count("hidden_size"),
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=fields.count("num_key_value_heads", kv_heads),
        max_position_embeddings=context,
        rms_norm_eps=fields.number("rms_norm_eps", 1e-6),
        rope_theta=theta,
        rope_scaling=scaling,
        head_dim=None if head_dim is None else fields.count("head_dim", head_dim),
        activation=read_activation(fields, "hidden_act", "silu"),
        windows=_windows(family, fields, layers),
        attention_dropout=fields.probability("attention_dropout", 0),
        tie_word_embeddings=fields.flag("tie_word_embeddings", False),
        pad_token_id=fields.padding_id(vocabulary),
        **_biases(family, fields),
        **_family_traits(family, fields),
    )


def _biases(family: str, fields: Fields) -> dict[str, Any]:
    qkv = output = family not in ("mistral", "qwen2") and fields.flag("attention_bias", False)
    mlp = family in ("llama", "granite") and fields.flag("mlp_bias", False)
    qkv |= family == "qwen2"
    fields.absent_or("attention_bias", qkv, output)
    fields.absent_or("mlp_bias", mlp)
    return {"qkv_bias": qkv, "output_bias": output, "mlp_bias": mlp}


def _family_traits(family: str, fields: Fields) -> dict[str, Any]:
    traits: dict[str, Any] = {"qk_norm": family == "qwen3"}
    for name in _MULTIPLIERS.split():
        if family.startswith("granite"):
            traits[name] = fields.number(name, 1)
        else:
            fields.absent_or(name)
    if family != "granitemoehybrid":
        return {**traits, "intermediate_size": fields.count("intermediate_size")}

    if fields.get("num_local_experts", 8) != 0:
        raise fields.refusal("num_local_experts", "but zgrad supports only dense models, with 0")
    fields.skip("mamba_* time_step_* router_* output_router_logits num_experts_per_tok")
    fields.skip("intermediate_size")  # of the experts
    fields.absent_or("normalization_function", "rmsnorm")
    return {
        **traits,
        "intermediate_size": fields.count("shared_intermediate_size", 1024),
        "joined_mlp": True,
        "rotary": fields.choice("position_embedding_type", ("rope", "nope"), "nope") == "rope",
    }


def _windows(family: str, fields: Fields, layers: int) -> tuple[int | None, ...]:
    slides = family == "mistral"
    if family.startswith("qwen"):
        fields.skip("sliding_window max_window_layers")
        slides = fields.flag("use_sliding_window", False)
    elif not slides:
        fields.absent_or("sliding_window")
    window = None
    if slides and ("sliding_window" not in fields or fields.get("sliding_window") is not None):
        window = fields.count("sliding_window", 4096, MOST_ROWS)

    if family.startswith("qwen") and window:
        first = fields.index("max_window_layers", MOST_LAYERS + 1, 28)
        default = ["sliding_attention" if i >= first else "full_attention" for i in range(layers)]
        known = {"sliding_attention", "full_attention"}
    else:
        known = {"sliding_attention"} if window else {"attention", "full_attention"}
        default = ["mamba" if family == "granitemoehybrid" else min(known)] * layers
    fields.aliases(layers_block_type="layer_types")
    kinds = fields.get("layer_types", default)
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise fields.refusal("layer_types", f"but must list {layers} layers")
    for kind in kinds:
        if not isinstance(kind, str) or kind not in known:
            raise ValueError(
                f"layer_types has a {kind!r} layer, but zgrad supports only {min(known)!r} there"
            )
    return tuple(window if kind == "sliding_attention" else None for kind in kinds)
