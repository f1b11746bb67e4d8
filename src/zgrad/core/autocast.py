"""Whether this thread's products run in fewer bits. ops/autocasting.py has what ops do then."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from zgrad.backends.context import context
from zgrad.backends.dtypes import HALVES, DType, bfloat16, float16, int8

F = TypeVar("F", bound=Callable[..., Any])


def _is_cpu(op: str, device_type: str) -> bool:
    if device_type not in ("cpu", "cuda"):
        raise RuntimeError(f"{op}: expected the device type 'cpu', got {device_type!r}")
    return device_type == "cpu"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside `autocast`. As in PyTorch, you must ask about "cpu"."""
    return _is_cpu("is_autocast_enabled", device_type) and context.autocast is not None


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype of products inside `autocast`: the present one, or else the default."""
    return (context.autocast or bfloat16) if _is_cpu("get_autocast_dtype", device_type) else float16


class autocast:
    """Runs products, convolutions and attention in a narrower dtype, and losses in float32.

    Use it in a `with` block or as a decorator. It applies to its own thread. Parameters and their
    gradients keep their dtype, and neither backward nor an optimizer's step is ever autocast.

    With `zgrad.int8`, large matrix products and their gradients multiply 8-bit integers. Their
    results are float32, and so is everything else.

    Args:
        device_type: "cpu". With "cuda", it warns and does nothing.
        dtype: `zgrad.bfloat16`, which is the default outside any other block, `zgrad.int8`, or
            `zgrad.float16`, which has no fast kernels. With any other, it warns and is off.
        enabled: False switches autocast off inside the block.
        cache_enabled: Whether a weight's 8-bit codes are kept until it changes, as they are by
            default. It changes no result. Weights in half precision are never kept.

    Example:
        >>> layer = nn.Linear(4, 3)
        >>> with zgrad.autocast("cpu"):
        ...     logits = layer(zgrad.ones(2, 4))
        ...     loss = F.cross_entropy(logits, zgrad.tensor([0, 2]))
        >>> logits.dtype, loss.dtype, layer.weight.dtype
        (zgrad.bfloat16, zgrad.float32, zgrad.float32)
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self._is_cpu = _is_cpu("autocast", device_type)
        dtype = get_autocast_dtype(device_type) if dtype is None else dtype
        if not isinstance(dtype, DType):
            raise TypeError(f"autocast: expected a dtype such as zgrad.bfloat16, got {dtype!r}")
        is_possible = self._is_cpu and (dtype in HALVES or dtype is int8)
        if enabled and not is_possible:
            warnings.warn(
                f"autocast: does only bfloat16, float16 and int8 on 'cpu', so it is off for"
                f" {dtype} on {device_type!r}",
                stacklevel=2,
            )
        self._dtype = dtype if enabled and is_possible else None
        self._caches = context.autocast_caches if cache_enabled is None else cache_enabled

    def __enter__(self) -> "autocast":
        # The outer states belong to the thread, so threads may share one `autocast`.
        outer = context.autocast, context.autocast_caches
        context.outer_autocasts = (*context.outer_autocasts, outer)
        if self._is_cpu:
            context.autocast, context.autocast_caches = self._dtype, self._caches
        return self

    def __exit__(self, *_: object) -> None:
        context.autocast, context.autocast_caches = context.outer_autocasts[-1]
        context.outer_autocasts = context.outer_autocasts[:-1]

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return cast(F, call)
