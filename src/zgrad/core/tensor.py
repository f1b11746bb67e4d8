"""The Tensor: an array and its place on the tape. methods.py adds the ops as its methods."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import TYPE_CHECKING, Any, Protocol

from zgrad.backends.context import context
from zgrad.backends.dtypes import BY_NUMPY, DType
from zgrad.backends.storage import Array, byte_offset, settle, storage_of
from zgrad.core.hooks import RemovableHandle
from zgrad.core.memory_formats import CONTIGUOUS, MemoryFormat, lies_in
from zgrad.core.node import Node

if TYPE_CHECKING:
    from zgrad.autograd.methods import Methods
else:
    Methods = object


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        """How many elements a tensor of this shape has."""
        return prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if isinstance(index, slice) else item

    def __repr__(self) -> str:
        return f"zgrad.Size({list(self)})"


class device:
    """Where tensors live, which is always the CPU's memory.

    As in PyTorch, another device can be named, and only its use raises an error.
    """

    type = "cpu"
    index: int | None = None

    def __init__(self, type: str | device = "cpu", index: int | None = None) -> None:
        kind, colon, number = str(type).partition(":")
        if kind not in ("cpu", "cuda", "meta", "mps", "xpu") or (colon and not number.isdigit()):
            raise RuntimeError(f"device: zgrad's only device is 'cpu', got {type!r}")
        index = int(number) if colon else index
        if kind != "cpu" or index:
            self.type, self.index = kind, index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


def check_device(where: str | device | None) -> None:
    if where is not None and str(where) not in ("cpu", "cpu:0"):
        raise RuntimeError(f"device: zgrad's only device is 'cpu', got {str(where)!r}")


class layout(enum.Enum):
    """How a tensor stores its elements."""

    strided = enum.auto()
    sparse_coo = enum.auto()

    def __repr__(self) -> str:
        return f"zgrad.{self.name}"

    __str__ = __repr__


class ViewLink(Protocol):
    """Ties a view to the tensor whose memory it shares; see ops/aliasing.py."""

    base: Tensor
    tracked: bool

    def node_of(self, view: Tensor) -> Node | None: ...


class Tensor(Methods):
    """An array of numbers of one dtype, whose ops can be differentiated.

    Make one with `zgrad.tensor`, `zgrad.zeros` or their kin. Most functions of `zgrad` are also
    methods, so `x.sum()` is `zgrad.sum(x)`, and a method whose name ends in an underscore works in
    place. Operators broadcast as in NumPy.

    Args:
        *args: Data to copy, or the sizes of an uninitialised tensor. Either way the result has the
            default float dtype, so `zgrad.tensor` is usually the better choice.

    Attributes:
        shape: The size of each dimension.
        dtype: The type of the elements.
        requires_grad: Whether ops on it are recorded for `backward`.
        grad: The gradient that `backward` has added up for a leaf, or None.
        is_compressed: Whether it is a frozen weight that is kept in a compressed format.

    Example:
        >>> x = zgrad.tensor([[1.0, 2.0], [3.0, 4.0]], requires_grad=True)
        >>> x.shape, x.dtype
        (zgrad.Size([2, 2]), zgrad.float32)
        >>> (x[0] * x[1]).sum().backward()
        >>> x.grad
        tensor([[3., 4.],
                [1., 2.]])
    """

    __module__ = "zgrad"  # for pickles
    __slots__ = ("__dict__", "__weakref__", "_array", "_grad", "_node", "_view")
    __array_priority__ = 1000  # so that a NumPy scalar on the left defers to us

    _array: Array
    _node: Node | None  # None unless it requires grad. A view's may be stale: use node_of()
    _grad: Tensor | None
    _view: ViewLink | None
    _leaf: Node | None = None  # outlives freezing, and so do its hooks
    _internals: tuple[str, ...] = ("_leaf",)  # the attributes in its `__dict__` that no user set

    device = device()
    is_cpu = True
    is_cuda = is_meta = is_mps = is_xpu = False
    is_sparse = False
    is_compressed = False
    layout = layout.strided

    @property
    def _meta(self) -> Array:
        """An array of this shape and dtype, which a sparse tensor has too."""
        return self._array

    @property
    def shape(self) -> Size:
        return Size(self._array.shape)

    @property
    def dtype(self) -> DType:
        return BY_NUMPY[self._array.dtype]

    @property
    def ndim(self) -> int:
        return self._array.ndim

    def dim(self) -> int:
        """The number of dimensions."""
        return self._array.ndim

    def numel(self) -> int:
        """The number of elements."""
        return self._array.size

    def element_size(self) -> int:
        """The bytes that one element takes."""
        return self._array.itemsize

    itemsize = property(element_size)

    @property
    def nbytes(self) -> int:
        return self.numel() * self.element_size()

    def get_device(self) -> int:
        """Always -1, which stands for the CPU."""
        return -1

    def is_floating_point(self) -> bool:
        """Whether it holds real floating-point numbers."""
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        """Whether it holds complex numbers."""
        return self._array.dtype.kind == "c"

    def is_contiguous(self, memory_format: MemoryFormat = CONTIGUOUS) -> bool:
        """Whether it is dense and row-major, or lies in the format given."""
        return lies_in("is_contiguous", self._array, memory_format)

    def storage_offset(self) -> int:
        """How many elements into its memory it starts."""
        return byte_offset(self._array) // self._array.itemsize

    def data_ptr(self) -> int:
        """The address of its first element."""
        return settle(self._array).ctypes.data

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return self.permute(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-2, -1)

    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim != 2:
            raise RuntimeError(f"H: expected a matrix, got {describe(self)}; mH takes batches")
        return self.adjoint()

    @property
    def mH(self) -> Tensor:
        """The conjugate, with the last two dimensions swapped."""
        return self.adjoint()

    @property
    def real(self) -> Tensor:
        """A view of the real parts."""
        return self._real()

    @real.setter
    def real(self, value: Tensor | float) -> None:
        self._real().copy_(value)

    @property
    def imag(self) -> Tensor:
        """A view of the imaginary parts."""
        return self._imag()

    @imag.setter
    def imag(self, value: Tensor | float) -> None:
        self._imag().copy_(value)

    def __len__(self) -> int:
        if not self._array.ndim:
            raise TypeError("len: a 0-d tensor has no length")
        return len(self._array)

    def __iter__(self) -> Iterator[Tensor]:
        if not self._array.ndim:
            raise TypeError("iter: a 0-d tensor cannot be iterated over")
        return iter(self.unbind())

    @property
    def requires_grad(self) -> bool:
        return node_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        self.requires_grad_(requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Start or stop collecting this leaf's gradient.

        Args:
            requires_grad: Whether ops on it are recorded. Only a floating-point or complex tensor
                can require grad, and only a leaf can stop.

        Returns:
            This tensor.

        Example:
            >>> zgrad.ones(2).requires_grad_()
            tensor([1., 1.], requires_grad=True)
        """
        if bool(requires_grad) == self.requires_grad:
            return self
        if not self.is_leaf:
            raise RuntimeError("requires_grad_: only a leaf can stop requiring grad; use detach()")
        _note_new_role(self)
        if not requires_grad:
            self._leaf, self._node = self._node, None
            return self
        if not self.dtype._has_gradients:
            raise RuntimeError(
                f"requires_grad_: only floats and complex numbers have gradients, got {self.dtype}"
            )
        array = self._meta
        node = self._node = self._leaf or Node("leaf", (), array)
        node.shape, node.dtype, node.keeper = array.shape, array.dtype, weakref.ref(self)
        self._view = None  # a leaf's history starts here, whatever memory it shares
        return self

    @property
    def grad_fn(self) -> Node | None:
        """The op that made this tensor, if it was recorded."""
        node = node_of(self)
        return node if node is not None and node.parents else None

    @property
    def is_leaf(self) -> bool:
        return self.grad_fn is None

    @property
    def grad(self) -> Tensor | None:
        if (recorder := context.recorder) is not None:
            recorder.touch_grad(self, reads=True)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"grad: expected a tensor or None, got {type(grad).__name__}")
            if grad.shape != self.shape or grad.dtype is not self.dtype:
                raise RuntimeError(f"grad: expected {describe(self)}, got {describe(grad)}")
        if (recorder := context.recorder) is not None:
            recorder.touch_grad(self, reads=False)
        self._grad = grad

    @property
    def data(self) -> Tensor:
        """The same as `detach()`. Assigning to it swaps the memory behind this tensor."""
        return wrap(self._array)

    @data.setter
    def data(self, data: Tensor) -> None:
        if not isinstance(data, Tensor):
            raise TypeError(f"data: expected a tensor, got {type(data).__name__}")
        if (node := node_of(self)) is not None:
            if not data.dtype._has_gradients:
                raise RuntimeError(f"data: a tensor that requires grad cannot hold {data.dtype}")
            if not node.parents:
                node.shape, node.dtype = data._array.shape, data._array.dtype
        move(self, data._array)
        self._view = None

    @property
    def _version(self) -> int:
        return storage_of(self._array).version

    def retain_grad(self) -> None:
        """Have backward fill `.grad` although this is not a leaf."""
        self._recorded("retain_grad").keeper = weakref.ref(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Call `hook(grad)` on this tensor's gradient. It may return a replacement."""
        node = self._recorded("register_hook")
        _note_new_role(self)
        if node.hooks is None:
            node.hooks = {}
        return RemovableHandle(node.hooks, hook)

    def _recorded(self, op: str) -> Node:
        node = node_of(self)
        if node is None:
            raise RuntimeError(f"{op}: the tensor does not require grad")
        return node


def is_tensor(obj: object) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


def wrap(array: Array, cls: type[Tensor] = Tensor) -> Tensor:
    """A tensor with no history, over an array that has a Storage."""
    tensor = object.__new__(cls)
    tensor._array = array
    tensor._node = tensor._grad = tensor._view = None
    return tensor


def node_of(tensor: Tensor) -> Node | None:
    return tensor._node if tensor._view is None else tensor._view.node_of(tensor)


def move(tensor: Tensor, array: Array) -> None:
    """Put other memory, or another view of the same, behind a tensor."""
    if array is not tensor._array:
        storage_of(tensor._array).rebinds += 1
    tensor._array = array


def _note_new_role(tensor: Tensor) -> None:
    """It outdates the recordings that use the tensor, unless it is part of one."""
    if context.recorder is None and type(tensor)._meta is Tensor._meta:
        storage_of(tensor._array).rebinds += 1


def clear_gradients(tensors: Iterable[Tensor], set_to_none: bool) -> None:
    recorder = context.recorder
    for tensor in tensors:
        if recorder is not None:
            recorder.touch_grad(tensor, reads=not set_to_none)
        if set_to_none:
            tensor._grad = None
        elif tensor._grad is not None:
            tensor._grad.detach_().zero_()


def describe(tensor: Tensor) -> str:
    """A tensor's dtype and shape, for error messages."""
    return f"{tensor.dtype._name} {list(tensor.shape)}"
