"""Running the ops' records."""

from collections.abc import Callable
from typing import Any

from zgrad.testing import (
    algebra_samples,
    bit_samples,
    block_samples,
    complex_samples,
    creation_samples,
    layer_samples,
    math_samples,
    movement_samples,
    pointwise_samples,
    primitive_samples,
    product_samples,
    recurrent_samples,
    spatial_samples,
    tensor_samples,
)
from zgrad.testing.op_records import Call, Op

OPS = [
    *tensor_samples.OPS,
    *creation_samples.OPS,
    *complex_samples.OPS,
    *math_samples.OPS,
    *pointwise_samples.OPS,
    *product_samples.OPS,
    *movement_samples.OPS,
    *bit_samples.OPS,
    *primitive_samples.OPS,
    *algebra_samples.OPS,
    *layer_samples.OPS,
    *recurrent_samples.OPS,
    *spatial_samples.OPS,
    *block_samples.OPS,
]


def prepared(
    op: Op,
    call: Call,
    framework: Any,
    dtype: str,
    *,
    strided: bool = False,
    function: Callable[..., Any] | None = None,
) -> tuple[Callable[..., tuple[Any, ...]], list[Any]]:
    """A function from the call's differentiable tensors to its results, and those tensors.

    `function` replaces the op's own. One whose name ends in "_" may change its first argument, so
    it gets a copy, and that copy is its result.
    """
    variables, arguments = call.bind(framework, dtype, strided)
    run: Any = function or op.function(framework)
    name = getattr(run, "__name__", "")
    writes = op.name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))

    def results(*tensors: Any) -> tuple[Any, ...]:
        args, kwargs = arguments(*tensors)
        if op.prepare:
            args = op.prepare(framework, args[0]), *args[1:]
        if writes:
            run(target := args[0].clone(), *args[1:], **kwargs)
            return (target,)
        result = run(*args, **kwargs)
        if op.observe:
            result = op.observe(framework, result)
        return tuple(result) if isinstance(result, tuple) else (result,)

    return results, variables
