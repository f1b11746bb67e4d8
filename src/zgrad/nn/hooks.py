"""Runs a module's forward with its hooks around it."""

from collections.abc import Callable
from typing import Any

from zgrad.autograd.function import Function
from zgrad.core.tape import recorded_parents
from zgrad.core.tensor import Tensor

Values = tuple[Any, ...]


class CallHooks:
    def __init__(self) -> None:
        # A forward hook comes with whether it takes the keyword arguments too.
        self.before: dict[int, tuple[Callable[..., Any], bool]] = {}
        self.after: dict[int, tuple[Callable[..., Any], bool]] = {}
        self.before_backward: dict[int, Callable[..., Any]] = {}
        self.after_backward: dict[int, Callable[..., Any]] = {}

    def call(self, module: Any, args: Values, kwargs: dict[str, Any]) -> Any:
        for hook, with_kwargs in list(self.before.values()):
            changed = hook(module, args, kwargs) if with_kwargs else hook(module, args)
            if changed is not None:
                args, kwargs = changed if with_kwargs else (_as_tuple(changed), kwargs)

        backward = _Backward(self, module) if self.before_backward or self.after_backward else None
        if backward:
            args = backward.watch_inputs(args)
        output = module.forward(*args, **kwargs)

        for hook, with_kwargs in list(self.after.values()):
            inputs = (args, kwargs) if with_kwargs else (args,)
            changed = hook(module, *inputs, output)
            output = output if changed is None else changed
        return backward.watch_output(output) if backward else output


class _Backward:
    """The backward hooks of one call."""

    def __init__(self, hooks: CallHooks, module: Any) -> None:
        self.before = list(hooks.before_backward.values())
        self.after = list(hooks.after_backward.values())
        self.module = module
        self.grad_output: Values = ()
        self.missing_grad_input: Values | None = None  # all None, if no input has a gradient

    def watch_inputs(self, args: Values) -> Values:
        if not recorded_parents(args):
            self.missing_grad_input = (None,) * len(args)
        return _watched(args, self.on_grad_input)

    def watch_output(self, output: Any) -> Any:
        watched = _watched(_as_tuple(output), self.on_grad_output)
        if not isinstance(output, tuple):
            return watched[0]
        return type(output)(*watched) if hasattr(output, "_fields") else watched

    def on_grad_output(self, grads: Values) -> Values:
        for hook in self.before:
            grads = _replaced(grads, hook(self.module, grads))
        self.grad_output = grads
        if self.missing_grad_input is not None:
            self.on_grad_input(self.missing_grad_input)
        return grads

    def on_grad_input(self, grads: Values) -> Values:
        for hook in self.after:
            grads = _replaced(grads, hook(self.module, grads, self.grad_output))
        return grads


class _Watch(Function):
    """The identity, which shows its gradients to a callback."""

    @staticmethod
    def forward(*args: Any) -> Values:
        ctx, ctx.callback, *values = args
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *(x for x in values if isinstance(x, Tensor) and not x.requires_grad)
        )
        return tuple(values)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Values:
        return None, *ctx.callback(grads)


def _watched(values: Values, callback: Callable[[Values], Values]) -> Values:
    return tuple(_Watch.apply(callback, *values))


def _replaced(grads: Values, replacement: Values | None) -> Values:
    if replacement is not None and len(replacement) != len(grads):
        raise RuntimeError(
            f"a backward hook returned {len(replacement)} gradients for {len(grads)}"
        )
    return grads if replacement is None else tuple(replacement)


def _as_tuple(value: Any) -> Values:
    return value if isinstance(value, tuple) else (value,)
