"""The layers and losses as plain functions."""

from zgrad.autograd.ops.activations import functional_relu as relu
from zgrad.autograd.ops.activations import gelu, leaky_relu, sigmoid, silu, swiglu, tanh
from zgrad.autograd.ops.attention import rope, scaled_dot_product_attention
from zgrad.autograd.ops.channel_norms import (
    batch_norm,
    conv_batch_norm_relu,
    group_norm,
    instance_norm,
)
from zgrad.autograd.ops.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from zgrad.autograd.ops.dropout import dropout
from zgrad.autograd.ops.embedding import embedding, one_hot
from zgrad.autograd.ops.general_convolution import conv_general
from zgrad.autograd.ops.interpolation import interpolate
from zgrad.autograd.ops.losses import cross_entropy, mse_loss, nll_loss
from zgrad.autograd.ops.normalization import layer_norm, log_softmax, normalize, rms_norm, softmax
from zgrad.autograd.ops.padding import pad
from zgrad.autograd.ops.patches import fold, unfold
from zgrad.autograd.ops.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from zgrad.autograd.ops.products import linear, linear_activation
from zgrad.autograd.ops.unpooling import (
    max_unpool1d,
    max_unpool2d,
    max_unpool3d,
    pixel_shuffle,
    pixel_unshuffle,
)

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "batch_norm", "conv1d", "conv2d", "conv3d", "conv_batch_norm_relu", "conv_general",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cross_entropy", "dropout",
    "embedding", "fold", "gelu", "group_norm", "instance_norm", "interpolate", "layer_norm",
    "leaky_relu", "linear", "linear_activation", "log_softmax", "max_pool1d", "max_pool2d",
    "max_pool3d", "max_unpool1d", "max_unpool2d", "max_unpool3d", "mse_loss", "nll_loss",
    "normalize", "one_hot", "pad", "pixel_shuffle", "pixel_unshuffle", "relu", "rms_norm", "rope",
    "scaled_dot_product_attention", "sigmoid", "silu", "softmax", "swiglu", "tanh", "unfold",
]  # fmt: skip

from zgrad.nn import _staged_functions
from zgrad.nn._staged_functions import *  # noqa: F403

__all__ += _staged_functions.__all__
