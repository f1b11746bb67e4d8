"""What sets the members of the Llama family apart."""

from dataclasses import dataclass
from typing import Any

from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, MOST_WIDTH, Fields, check_size
from zgrad.models.families.layers import read_activation
from zgrad.models.families.rotary import RopeScaling, read_rope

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
        self._check_limits()
        width, heads = self.hidden_size, self.num_attention_heads
        if self.head_dim is None and width % (2 * heads):
            raise ValueError(f"a width of {width} does not split into {heads} heads of even width")
        if self.head_width % 2:
            raise ValueError(f"head_dim is {self.head_dim}, but must be even")
        if heads % self.num_key_value_heads:
            raise ValueError(
                f"{self.num_key_value_heads} key-value heads do not divide {heads} heads"
            )

    def _check_limits(self) -> None:
        """A config may come from flags or from a run's folder too, and not through `Fields`."""
        fields = Fields(vars(self))
        for name, kind in DecoderConfig.__annotations__.items():
            if kind is int:
                fields.count(name, most=2**64)
            elif kind is float and name != "attention_dropout":
                fields.number(name)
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


def read_llama(fields: Fields) -> DecoderConfig:
    return _read(fields, **_attention_bias(fields), mlp_bias=fields.flag("mlp_bias", False))


def read_mistral(fields: Fields) -> DecoderConfig:
    kv_heads = None if "num_key_value_heads" in fields else 8
    return _read(fields, 131072, kv_heads, windows=_windows(fields, _window(fields)))


def read_qwen2(fields: Fields) -> DecoderConfig:
    return _read(fields, 32768, qkv_bias=True, windows=_qwen_windows(fields))


def read_qwen3(fields: Fields) -> DecoderConfig:
    own = _attention_bias(fields) | {"head_dim": fields.count("head_dim", 128), "qk_norm": True}
    return _read(fields, 32768, windows=_qwen_windows(fields), **own)


def read_granite(fields: Fields) -> DecoderConfig:
    return _read(fields, mlp_bias=fields.flag("mlp_bias", False), **_granite(fields))


def read_granite_4(fields: Fields) -> DecoderConfig:
    if fields.get("num_local_experts", 8) != 0:
        raise fields.refusal("num_local_experts", "but zgrad supports only dense models, with 0")
    fields.skip("mamba_* time_step_* router_* output_router_logits num_experts_per_tok")
    fields.skip("intermediate_size")  # of the experts
    fields.absent_or("normalization_function", "rmsnorm")
    return _read(
        fields,
        intermediate_size=fields.count("shared_intermediate_size", 1024),
        joined_mlp=True,
        rotary=fields.choice("position_embedding_type", ("rope", "nope"), "nope") == "rope",
        windows=_windows(fields, None, usual="mamba"),
        **_granite(fields),
    )


def _read(
    fields: Fields, context: int = 2048, kv_heads: int | None = None, **own: Any
) -> DecoderConfig:
    """`context` and `kv_heads` are a family's defaults, and `own` is what it has read itself."""
    fields.skip("pretraining_tp is_llama_config")  # the first only splits each product into slices
    fields.absent_or("is_causal", True)
    # Another family's field must not ask for what this one would not do.
    for name in sorted({"sliding_window", *_MULTIPLIERS.split()} & set(fields.unread())):
        fields.absent_or(name)
    fields.absent_or("attention_bias", own.get("qkv_bias", False), own.get("output_bias", False))
    fields.absent_or("mlp_bias", own.get("mlp_bias", False))
    if "intermediate_size" not in own:
        own["intermediate_size"] = fields.count("intermediate_size")
    if "windows" not in own:
        own["windows"] = _windows(fields, None)
    if fields.get("head_dim") is not None:
        own["head_dim"] = fields.count("head_dim")
    vocabulary = fields.count("vocab_size", most=MOST_ROWS)
    heads = fields.count("num_attention_heads")
    context = fields.count("max_position_embeddings", context, MOST_ROWS)
    theta, scaling = read_rope(fields, context)
    return DecoderConfig(
        vocab_size=vocabulary,
        hidden_size=fields.count("hidden_size"),
        num_hidden_layers=len(own["windows"]),
        num_attention_heads=heads,
        num_key_value_heads=fields.count("num_key_value_heads", kv_heads or heads),
        max_position_embeddings=context,
        rms_norm_eps=fields.number("rms_norm_eps", 1e-6),
        rope_theta=theta,
        rope_scaling=scaling,
        activation=read_activation(fields, "hidden_act", "silu"),
        attention_dropout=fields.probability("attention_dropout", 0),
        tie_word_embeddings=fields.flag("tie_word_embeddings", False),
        pad_token_id=fields.padding_id(vocabulary),
        **own,
    )


def _attention_bias(fields: Fields) -> dict[str, Any]:
    return dict.fromkeys(("qkv_bias", "output_bias"), fields.flag("attention_bias", False))


def _granite(fields: Fields) -> dict[str, Any]:
    return _attention_bias(fields) | {x: fields.number(x, 1) for x in _MULTIPLIERS.split()}


def _window(fields: Fields) -> int | None:
    is_off = "sliding_window" in fields and fields.get("sliding_window") is None
    return None if is_off else fields.count("sliding_window", 4096, MOST_ROWS)


def _qwen_windows(fields: Fields) -> tuple[int | None, ...]:
    fields.skip("sliding_window max_window_layers")
    if not (window := fields.flag("use_sliding_window", False) and _window(fields)):
        return _windows(fields, None)
    return _windows(fields, window, fields.index("max_window_layers", MOST_LAYERS + 1, 28))


def _windows(
    fields: Fields, window: int | None, first: int | None = None, usual: str | None = None
) -> tuple[int | None, ...]:
    """Each layer's. Only with a `first` layer that slides may others not slide.

    `usual` is the layers' type if the config lists none.
    """
    layers = fields.count("num_hidden_layers", most=MOST_LAYERS)
    known = ["sliding_attention"] if window else ["attention", "full_attention"]
    default = [usual or known[0]] * layers
    if first is not None:
        known.insert(0, "full_attention")
        default[:first] = ["full_attention"] * min(first, layers)
    fields.aliases(layers_block_type="layer_types")
    kinds = fields.get("layer_types", default)
    if not isinstance(kinds, list) or len(kinds) != layers:
        raise fields.refusal("layer_types", f"but must list {layers} layers")
    for kind in (kind for kind in kinds if kind not in known):
        raise ValueError(
            f"layer_types has a {kind!r} layer, but zgrad supports only {known[0]!r} there"
        )
    return tuple(window if kind == "sliding_attention" else None for kind in kinds)
