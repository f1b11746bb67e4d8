"""Ops that change their first operand."""

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import may_clobber, storage_of
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, pass_through, record, record_joint, recorded_parents
from zgrad.core.tensor import Tensor, describe, move
from zgrad.ops.aliasing import check_writable, rebase, set_node
from zgrad.ops.casts import warn_of_lost_parts
from zgrad.ops.checks import array_of
from zgrad.ops.promotion import Operand, checked_operand, raw
from zgrad.ops.shapes import check_broadcasts_to
from zgrad.ops.tensor.creation import fill_array, zeros_like
from zgrad.ops.tensor.elementwise import arithmetic

P = ParamSpec("P")


def _safe_to_read(source: Tensor, target: Tensor) -> Tensor:
    return source.clone() if may_clobber(target._array, source._array) else source


def overwrite(op: str, target: Tensor, source: Tensor) -> Tensor:
    check_broadcasts_to(op, array_of(op, source).shape, target._array.shape)
    check_writable(op, target, source)
    source = _safe_to_read(source, target)
    warn_of_lost_parts(op, source._array, target._array)
    kernels.copy(target._array, source._array)
    if not target.dtype._has_gradients:
        return target
    return rebase(target, record_joint(op, target._array, _overwrite_backward, (target, source)))


def _overwrite_backward(grad: Tensor, wanted: Wanted) -> Grads:
    return zeros_like(grad) if wanted[0] else None, grad


def copy_(self: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:  # noqa: ARG001
    """Overwrite this tensor's elements with those of another.

    Args:
        src: A tensor that broadcasts to this one's shape, or a number. It is cast to this tensor's
            dtype.
        non_blocking: Allows the copy to finish late. On a CPU it never does.

    Returns:
        This tensor.

    Example:
        >>> zgrad.zeros(2, 2).copy_(zgrad.tensor([1, 2]))
        tensor([[1., 2.],
                [1., 2.]])
    """
    if isinstance(src, Tensor):
        return overwrite("copy_", self, src)
    return fill_(self, checked_operand("copy_", src))


def fill_(self: Tensor, value: Operand) -> Tensor:
    """Set every element to a number or a 0-d tensor."""
    if isinstance(value, Tensor):
        if value.ndim:
            raise RuntimeError(f"fill_: expected a number or a 0-d tensor, got {describe(value)}")
        return overwrite("fill_", self, value)
    check_writable("fill_", self)
    fill_array("fill_", self._array, value)
    return rebase(self, record("fill_", self._array, zeros_like, self))


def zero_(self: Tensor) -> Tensor:
    """Set every element to zero."""
    return fill_(self, 0)


def in_place(
    function: Callable[Concatenate[Tensor, P], Tensor], *, saves_operands: bool = True
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place form of an op: it stores the op's result in the first operand."""
    op = f"{function.__name__}_"

    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        operands = (self, *args, *kwargs.values())
        check_writable(op, self, *operands)
        if saves_operands and recorded_parents(operands):
            # Backward may need the values that are about to be overwritten.
            storage = storage_of(self._array)

            def kept(x: Any) -> Any:
                return x.clone() if isinstance(x, Tensor) and storage_of(x._array) is storage else x

            result = function(
                kept(self), *map(kept, args), **{k: kept(x) for k, x in kwargs.items()}
            )
        else:
            result = function(self, *args, **kwargs)
        if result.shape != self.shape or not dtypes.can_cast(result.dtype, self.dtype):
            raise RuntimeError(
                f"{op}: cannot store a result of {describe(result)} in {describe(self)}"
            )
        kernels.copy(self._array, result._array)
        if not result.requires_grad:  # as after `eq_`, the old values no longer matter
            return rebase(self, record(op, self._array, zeros_like, self))
        return rebase(self, record(op, self._array, pass_through, result))

    method.__name__, method.__doc__ = op, f"`{function.__name__}`, in place."
    return method


def _arithmetic(
    function: Callable[..., Tensor], kernel: Callable[..., None], sign: int = 0
) -> Callable[..., Tensor]:
    """Like `in_place`, but unrecorded float arithmetic, an optimizer's say, takes a single pass.

    An op with a `sign` adds or subtracts. It saves no operand, and the second may be sparse.
    """
    general = in_place(function, saves_operands=not sign)

    @functools.wraps(general)
    def method(self: Tensor, other: Operand, **options: Any) -> Tensor:
        if isinstance(other, Tensor):
            if other.is_sparse and sign:
                other._add_to_dense(general.__name__, self, sign, **options)  # type: ignore[attr-defined]
                return self
            alike = other._array.dtype == self._array.dtype
        else:
            alike = type(other) in (int, float)
        if options or not alike or not self.is_floating_point() or recorded_parents((self, other)):
            return general(self, other, **options)
        check_writable(general.__name__, self)
        if isinstance(other, Tensor):
            check_broadcasts_to(general.__name__, other._array.shape, self._array.shape)
            other = _safe_to_read(other, self)
        kernel(self._array, raw(other))
        return self

    return method


add_ = _arithmetic(arithmetic.add, kernels.add_, sign=1)
sub_ = _arithmetic(arithmetic.sub, kernels.sub_, sign=-1)
mul_ = _arithmetic(arithmetic.mul, kernels.mul_)
div_ = _arithmetic(arithmetic.div, kernels.div_)


def reshaping_in_place(
    view: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The in-place form of a view op that keeps every element: the tensor becomes that view."""
    op = f"{view.__name__}_"

    def method(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        if self.requires_grad and (self.is_leaf or not grad_mode.enabled):
            raise RuntimeError(
                f"{op}: the tape cannot follow a change of shape to a leaf that requires grad, or"
                f" under no_grad(); use {view.__name__}()"
            )
        result = view(self, *args, **kwargs)
        move(self, result._array)
        set_node(self, result._node)
        self._grad = None if self._grad is None else view(self._grad, *args, **kwargs)
        return self

    method.__name__, method.__doc__ = op, f"`{view.__name__}`, in place."
    return method
