"""Names on their way into the package's own table."""

from zgrad.autograd.ops.attention import masked_softmax, partial_rope
from zgrad.autograd.ops.attention_variants import (
    paged_attention,
    sliding_window_attention,
    softcapped_attention,
)
from zgrad.autograd.ops.dropout import dropout1d, dropout2d, dropout3d
from zgrad.autograd.ops.experts import indexed_linear, moe_combine, moe_dispatch
from zgrad.autograd.ops.fused_norms import attention_layer_norm, rms_norm_mul_add
from zgrad.autograd.ops.gates import geglu, glu, quick_geglu, reglu
from zgrad.autograd.ops.graphs import graph_pool, message_passing
from zgrad.autograd.ops.margin_losses import (
    cosine_embedding_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    multi_margin_loss,
    multilabel_soft_margin_loss,
    soft_margin_loss,
    triplet_margin_loss,
)
from zgrad.autograd.ops.pointwise_losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    poisson_nll_loss,
    smooth_l1_loss,
)
from zgrad.autograd.ops.rectifiers import (
    celu,
    elu,
    hardsigmoid,
    hardswish,
    hardtanh,
    logsigmoid,
    mish,
    prelu,
    quick_gelu,
    relu6,
    selu,
    softcap,
    softplus,
    softsign,
)
from zgrad.autograd.ops.similarity import bilinear, cosine_similarity, pairwise_distance
from zgrad.autograd.ops.state_space import gated_linear_attention, rwkv6, rwkv7, ssm_conv, ssm_scan
from zgrad.autograd.ops.timesteps import timestep_embedding

__all__ = [
    "attention_layer_norm", "bilinear", "binary_cross_entropy", "binary_cross_entropy_with_logits",
    "celu", "cosine_embedding_loss", "cosine_similarity", "dropout1d", "dropout2d", "dropout3d",
    "elu", "gated_linear_attention", "geglu", "glu", "graph_pool", "hardsigmoid", "hardswish",
    "hardtanh", "hinge_embedding_loss", "huber_loss", "indexed_linear", "kl_div", "l1_loss",
    "logsigmoid", "margin_ranking_loss", "masked_softmax", "message_passing", "mish", "moe_combine",
    "moe_dispatch", "multi_margin_loss", "multilabel_soft_margin_loss", "paged_attention",
    "pairwise_distance", "partial_rope", "poisson_nll_loss", "prelu", "quick_geglu", "quick_gelu",
    "reglu", "relu6", "rms_norm_mul_add", "rwkv6", "rwkv7", "selu", "sliding_window_attention",
    "smooth_l1_loss", "soft_margin_loss", "softcap", "softcapped_attention", "softplus", "softsign",
    "ssm_conv", "ssm_scan", "timestep_embedding", "triplet_margin_loss",
]  # fmt: skip
