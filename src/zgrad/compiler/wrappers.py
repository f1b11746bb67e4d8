"""`compile`, for functions and for modules."""

import functools
from collections.abc import Callable
from typing import Any

from zgrad.compiler.compiled import CompiledFunction
from zgrad.nn.module import Module

_MODES = None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"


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
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,  # noqa: ARG001
    backend: str = "inductor",
    mode: str | None = None,
    options: dict[str, Any] | None = None,  # noqa: ARG001
    disable: bool = False,
) -> Any:
    """Record a function, such as a whole training step, or a module, and replay it natively.

    Its results and effects are those of an eager call, but for rounding. New shapes record again,
    and so does a change to any Python value that it reads. It gains most where ops are small, and
    it needs no C++ compiler.

    A function that cannot be replayed, such as one that prints or reads a tensor's values, runs
    eagerly as a whole, with a warning that says why.

    Args:
        model: The function or the module. Without it, the result is a decorator.
        fullgraph: Whether a function that cannot be replayed is an error.
        dynamic: Like the next three, it chooses how PyTorch compiles, and has no effect.
        backend: The name of one of PyTorch's compilers.
        mode: "default", "reduce-overhead", "max-autotune" or "max-autotune-no-cudagraphs".
        options: Settings for PyTorch's compiler.
        disable: Whether to return `model` unchanged.

    Returns:
        A function or a module to call in place of `model`.

    Example:
        >>> weight = nn.Parameter(zgrad.tensor(8.0))
        >>> optimizer = zgrad.optim.SGD([weight], lr=0.25)
        >>> @zgrad.compile(fullgraph=True)
        ... def step(target):
        ...     optimizer.zero_grad()
        ...     loss = (weight - target).square()
        ...     loss.backward()
        ...     optimizer.step()
        ...     return loss
        >>> [step(zgrad.tensor(0.0)).item() for _ in range(4)]
        [64.0, 16.0, 4.0, 1.0]
    """
    if mode not in _MODES:
        raise RuntimeError(f"compile: expected a mode among {_MODES[1:]}, got {mode!r}")
    if not isinstance(backend, str):
        raise TypeError("compile: zgrad has no graph to give to a backend of your own")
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
