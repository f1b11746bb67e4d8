"""Modules, layers and losses."""

from zgrad.nn import functional, init, utils
from zgrad.nn.activations import (
    GELU,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    SwiGLU,
    Tanh,
)
from zgrad.nn.attention import MultiheadAttention, RotaryEmbedding
from zgrad.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from zgrad.nn.layers import Dropout, Embedding, Flatten, Identity, Linear
from zgrad.nn.losses import CrossEntropyLoss, MSELoss, NLLLoss
from zgrad.nn.module import Module
from zgrad.nn.normalization import LayerNorm, RMSNorm
from zgrad.nn.parameter import Parameter

__all__ = [
    "GELU", "CrossEntropyLoss", "Dropout", "Embedding", "Flatten", "Identity", "LayerNorm",
    "LeakyReLU", "Linear", "LogSoftmax", "MSELoss", "Module", "ModuleDict", "ModuleList",
    "MultiheadAttention", "NLLLoss", "Parameter", "ParameterDict", "ParameterList", "RMSNorm",
    "ReLU", "RotaryEmbedding", "Sequential", "SiLU", "Sigmoid", "Softmax", "SwiGLU", "Tanh",
    "functional", "init", "utils",
]  # fmt: skip

from zgrad.nn import _staged_layers
from zgrad.nn._staged_layers import *  # noqa: F403

__all__ += _staged_layers.__all__
