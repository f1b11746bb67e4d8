"""Whether this thread's ops are recorded on the tape."""

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _GradMode(threading.local):
    enabled = True


grad_mode = _GradMode()


def is_grad_enabled() -> bool:
    """Whether ops in this thread are being recorded."""
    return grad_mode.enabled


class _Switch:
    """Sets the mode within a `with` block, or within each call of a decorated function."""

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(grad_mode.enabled)
        grad_mode.enabled = self._enabled

    def __exit__(self, *_: object) -> None:
        grad_mode.enabled = self._outer.pop()

    def __call__(self, function: F) -> F:
        def call(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            with _Switch(self._enabled):
                return target(*args, **kwargs)

        def plain(*args: Any, **kwargs: Any) -> Any:
            return call(function, *args, **kwargs)

        def generating(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The caller's code between two items keeps the caller's mode.
            items = function(*args, **kwargs)
            resume, message = items.send, None
            while True:
                try:
                    item = call(resume, message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = items.send, (yield item)
                except BaseException as error:
                    resume, message = items.throw, error

        wrapper = generating if inspect.isgeneratorfunction(function) else plain
        return cast(F, functools.wraps(function)(wrapper))


class _BareSwitch(_Switch):
    """A switch that also decorates without parentheses."""

    def __new__(cls, *args: Any, **_: Any) -> Any:
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)


class no_grad(_BareSwitch):
    """Stops this thread's ops from being recorded, in a `with` block or as a decorator.

    Use it to evaluate a model without keeping activations, or to change parameters by hand.

    Example:
        >>> x = zgrad.ones(2, requires_grad=True)
        >>> with zgrad.no_grad():
        ...     y = x * 2
        >>> y.requires_grad, (x * 2).requires_grad
        (False, True)
    """

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_BareSwitch):
    """Records this thread's ops again inside `no_grad`, in a `with` block or as a decorator.

    Example:
        >>> x = zgrad.ones(2, requires_grad=True)
        >>> with zgrad.no_grad(), zgrad.enable_grad():
        ...     y = x * 2
        >>> y.requires_grad
        True
    """

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_BareSwitch):
    """The same as `no_grad`, or as `enable_grad` if `mode` is false."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode)


class set_grad_enabled(_Switch):
    """Set the mode at once. Used as a context manager or a decorator, it also restores it."""

    def __init__(self, mode: bool) -> None:
        super().__init__(bool(mode))
        super().__enter__()

    def __enter__(self) -> None:
        if not self._outer:
            super().__enter__()

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)
