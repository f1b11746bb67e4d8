"""Records of `zgrad.nn`."""

from dataclasses import replace

from zgrad.testing.ops.nn import (
    activations,
    attention,
    basic,
    losses,
    modules,
    rarer,
    recurrent,
    routing,
    spatial,
    state_space,
)

_FAMILIES = basic, activations, losses, attention, state_space, routing, rarer
_FUNCTIONS = [op for family in _FAMILIES for op in family.FUNCTIONS]

OPS = [
    *(replace(op, path=f"nn.functional.{op.path}") for op in _FUNCTIONS),
    *recurrent.OPS,
    *spatial.OPS,
    *modules.OPS,
]
