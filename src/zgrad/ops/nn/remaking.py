"""Saving, in place of a tensor, the way to make it again from what the tape holds anyway."""

from collections.abc import Callable
from typing import Any

from zgrad.backends.context import context
from zgrad.backends.storage import storage_of
from zgrad.core.tape import OpNode, saving
from zgrad.core.tensor import Tensor
from zgrad.ops.nn import gated_units
from zgrad.ops.nn.norms import rows

# A function, and then its arguments. Those must be saved as they are, so that the tape checks them.
Recipe = tuple[Any, ...]

# For each cheap op's rule, the op as a function of what it saves.
_REMAKERS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    gated_units._swiglu_backward: gated_units.swiglu,
    gated_units._lean_swiglu_backward: lambda *halves: gated_units.swiglu(
        *map(Tensor.float, halves)
    ),
    rows._rms_norm_backward: lambda x, weight, _, eps: rows.rms_norm(x, x.shape[-1:], weight, eps),
}


def itself(x: Tensor) -> Recipe:
    return (lambda x: x), x


def recipe_for(x: Tensor) -> Recipe:
    """One that gives the very bits of `x`."""
    node = x._node
    if not isinstance(node, OpNode) or node.rule not in _REMAKERS or node.saved is None:
        return itself(x)
    is_intact = storage_of(x._array).version == 0 and all(
        isinstance(value, Tensor) and value._array is array and storage_of(array).version == version
        for value, array, version in node.stamps
    )
    # Hooks would store the arguments a second time, and an accelerator rounds in its own way.
    if not is_intact or saving.pack is not None or context.accelerator is not None:
        return itself(x)
    return _REMAKERS[node.rule], *node.saved
