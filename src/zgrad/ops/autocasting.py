"""What ops do inside `autocast`, by the lists of PyTorch's CPU backend.

Most ops do nothing. A hot op tests `context.autocast` itself, and any other takes a decorator.
Under int8, tensors are float32, and only large products do anything else.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar
from typing import cast as typed

from zgrad.backends.context import autocast_as, context
from zgrad.backends.dtypes import HALVES, DType, bfloat16, float32, int8
from zgrad.core.tensor import Tensor
from zgrad.ops.casts import cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _as(value: Any, dtype: DType | None) -> Any:
    """Only dense tensors of single or half precision are cast, also within a list or a tuple."""
    if type(value) in (list, tuple):
        return type(value)(_as(item, dtype) for item in value)
    if dtype is None or not isinstance(value, Tensor) or value.is_sparse:
        return value
    return cast(value, dtype) if value.dtype is float32 or value.dtype in HALVES else value


def tensor_dtype(autocast: DType | None) -> DType | None:
    """That of products' operands and results."""
    return float32 if autocast is int8 else autocast


def lowered(value: T) -> T:
    """`value` in autocast's dtype."""
    return typed(T, _as(value, tensor_dtype(context.autocast)))


def in_float32(value: T) -> T:
    return typed(T, _as(value, float32))


def as_factor(value: T) -> T:
    """`lowered`, for what meets a lowered tensor in a product, whose kernel rounds float32 itself.

    So a weight is not copied, and its gradient is never rounded.
    """
    if context.autocast is bfloat16 and getattr(value, "dtype", None) is float32:
        return value
    return lowered(value)


def autocast_like(input: Tensor) -> autocast_as:
    """For a rule that runs its op's steps again, where `input` may have met float32 factors."""
    return autocast_as(bfloat16 if input.dtype is bfloat16 else None)


def _policy(choose: Callable[[DType], DType | None]) -> Callable[[F], F]:
    """A decorator that casts an op's tensors to the chosen dtype, and leaves its steps alone."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def run(*args: Any, **keywords: Any) -> Any:
            if context.autocast is None:
                return function(*args, **keywords)
            chosen = choose(context.autocast)
            dtype = tensor_dtype(chosen)
            with autocast_as(int8 if chosen is int8 else None):  # which no cast tensor could show
                return function(
                    *_as(args, dtype), **{name: _as(x, dtype) for name, x in keywords.items()}
                )

        return typed(F, run)

    return decorate


autocast_low = _policy(lambda dtype: dtype)
autocast_float32 = _policy(lambda _: float32)
# For an op that is on neither list, but is made of some that are.
autocast_off = _policy(lambda _: None)
