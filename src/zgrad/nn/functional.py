"""The layers and losses as plain functions."""

# The tables are packed by hand: a line for each name would make them ten screens long.
# isort: skip_file
# fmt: off

from zgrad.autograd.ops.activations import (
    functional_relu as relu, gelu, leaky_relu, sigmoid, silu, swiglu, tanh,
)
from zgrad.autograd.ops.attention import (
    masked_softmax, partial_rope, rope, scaled_dot_product_attention,
)
from zgrad.autograd.ops.attention_variants import (
    paged_attention, sliding_window_attention, softcapped_attention,
)
from zgrad.autograd.ops.channel_norms import (
    batch_norm, conv_batch_norm_relu, group_norm, instance_norm,
)
from zgrad.autograd.ops.convolution import (
    conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d,
)
from zgrad.autograd.ops.dropout import dropout, dropout1d, dropout2d, dropout3d
from zgrad.autograd.ops.embedding import embedding, one_hot
from zgrad.autograd.ops.experts import indexed_linear, moe_combine, moe_dispatch
from zgrad.autograd.ops.fused_norms import attention_layer_norm, rms_norm_mul_add
from zgrad.autograd.ops.gates import geglu, glu, quick_geglu, reglu
from zgrad.autograd.ops.general_convolution import conv_general
from zgrad.autograd.ops.graphs import graph_pool, message_passing
from zgrad.autograd.ops.interpolation import interpolate
from zgrad.autograd.ops.losses import cross_entropy, mse_loss, nll_loss
from zgrad.autograd.ops.margin_losses import (
    cosine_embedding_loss, hinge_embedding_loss, margin_ranking_loss, multi_margin_loss,
    multilabel_soft_margin_loss, soft_margin_loss, triplet_margin_loss,
)
from zgrad.autograd.ops.normalization import layer_norm, log_softmax, normalize, rms_norm, softmax
from zgrad.autograd.ops.padding import pad
from zgrad.autograd.ops.patches import fold, unfold
from zgrad.autograd.ops.pointwise_losses import (
    binary_cross_entropy, binary_cross_entropy_with_logits, huber_loss, kl_div, l1_loss,
    poisson_nll_loss, smooth_l1_loss,
)
from zgrad.autograd.ops.pooling import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d,
    adaptive_max_pool2d, adaptive_max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d,
    max_pool2d, max_pool3d,
)
from zgrad.autograd.ops.linear import linear, linear_activation
from zgrad.autograd.ops.rectifiers import (
    celu, elu, hardsigmoid, hardswish, hardtanh, logsigmoid, mish, prelu, quick_gelu, relu6, selu,
    softcap, softplus, softsign,
)
from zgrad.autograd.ops.similarity import bilinear, cosine_similarity, pairwise_distance
from zgrad.autograd.ops.state_space import gated_linear_attention, rwkv6, rwkv7, ssm_conv, ssm_scan
from zgrad.autograd.ops.timesteps import timestep_embedding
from zgrad.autograd.ops.unpooling import (
    max_unpool1d, max_unpool2d, max_unpool3d, pixel_shuffle, pixel_unshuffle,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "attention_layer_norm", "avg_pool1d",
    "avg_pool2d", "avg_pool3d", "batch_norm", "bilinear", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "celu", "conv1d", "conv2d", "conv3d",
    "conv_batch_norm_relu", "conv_general", "conv_transpose1d", "conv_transpose2d",
    "conv_transpose3d", "cosine_embedding_loss", "cosine_similarity", "cross_entropy", "dropout",
    "dropout1d", "dropout2d", "dropout3d", "elu", "embedding", "fold", "gated_linear_attention",
    "geglu", "gelu", "glu", "graph_pool", "group_norm", "hardsigmoid", "hardswish", "hardtanh",
    "hinge_embedding_loss", "huber_loss", "indexed_linear", "instance_norm", "interpolate",
    "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "linear_activation", "log_softmax",
    "logsigmoid", "margin_ranking_loss", "masked_softmax", "max_pool1d", "max_pool2d", "max_pool3d",
    "max_unpool1d", "max_unpool2d", "max_unpool3d", "message_passing", "mish", "moe_combine",
    "moe_dispatch", "mse_loss", "multi_margin_loss", "multilabel_soft_margin_loss", "nll_loss",
    "normalize", "one_hot", "pad", "paged_attention", "pairwise_distance", "partial_rope",
    "pixel_shuffle", "pixel_unshuffle", "poisson_nll_loss", "prelu", "quick_geglu", "quick_gelu",
    "reglu", "relu", "relu6", "rms_norm", "rms_norm_mul_add", "rope", "rwkv6", "rwkv7",
    "scaled_dot_product_attention", "selu", "sigmoid", "silu", "sliding_window_attention",
    "smooth_l1_loss", "soft_margin_loss", "softcap", "softcapped_attention", "softmax", "softplus",
    "softsign", "ssm_conv", "ssm_scan", "swiglu", "tanh", "timestep_embedding",
    "triplet_margin_loss", "unfold",
]
