"""Tensors in `copy` and `pickle`. `zgrad.save` never pickles."""

import copy
import copyreg
from typing import Any

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import BY_NUMPY
from zgrad.backends.storage import (
    Array,
    adopt_foreign,
    byte_offset,
    empty,
    find_storage,
    retyped,
    settle,
    storage_of,
)
from zgrad.core.tensor import Tensor, wrap

Memo = dict[Any, Any]


def attributes_of(tensor: Tensor) -> dict[str, Any]:
    """Those that users have set."""
    return {name: value for name, value in vars(tensor).items() if name not in tensor._internals}


def reduce_for_pickle(self: Tensor) -> tuple[Any, ...]:
    """A view takes only its own values along. No private name is stored, since those may move."""
    state = settle(self._array), self.requires_grad, attributes_of(self)
    return copyreg._reconstructor, (type(self), object, None), state  # type: ignore[attr-defined]


def restore(self: Tensor, state: tuple[Array, bool, dict[str, Any]] | dict[str, Any]) -> None:
    if isinstance(state, tuple):  # a sparse or a compressed tensor has only its attributes left
        array, requires_grad, state = state
        self._array, self._node, self._grad, self._view = unpickled(array), None, None, None
        self.requires_grad_(requires_grad)
    vars(self).update(state)


def unpickled(array: Array) -> Array:
    """With a Storage again, and in this host's byte order."""
    if find_storage(array):  # `copy.copy` passes on the very array
        return array
    native = array.astype(array.dtype.newbyteorder("="), copy=not array.flags.writeable)
    return adopt_foreign(native.view(BY_NUMPY[native.dtype]._numpy), writable=True)


def deep_copy(self: Tensor, memo: Memo) -> Tensor:
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only leaf tensors can be copied; use detach() or clone()")
    result = memo[id(self)] = self._copy_values(memo).requires_grad_(self.requires_grad)
    vars(result).update(copy.deepcopy(attributes_of(self), memo))
    result._grad = copy.deepcopy(self.grad, memo)
    return result


def copy_values(self: Tensor, memo: Memo) -> Tensor:
    """Tensors that share memory do so in the copy too. Pages outside them are never touched."""
    array, storage = self._array, storage_of(self._array)
    if (memory := memo.get(key := ("storage", storage.serial))) is None:
        memory = memo[key] = empty((storage.nbytes,), np.dtype(np.uint8))
    twin = retyped(memory, array.dtype, array.shape, array.strides, byte_offset(array))
    distinct = (..., *(slice(None if stride else 1) for stride in array.strides))
    kernels.copy(twin[distinct], array[distinct])
    return wrap(twin, type(self))
