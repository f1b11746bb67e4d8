"""Sending the calls of some functions elsewhere for a while, however their callers reach them.

Ops are plain functions, which modules hold in tables, attributes and closures. Exchanging their
code catches every call, and costs an op nothing when no model is being exported.
"""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

# It is given the function, a copy that still runs its own code, and the call's arguments.
Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
_lock = threading.Lock()


@functools.cache
def _stub(cells: int) -> CodeType:
    """A function takes new code only if that has as many free variables as its closure."""
    names = "".join(f"cell{number}, " for number in range(cells))
    source = (
        f"lambda {names}: lambda *args, _receiver, **keywords: _receiver(args, keywords, ({names}))"
    )
    code: CodeType = eval(source)(*[None] * cells).__code__
    return code


def _copy(function: Any) -> Any:
    parts = function.__globals__, function.__name__, function.__defaults__, function.__closure__
    copy = FunctionType(function.__code__, *parts)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@contextmanager
def redirected(functions: Iterable[Any], handler: Handler) -> Iterator[None]:
    """Only this thread's calls go to `handler`."""
    thread = threading.get_ident()

    def receive(function: Any, original: Any, args: Any, keywords: Any, _cells: Any) -> Any:
        if threading.get_ident() != thread:
            return original(*args, **keywords)
        return handler(function, original, args, keywords)

    with _lock:
        originals = {function: _copy(function) for function in functions}
        try:
            for function, original in originals.items():
                receiver = functools.partial(receive, function, original)
                function.__kwdefaults__ = {**(original.__kwdefaults__ or {}), "_receiver": receiver}
                stub = _stub(len(function.__closure__ or ()))
                function.__code__ = stub.replace(co_name=function.__name__)
            yield
        finally:
            for function, original in originals.items():
                function.__code__ = original.__code__
                function.__kwdefaults__ = original.__kwdefaults__
