"""The layers and losses as plain functions."""

from zgrad.autograd.ops.activations import functional_relu as relu
from zgrad.autograd.ops.activations import gelu, leaky_relu, sigmoid, silu, swiglu, tanh
from zgrad.autograd.ops.attention import rope, scaled_dot_product_attention
from zgrad.autograd.ops.dropout import dropout
from zgrad.autograd.ops.embedding import embedding, one_hot
from zgrad.autograd.ops.losses import cross_entropy, mse_loss, nll_loss
from zgrad.autograd.ops.normalization import layer_norm, log_softmax, rms_norm, softmax
from zgrad.autograd.ops.products import linear, linear_activation

__all__ = [
    "cross_entropy", "dropout", "embedding", "gelu", "layer_norm", "leaky_relu", "linear",
    "linear_activation", "log_softmax", "mse_loss", "nll_loss", "one_hot", "relu", "rms_norm",
    "rope", "scaled_dot_product_attention", "sigmoid", "silu", "softmax", "swiglu", "tanh",
]  # fmt: skip

from zgrad.nn import _staged_functions
from zgrad.nn._staged_functions import *  # noqa: F403

__all__ += _staged_functions.__all__
