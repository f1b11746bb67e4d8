"""The options `size_average` and `reduce`, which many programs use in place of `reduction`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def taking_size_average(loss: Callable[..., Any]) -> Callable[..., Any]:
    """Add `size_average` and `reduce` to a loss whose `reduction` can only be given by name.

    They stand before it in PyTorch, so with them every argument has its position too.
    """
    code = inspect.unwrap(loss).__code__
    count = code.co_argcount
    named = code.co_varnames[count : count + code.co_kwonlyargcount]
    if "reduction" not in named:
        return loss
    place = named.index("reduction")
    order = "size_average", *named[:place], "reduce", *named[place:]

    @functools.wraps(loss)
    def call(*args: Any, size_average: Any = None, reduce: Any = None, **options: Any) -> Any:
        if count < len(args) <= count + len(order):
            given = {"size_average": size_average, "reduce": reduce}
            given.update(zip(order, args[count:], strict=False))
            return call(*args[:count], **given, **options)
        if size_average is not None or reduce is not None:
            if isinstance(size_average, str):
                raise TypeError(f"{loss.__qualname__}: pass the reduction {size_average!r} by name")
            total = "mean" if size_average is None or size_average else "sum"
            options["reduction"] = total if reduce is None or reduce else "none"
        return loss(*args, **options)

    return call


def add_size_average(namespace: dict[str, Any]) -> None:
    for name, op in namespace.items():
        is_loss = inspect.isfunction(op) and ".losses." in op.__module__
        if is_loss and (function := taking_size_average(op)) is not op:
            function.__module__ = namespace["__name__"]  # for pickles
            namespace[name] = function
