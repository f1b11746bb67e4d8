"""What forms are written with. A form takes its op's arguments in order, with defaults filled in.

It may call other ops, add nodes, or return NotImplemented to leave the call to the op's own code.
The arguments are valid, since the model has already run on the example inputs.
"""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.formats.onnx import ELEMENT_TYPES
from zgrad.onnx.nodes import Node, Unexportable, operator_node
from zgrad.onnx.sizes import broadcast, is_symbolic, same, vector
from zgrad.onnx.trace import FORMS, Form, current
from zgrad.onnx.values import traced, value_of, view_of
from zgrad.ops import promotion

F = TypeVar("F", bound=Callable[..., Any])
Shape = Sequence[Any]  # of integers, some of which may be SymInts
Input = Tensor | Shape | None  # sizes become an int64 vector
Result = tuple[Shape, DType]


def form(*ops: Any, always: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        code = getattr(function, "__code__", None)
        arity = code.co_argcount if code and not code.co_flags & inspect.CO_VARARGS else None
        for op in map(inspect.unwrap, ops):
            FORMS[op] = Form(function, inspect.signature(op), arity, always)
        return function

    return register


def as_view(x: Tensor, view: Callable[[Tensor], Tensor]) -> Tensor:
    """For an op whose result shares `x`'s memory."""
    return view_of(x := current().lifted(x), view(value_of(x).snapshot()), view)


def maybe_view(x: Tensor, result: Tensor) -> Tensor:
    """For one that shares it only if the strides allow, which a trace does not know."""
    return view_of(current().lifted(x), result, None)


def node_of(given: Input) -> Node | None:
    if isinstance(given, Tensor):
        return value_of(current().lifted(given)).read()
    return None if given is None else vector(given)


def nodes(op_type: str, inputs: Sequence[Input], *results: Result, **rest: Any) -> list[Tensor]:
    """An operator's results. An empty one needs no operator, and runtimes' often fail on it."""
    current().steps += 1
    made = operator_node(op_type, *map(node_of, inputs), results=len(results), **rest)
    return [
        _empty(shape, dtype)
        if any(same(size, 0) for size in shape)
        else traced(dataclasses.replace(made, position=position), shape, dtype)
        for position, (shape, dtype) in enumerate(results)
    ]


def _empty(shape: Shape, dtype: DType) -> Tensor:
    return traced(operator_node("Expand", node_of(scalar(0, dtype)), vector(shape)), shape, dtype)


def node(
    op_type: str,
    *inputs: Input,
    shape: Shape | None = None,
    dtype: DType | None = None,
    **rest: Any,
) -> Tensor:
    """By default the result has the shape and the dtype of the first input."""
    first: Any = inputs[0]
    result = first.shape if shape is None else shape, dtype or first.dtype
    return nodes(op_type, inputs, result, **rest)[0]


def cast(x: Tensor, dtype: DType) -> Tensor:
    if dtype._name not in ELEMENT_TYPES:
        raise Unexportable(f"has no ONNX form for {dtype}")
    return x if x.dtype is dtype else node("Cast", x, dtype=dtype, to=ELEMENT_TYPES[dtype._name])


def working_dtype(dtype: DType) -> DType:
    """Runtimes have few kernels for narrow dtypes, which are therefore computed as wide ones."""
    if dtype.is_floating_point:
        return dtypes.promote_types(dtype, dtypes.float32)
    return dtype if dtype in (dtypes.int32, dtypes.uint64) or dtype.is_complex else dtypes.int64


def computed(op_type: str, *inputs: Input, dtype: DType | None = None, **rest: Any) -> Tensor:
    """`node`, for arithmetic on the inputs that have the first one's dtype."""
    first: Any = inputs[0]
    wide = working_dtype(first.dtype)
    widened = [
        x.to(wide) if isinstance(x, Tensor) and x.dtype is first.dtype else x for x in inputs
    ]
    return cast(node(op_type, *widened, dtype=dtype or wide, **rest), dtype or first.dtype)


def scalar(value: Any, dtype: DType) -> Tensor:
    """A number, a size or a tensor, as a tensor of that dtype."""
    if is_symbolic(value):
        value = current().as_tensor(value)
    if isinstance(value, Tensor):
        return value.to(dtype)
    return promotion.constant("export", value, dtype)


def common_dtype(*operands: Any) -> DType:
    plain = (
        x.item() if isinstance(x, np.generic) else 0 if is_symbolic(x) else x for x in operands
    )
    return promotion.common_dtype(*plain)


def pointwise(op_type: str, dtype: DType, *operands: Any, **rest: Any) -> Tensor:
    """A node that broadcasts its operands, which are computed in `dtype` or wider."""
    wide = working_dtype(dtype)
    tensors = [
        scalar(x, dtype).to(wide) if isinstance(x, Tensor) else scalar(x, wide) for x in operands
    ]
    shape, result = broadcast(*(x.shape for x in tensors)), rest.pop("result", None)
    return cast(node(op_type, *tensors, shape=shape, dtype=result or wide, **rest), result or dtype)


def needs_opset(version: int) -> None:
    if current().opset < version:
        raise Unexportable(f"needs an opset_version of {version} or more")


def listed(sizes: Sequence[Any], named: Any = None) -> list[Any]:
    """Sizes that were given one by one, as a sequence, or by name."""
    if named is not None:
        return list(named)
    return list(sizes[0] if len(sizes) == 1 and isinstance(sizes[0], list | tuple) else sizes)


def with_size(shape: Shape, dim: int, *sizes: Any) -> list[Any]:
    """`shape`, with `sizes` in place of one dimension."""
    dim %= len(shape)
    return [*shape[:dim], *sizes, *shape[dim + 1 :]]
