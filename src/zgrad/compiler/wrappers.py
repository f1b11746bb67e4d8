"""`compile`, for functions and for modules."""

import functools
from collections.abc import Callable
from typing import Any

from zgrad.compiler.compiled import CompiledFunction
from zgrad.nn.module import Module


class CompiledModule(Module):
    """Holds the original as `_orig_mod`, as PyTorch's does, and has its attributes too."""

    def __init__(self, module: Module, run: Callable[..., Any]) -> None:
        super().__init__()
        self.add_module("_orig_mod", module)
        vars(self).update(forward=run, training=module.training)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._orig_mod, name)


def compile(
    model: Callable[..., Any] | None = None, *, fullgraph: bool = False, disable: bool = False
) -> Any:
    """Record a function, such as a whole training step, or a module, and replay it natively.

    Its results and effects are those of an eager call. New shapes record again, and so does a
    change to any Python value that it reads. A function that cannot be replayed runs eagerly with a
    warning that says why, or is an error with `fullgraph`. `disable` returns it unchanged.
    """
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    if disable:
        return model
    run = CompiledFunction(model, fullgraph, isinstance(model, Module))
    if isinstance(model, Module):
        return CompiledModule(model, run)

    @functools.wraps(model, updated=())
    def compiled(*args: Any, **kwargs: Any) -> Any:
        return run(*args, **kwargs)

    return compiled
