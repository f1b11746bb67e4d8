"""How each kernel runs on the device.

A planner takes the device and the kernel's arguments, with an Argument for each array. It raises
Declined, or gives a plan. Of several, the first that has an operand on the device runs, or else the
last.
"""

from collections.abc import Callable

from zgrad.backends.nnpa.builder import Plan
from zgrad.backends.nnpa.plans import (
    attention,
    elementwise,
    images,
    int8,
    norms,
    products,
    recurrent,
)

PLANNERS: dict[str, Callable[..., Plan | list[Plan]]] = {
    **elementwise.PLANNERS,
    **products.PLANNERS,
    **images.PLANNERS,
    **attention.PLANNERS,
    **norms.PLANNERS,
    **recurrent.PLANNERS,
    **int8.PLANNERS,
}
IN_BACKWARD = {
    "grad_matmul",
    "compressed_matmul",
    "add_matmul_",
    "attention_backward",
    *int8.PLANNERS,
}
