"""Ops that users define, with their own forward and backward."""

import threading
from collections.abc import Sequence
from typing import Any

from zgrad.backends.storage import storage_of
from zgrad.core.grad_mode import no_grad
from zgrad.core.tape import Fork, Grads, Output, Wanted, recorded_parents
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.aliasing import check_writable, rebase, untracked_alias
from zgrad.ops.shapes import broadcasts_to
from zgrad.ops.tensor.creation import zeros


class FunctionCtx:
    """Carries tensors, and any attributes set on it, from forward to backward."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Sequence[Tensor | None] = ()
        self._unpacked: dict[int, Sequence[Tensor | None]] = {}  # for each thread in backward
        self._dirty: Sequence[Tensor] = ()
        self._non_differentiable: Sequence[Tensor] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for backward, which then raises if they have been changed."""
        for tensor in tensors:
            if not isinstance(tensor, Tensor | None):
                raise TypeError(f"save_for_backward: expected tensors, got {type(tensor).__name__}")
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What was given to `save_for_backward`."""
        return tuple(self._unpacked.get(threading.get_ident(), self._saved))

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the inputs that forward changed in place. It must also return them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs that have no gradient."""
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Whether backward gets zeros, as it does by default, or None for an unused output."""
        self._materialize = value


class Function:
    """An op with a hand-written gradient. Define `forward` and `backward`, and call `apply`.

    `forward(ctx, *args)` may instead leave out `ctx`, if `setup_context(ctx, inputs, output)` is
    defined. `backward(ctx, *grads)` returns a gradient, or None, for each argument.
    """

    @staticmethod
    def forward(*args: Any) -> Any:
        raise NotImplementedError("a Function must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """Save on `ctx` what backward needs, for a `forward` that takes no `ctx`."""
        raise NotImplementedError("setup_context is optional, and has no default")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """From a gradient in each output's shape to one in each argument's, or None."""
        raise NotImplementedError("a Function must define backward to be differentiated")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """What `forward` returns for `args`, recorded so that gradients go through `backward`."""
        parents = recorded_parents(args)
        ctx = FunctionCtx(tuple(p is not None for p in parents or [None] * len(args)))
        with no_grad():
            if cls.setup_context is Function.setup_context:
                result = cls.forward(ctx, *args)
            else:
                result = cls.forward(*args)
                cls.setup_context(ctx, args, result)
        outputs = result if isinstance(result, tuple) else (result,)
        for tensor in ctx._dirty:
            if not (_among(tensor, args) and _among(tensor, outputs)):
                raise RuntimeError(f"{cls.__name__}: a dirty tensor must be an input and an output")
            storage_of(tensor._array).version += 1  # it may have been written through NumPy
        if parents is None:
            return result
        recorded = _record(cls, ctx, args, parents, outputs)
        return recorded if isinstance(result, tuple) else recorded[0]


class _FunctionFork(Fork):
    __slots__ = ()
    gives_fresh_gradients = False  # a user's backward may return anything


def _among(tensor: object, values: Sequence[object]) -> bool:
    return any(tensor is value for value in values)


def _record(
    function: type[Function],
    ctx: FunctionCtx,
    args: Sequence[Any],
    parents: Sequence[Any],
    outputs: Sequence[Any],
) -> tuple[Any, ...]:
    name = function.__name__
    differentiable = {
        id(output): Output(output._array, i)
        for i, output in enumerate(outputs)
        if isinstance(output, Tensor)
        and output.dtype._has_gradients
        and not _among(output, ctx._non_differentiable)
    }
    saved = [differentiable.get(id(tensor), tensor) for tensor in ctx._saved]
    blanks = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in outputs]
    dirty, ctx._saved, ctx._dirty, ctx._non_differentiable = ctx._dirty, (), (), ()
    inputs = [arg for arg in args if isinstance(arg, Tensor)]
    fork = _FunctionFork(
        name, parents, inputs[0]._array, _backward, (function, ctx, blanks, parents, *saved)
    )

    def attach(output: Any, index: int) -> Any:
        if id(output) not in differentiable:
            return wrap(output._array) if isinstance(output, Tensor) else output
        result = fork.branch(output._array, index)
        if _among(output, dirty):
            check_writable(name, output, *inputs)
            return rebase(output, result)
        storage = storage_of(output._array)
        base = next((x for x in inputs if storage_of(x._array) is storage), None)
        return result if base is None else untracked_alias(result, base)

    return tuple(attach(output, index) for index, output in enumerate(outputs))


def _backward(
    grads: dict[int, Tensor],
    wanted: Wanted,
    function: type[Function],
    ctx: FunctionCtx,
    blanks: list[Any],
    parents: Sequence[Any],
    *saved: Tensor | None,
) -> Grads:
    name = f"{function.__name__}.backward"
    grads = {i: grad.conj() for i, grad in grads.items()}
    for i, blank in enumerate(blanks):
        if i not in grads and blank and ctx._materialize:
            grads[i] = zeros(blank[0], dtype=blank[1])
    ctx._unpacked[thread := threading.get_ident()] = saved
    try:
        results = function.backward(ctx, *map(grads.get, range(len(blanks))))
    finally:
        ctx._unpacked.pop(thread, None)

    results = results if isinstance(results, tuple | list) else (results,)
    if len(results) < len(wanted) or any(extra is not None for extra in results[len(wanted) :]):
        raise RuntimeError(f"{name}: returned {len(results)} gradients for {len(wanted)} arguments")
    for i, (parent, result) in enumerate(zip(parents, results, strict=False)):
        if parent is None or result is None:
            continue
        if not isinstance(result, Tensor):
            raise TypeError(f"{name}: gradient {i} must be a tensor, got {type(result).__name__}")
        if not broadcasts_to(parent.shape, result.shape):
            raise RuntimeError(
                f"{name}: argument {i} has shape {list(parent.shape)}, but its gradient is"
                f" {describe(result)}"
            )
    return [x.conj() if isinstance(x, Tensor) else x for x in results[: len(wanted)]]
