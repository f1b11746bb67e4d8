"""Choosing where the tensors that ops save wait for the backward pass."""

import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.autograd.spill import Spill
from zgrad.backends.dtypes import BY_NUMPY
from zgrad.backends.storage import Array, empty, find_storage, root_of, storage_of
from zgrad.core.grad_mode import no_grad
from zgrad.core.tape import OpNode, Output, StandIn, saving
from zgrad.core.tensor import Tensor, describe, node_of, wrap

__all__ = ["save_on_disk", "saved_tensors_hooks"]

# Takes a saved tensor, and returns what gives it back; or None, to leave it where it is.
Stow = Callable[[Tensor], Callable[[], Tensor] | None]

NOTHING = empty((), np.dtype(np.float32))


class Stowing:
    """Within a `with` block, whatever this thread's ops save goes to `stow`."""

    def __init__(self, stow: Stow) -> None:
        self._pack = functools.partial(_pack, stow)

    def __enter__(self) -> None:
        saving.outer.append(saving.pack)
        saving.pack = self._pack

    def __exit__(self, *_: object) -> None:
        saving.pack = saving.outer.pop()


class saved_tensors_hooks(Stowing):
    """In a `with` block, ops keep `pack_hook(tensor)` in place of each tensor that they save.

    Backward calls `unpack_hook` on that, and must get a tensor of the same shape and dtype. When
    blocks are nested, only the innermost hooks apply.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        for hook in (pack_hook, unpack_hook):
            if not callable(hook):
                raise TypeError(
                    f"saved_tensors_hooks: expected functions, got {type(hook).__name__}"
                )
        pack, unpack = no_grad()(pack_hook), no_grad()(unpack_hook)
        super().__init__(lambda tensor: functools.partial(unpack, pack(tensor)))


class save_on_disk(Stowing):
    """Inside a `with` block, ops write the activations that they save for backward to files.

    This trades memory for disk traffic, and changes no result. Parameters and small tensors stay in
    memory. The files have no names, so they vanish with the graph or with the process.

    Args:
        folder: An existing folder for the files. The default is the system's temporary folder,
            which may itself be in memory.

    Example:
        >>> x = zgrad.ones(256, 256, requires_grad=True)
        >>> with zgrad.autograd.graph.save_on_disk("."):
        ...     loss = (3 * x).square().sum()
        >>> loss.backward()
        >>> x.grad[0, 0]
        tensor(18.)
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        if folder is not None and not os.path.isdir(folder):
            raise NotADirectoryError(f"save_on_disk: {os.fspath(folder)} is not a folder")
        super().__init__(Spill(folder).stow)


class _Packed(StandIn):
    __slots__ = ("_rebuild",)

    def __init__(self, rebuild: Callable[[OpNode], Any]) -> None:
        self._array, self._rebuild = NOTHING, rebuild

    def resolve(self, node: OpNode, /) -> Any:
        return self._rebuild(node)


def _pack(stow: Stow, value: Any) -> Any:
    """What to keep for a saved value. No closure here may hold on to the value itself."""
    if isinstance(value, Tensor) and not value.is_sparse:
        history = node_of(value)
        return _stowed(stow, value, lambda array, _: _with_history(array, history)) or value
    if isinstance(value, Output):
        index, tensor = value.index, wrap(value._array)
        packed = _stowed(stow, tensor, lambda array, node: node.restore(Output(array, index)))
        return packed or value
    if isinstance(value, np.ndarray) and find_storage(value) and value.dtype in BY_NUMPY:
        return _stowed(stow, wrap(value), lambda array, _: array) or value
    if isinstance(value, tuple):
        items = [_pack(stow, item) for item in value]
        if any(isinstance(item, _Packed) for item in items):
            make = getattr(type(value), "_make", tuple)
            return _Packed(
                lambda node: make(x.resolve(node) if isinstance(x, StandIn) else x for x in items)
            )
    return value


def _with_history(array: Array, history: Any) -> Tensor:
    tensor = wrap(array)
    tensor._node = history
    return tensor


def _stowed(stow: Stow, tensor: Tensor, dress: Callable[[Array, OpNode], Any]) -> _Packed | None:
    """`dress` turns the array that comes back into the kind of value that was saved."""
    # Should the same memory come back, it must not have been written to.
    memory, version = weakref.ref(root_of(tensor._array)), tensor._version
    shape, dtype = tensor.shape, tensor.dtype
    if (fetch := stow(tensor)) is None:
        return None

    def rebuild(node: OpNode) -> Any:
        fetched = fetch()
        is_dense = isinstance(fetched, Tensor) and not fetched.is_sparse
        if not is_dense or fetched.shape != shape or fetched.dtype is not dtype:
            got = describe(fetched) if is_dense else type(fetched).__name__
            raise RuntimeError(
                f"{node.op}: it saved {dtype._name} {list(shape)}, but the unpack hook gave {got}"
            )
        array = fetched._array
        if root_of(array) is memory() and storage_of(array).version != version:
            raise node.modified(array)
        return dress(array, node)

    return _Packed(rebuild)
