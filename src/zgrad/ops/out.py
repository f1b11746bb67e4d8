"""The `out=` argument of the functions in the `zgrad` namespace.

The ops themselves lack it, so operators, methods, layers and gradient rules never pay for it.
"""

import functools
from collections.abc import Callable
from typing import Any

from zgrad.backends.dtypes import can_cast
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import checked_tensor

# For these, `out` also gives the argument `dtype` its default.
_TYPED = "arange cumsum eye full linspace mean ones prod rand randint randn randperm sum zeros"
_OTHERS = """
    abs add addcdiv addcmul addmm baddbmm bmm cat clamp div exp gather index_select lerp log matmul
    max maximum min minimum mm mul multinomial mv neg normal pow sort sqrt stack sub topk where
"""


def add_out(namespace: dict[str, Any]) -> None:
    """Replace those functions in the namespace, under their second names too."""
    for name in (*_TYPED.split(), *_OTHERS.split()):
        op = namespace[name]
        function = _taking_out(op, name in _TYPED.split())
        function.__module__, function.__qualname__ = namespace["__name__"], name  # for pickles
        names = [key for key, value in namespace.items() if value is op]
        namespace.update(dict.fromkeys(names, function))


def _taking_out(op: Callable[..., Any], sets_dtype: bool) -> Callable[..., Any]:
    @functools.wraps(op)
    def function(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if out is None:
            return op(*args, **kwargs)
        if sets_dtype and kwargs.get("dtype") is None:
            kwargs["dtype"] = checked_tensor(op.__name__, out).dtype
        result = op(*args, **kwargs)
        if isinstance(result, Tensor):
            return _written(op.__name__, [result], [out])[0]
        if not isinstance(out, tuple | list) or len(out) != len(result):
            raise TypeError(f"{op.__name__}: out must be a tuple of {len(result)} tensors")
        return getattr(result, "_make", tuple)(_written(op.__name__, result, out))

    return function


def _written(op: str, results: Any, targets: Any) -> list[Tensor]:
    """An empty target takes its result's shape. An error changes nothing."""
    pairs = [(y, checked_tensor(op, out)) for y, out in zip(results, targets, strict=True)]
    for result, out in pairs:
        if result.requires_grad or (out.requires_grad and grad_mode.enabled):
            raise RuntimeError(f"{op}: out= gives no gradients, but an argument requires grad")
        if not can_cast(result.dtype, out.dtype) or (out.numel() and out.shape != result.shape):
            raise RuntimeError(f"{op}: cannot write {describe(result)} into {describe(out)}")
    return [out.resize_(result.shape).copy_(result) for result, out in pairs]
