"""Records of further activations, losses, attention, scans and quantisation."""

from dataclasses import replace

from zgrad.testing import (
    activation_samples,
    attention_samples,
    loss_samples,
    module_samples,
    quantization_samples,
    routing_samples,
    state_space_samples,
)

_FUNCTIONS = [
    *activation_samples.FUNCTIONS,
    *loss_samples.FUNCTIONS,
    *attention_samples.FUNCTIONS,
    *state_space_samples.FUNCTIONS,
    *routing_samples.FUNCTIONS,
]

OPS = [
    *(replace(op, path=f"nn.functional.{op.path}") for op in _FUNCTIONS),
    *(replace(op, path=f"quantization.{op.path}") for op in quantization_samples.FUNCTIONS),
    *module_samples.OPS,
]
