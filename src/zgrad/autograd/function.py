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
    """The `ctx` of a `Function`, which carries values from `forward` to `backward`.

    `Function.apply` makes one for each call. Keep tensors with `save_for_backward`, and set any
    other value as an attribute.

    Args:
        needs_input_grad: For each argument of `forward`, whether its gradient is wanted. It is kept
            as an attribute of the same name.

    Example:
        >>> class Scale(zgrad.autograd.Function):
        ...     @staticmethod
        ...     def forward(ctx, x, factor):
        ...         print(ctx.needs_input_grad)
        ...         ctx.factor = factor
        ...         return x * factor
        ...
        ...     @staticmethod
        ...     def backward(ctx, grad):
        ...         return grad * ctx.factor, None
        >>> x = zgrad.tensor(1.0, requires_grad=True)
        >>> Scale.apply(x, 3).backward()
        (True, False)
        >>> x.grad
        tensor(3.)
    """

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._saved: Sequence[Tensor | None] = ()
        self._unpacked: dict[int, Sequence[Tensor | None]] = {}  # for each thread in backward
        self._dirty: Sequence[Tensor] = ()
        self._non_differentiable: Sequence[Tensor] = ()
        self._materialize = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `backward`, which raises if they have been changed since.

        Args:
            *tensors: Tensors of any shapes, or None. A second call replaces them.

        Example:
            >>> class Square(zgrad.autograd.Function):
            ...     @staticmethod
            ...     def forward(ctx, x):
            ...         ctx.save_for_backward(x)
            ...         return x * x
            ...
            ...     @staticmethod
            ...     def backward(ctx, grad):
            ...         return 2 * grad * ctx.saved_tensors[0]
            >>> x = zgrad.tensor(3.0, requires_grad=True)
            >>> zgrad.autograd.grad(Square.apply(x), x)
            (tensor(6.),)
        """
        for tensor in tensors:
            if not isinstance(tensor, Tensor | None):
                raise TypeError(f"save_for_backward: expected tensors, got {type(tensor).__name__}")
        self._saved = tensors

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors that were given to `save_for_backward`, as a tuple in the same order.

        Example:
            >>> ctx = zgrad.autograd.FunctionCtx(needs_input_grad=(True,))
            >>> ctx.save_for_backward(zgrad.ones(2), None)
            >>> ctx.saved_tensors
            (tensor([1., 1.]), None)
        """
        return tuple(self._unpacked.get(threading.get_ident(), self._saved))

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Declare the arguments that `forward` has changed in place.

        Args:
            *tensors: The changed arguments. `forward` must also return each of them.

        Example:
            >>> class Increment(zgrad.autograd.Function):
            ...     @staticmethod
            ...     def forward(ctx, x):
            ...         ctx.mark_dirty(x)
            ...         return x.add_(1)
            >>> x = zgrad.zeros(2)
            >>> Increment.apply(x) is x, x
            (True, tensor([1., 1.]))
        """
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Declare the outputs of `forward` that have no gradient.

        Args:
            *tensors: Those outputs. `backward` still takes an argument for each of them.

        Example:
            >>> class WithSign(zgrad.autograd.Function):
            ...     @staticmethod
            ...     def forward(ctx, x):
            ...         sign = x.sign()
            ...         ctx.mark_non_differentiable(sign)
            ...         return x.abs(), sign
            >>> [y.requires_grad for y in WithSign.apply(zgrad.ones(2, requires_grad=True))]
            [True, False]
        """
        self._non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """Choose what `backward` gets for an output that was not used.

        Args:
            value: True for zeros in the output's shape, which is the default, or False for None.

        Example:
            >>> class Twice(zgrad.autograd.Function):
            ...     @staticmethod
            ...     def forward(ctx, x):
            ...         ctx.set_materialize_grads(False)
            ...         return x.clone(), x.clone()
            ...
            ...     @staticmethod
            ...     def backward(ctx, first, second):
            ...         print(first, second)
            ...         return first
            >>> Twice.apply(zgrad.tensor(5.0, requires_grad=True))[0].backward()
            tensor(1.) None
        """
        self._materialize = value


class Function:
    """The base class of an op whose gradient you write yourself.

    Define `forward` and `backward` as static methods, and call `apply`. `forward(ctx, *args)` runs
    without recording, and saves on `ctx` what the gradient needs. It may leave out `ctx` if you
    define `setup_context(ctx, inputs, output)`.

    `backward(ctx, *grads)` gets a gradient in the shape of each output. It returns one in the shape
    of each argument of `forward`, or None for an argument that has none. Test it with `gradcheck`.

    Example:
        >>> class Cube(zgrad.autograd.Function):
        ...     @staticmethod
        ...     def forward(ctx, x):
        ...         ctx.save_for_backward(x)
        ...         return x**3
        ...
        ...     @staticmethod
        ...     def backward(ctx, grad):
        ...         (x,) = ctx.saved_tensors
        ...         return grad * 3 * x**2
        >>> x = zgrad.tensor(2.0, requires_grad=True)
        >>> Cube.apply(x).backward()
        >>> x.grad
        tensor(12.)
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
