"""The layers and losses as plain functions."""

# The tables are packed by hand: a line for each name would make them ten screens long.
# isort: skip_file
# fmt: off

from zgrad.core.tensor import Tensor as _Tensor
from zgrad.nn.size_average import add_size_average as _add_size_average
from zgrad.ops.nn.activations import (
    celu, elu, functional_relu as relu, gelu, hardsigmoid, hardswish, hardtanh, leaky_relu,
    logsigmoid, mish, prelu, quick_gelu, relu6, selu, sigmoid, silu, softcap, softplus, softsign,
    tanh,
)
from zgrad.ops.nn.attention import masked_softmax, scaled_dot_product_attention
from zgrad.ops.nn.attention_variants import (
    paged_attention, sliding_window_attention, softcapped_attention,
)
from zgrad.ops.nn.dropout import (
    alpha_dropout, dropout, dropout1d, dropout2d, dropout3d, feature_alpha_dropout,
)
from zgrad.ops.nn.embedding import embedding, one_hot, timestep_embedding
from zgrad.ops.nn.embedding_bag import embedding_bag
from zgrad.ops.nn.experts import indexed_linear, moe_combine, moe_dispatch
from zgrad.ops.nn.gated_units import geglu, glu, quick_geglu, reglu, swiglu
from zgrad.ops.nn.linear import linear, linear_activation
from zgrad.ops.nn.losses.classification import cross_entropy, nll_loss
from zgrad.ops.nn.losses.ctc import ctc_loss
from zgrad.ops.nn.losses.margin import (
    cosine_embedding_loss, hinge_embedding_loss, margin_ranking_loss, multi_margin_loss,
    multilabel_margin_loss, multilabel_soft_margin_loss, soft_margin_loss, triplet_margin_loss,
    triplet_margin_with_distance_loss,
)
from zgrad.ops.nn.losses.pointwise import (
    binary_cross_entropy, binary_cross_entropy_with_logits, gaussian_nll_loss, huber_loss, kl_div,
    l1_loss, mse_loss, poisson_nll_loss, smooth_l1_loss,
)
from zgrad.ops.nn.message_passing import graph_pool, message_passing
from zgrad.ops.nn.norms.channels import batch_norm, conv_batch_norm_relu, group_norm, instance_norm
from zgrad.ops.nn.norms.fused import attention_layer_norm, rms_norm_mul_add
from zgrad.ops.nn.norms.rows import layer_norm, normalize, rms_norm
from zgrad.ops.nn.rectifiers import (
    gumbel_softmax, hardshrink, rrelu, softmin, softshrink, tanhshrink, threshold,
)
from zgrad.ops.nn.rope import partial_rope, rope
from zgrad.ops.nn.sequence.state_space import (
    gated_linear_attention, rwkv6, rwkv7, ssm_conv, ssm_scan,
)
from zgrad.ops.nn.similarity import bilinear, cosine_similarity, pairwise_distance, pdist
from zgrad.ops.nn.softmax import log_softmax, softmax
from zgrad.ops.nn.spatial.convolution import (
    conv1d, conv2d, conv3d, conv_general, conv_transpose1d, conv_transpose2d, conv_transpose3d,
)
from zgrad.ops.nn.spatial.patches import fold, unfold
from zgrad.ops.nn.spatial.pooling import (
    adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d, adaptive_max_pool1d,
    adaptive_max_pool2d, adaptive_max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d,
    max_pool2d, max_pool3d, max_unpool1d, max_unpool2d, max_unpool3d,
)
from zgrad.ops.nn.spatial.pooling_variants import (
    channel_shuffle, fractional_max_pool2d, fractional_max_pool3d, local_response_norm, lp_pool1d,
    lp_pool2d, lp_pool3d,
)
from zgrad.ops.nn.spatial.resizing import interpolate, pixel_shuffle, pixel_unshuffle
from zgrad.ops.nn.spatial.sampling import affine_grid, grid_sample
from zgrad.ops.tensor.padding import pad

_add_size_average(globals())

# Older names, which are left out of the manual.
relu_, upsample = _Tensor.relu_, interpolate

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "affine_grid", "alpha_dropout",
    "attention_layer_norm", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "bilinear",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "channel_shuffle", "conv1d",
    "conv2d", "conv3d", "conv_batch_norm_relu", "conv_general", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "cosine_embedding_loss", "cosine_similarity",
    "cross_entropy", "ctc_loss", "dropout", "dropout1d", "dropout2d", "dropout3d", "elu",
    "embedding", "embedding_bag", "feature_alpha_dropout", "fold", "fractional_max_pool2d",
    "fractional_max_pool3d", "gated_linear_attention", "gaussian_nll_loss", "geglu", "gelu", "glu",
    "graph_pool", "grid_sample", "group_norm", "gumbel_softmax", "hardshrink", "hardsigmoid",
    "hardswish", "hardtanh", "hinge_embedding_loss", "huber_loss", "indexed_linear",
    "instance_norm", "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear",
    "linear_activation", "local_response_norm", "log_softmax", "logsigmoid", "lp_pool1d",
    "lp_pool2d", "lp_pool3d", "margin_ranking_loss", "masked_softmax", "max_pool1d", "max_pool2d",
    "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d", "message_passing", "mish",
    "moe_combine", "moe_dispatch", "mse_loss", "multi_margin_loss", "multilabel_margin_loss",
    "multilabel_soft_margin_loss", "nll_loss", "normalize", "one_hot", "pad", "paged_attention",
    "pairwise_distance", "partial_rope", "pdist", "pixel_shuffle", "pixel_unshuffle",
    "poisson_nll_loss", "prelu", "quick_geglu", "quick_gelu", "reglu", "relu", "relu6", "rms_norm",
    "rms_norm_mul_add", "rope", "rrelu", "rwkv6", "rwkv7", "scaled_dot_product_attention", "selu",
    "sigmoid", "silu", "sliding_window_attention", "smooth_l1_loss", "soft_margin_loss", "softcap",
    "softcapped_attention", "softmax", "softmin", "softplus", "softshrink", "softsign", "ssm_conv",
    "ssm_scan", "swiglu", "tanh", "tanhshrink", "threshold", "timestep_embedding",
    "triplet_margin_loss", "triplet_margin_with_distance_loss", "unfold",
]
