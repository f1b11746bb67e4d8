"""New tensors. Every function here takes `dtype`, `device` and `requires_grad` as in PyTorch."""

import functools
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from zgrad.backends import dtypes, kernels, storage
from zgrad.backends.dtypes import DType
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array
from zgrad.core.interop import can_share, from_numpy, values_of
from zgrad.core.memory_formats import PRESERVE, MemoryFormat, blank_in
from zgrad.core.tensor import Tensor, check_device, wrap
from zgrad.ops.casts import cast
from zgrad.ops.checks import Device, Example, array_of, check_dtype
from zgrad.ops.promotion import checked_operand, common_dtype
from zgrad.ops.shapes import F, Sizes, new_shape, one_way


def chosen_dtype(
    op: str, dtype: DType | None, device: Device, default: DType | None = None
) -> DType:
    check_device(device)
    return (default or dtypes.get_default_dtype()) if dtype is None else check_dtype(op, dtype)


def placement_keywords(make: F) -> F:
    """Let a new tensor be asked for in the only way there is: strided, and not pinned."""

    @functools.wraps(make)
    def checking(*args: Any, layout: object = None, pin_memory: bool = False, **rest: Any) -> Any:
        if pin_memory or layout not in (None, Tensor.layout):
            raise RuntimeError(
                f"{make.__name__}: makes strided tensors in ordinary memory, got layout={layout}"
                f" and pin_memory={pin_memory}"
            )
        return make(*args, **rest)

    return typing.cast(F, checking)


def from_values(values: Any, dtype: DType, requires_grad: bool = False) -> Tensor:
    """A tensor that takes over a fresh NumPy result."""
    return cast(wrap(storage.adopt(np.asarray(values))), dtype).requires_grad_(requires_grad)


def from_host(compute: Callable[..., Any], dtype: DType, *tensors: Tensor) -> Tensor:
    """What NumPy code makes of the tensors' values, in a shape that those do not decide.

    Every replay of a compiled step computes it anew.
    """

    def run(*arrays: Array) -> Array:
        return storage.adopt(np.array(compute(*(values_of(wrap(array)) for array in arrays))))

    return from_values(on_host(run, *(tensor._array for tensor in tensors)), dtype)


def as_element(op: str, value: Any, dtype: DType) -> Array:
    """A number as a 0-d array. Unlike arithmetic, this refuses what an integer cannot hold."""
    number = checked_operand(op, value)
    number = number.item() if isinstance(number, Tensor) else number
    if isinstance(number, complex) and dtype._numpy.kind not in "bc":
        if number.imag:
            raise RuntimeError(f"{op}: {number} does not fit in {dtype}")
        number = number.real
    if dtype._numpy.kind in "ui":
        limits = dtypes.iinfo(dtype)
        if not (limits.min or -limits.max) <= number <= limits.max:
            raise RuntimeError(f"{op}: {number} does not fit in {dtype}")
    element = np.empty((), dtype._numpy)
    with np.errstate(over="ignore"):
        kernels.copy.reference(element, np.array(number))
    return element


def fill_array(op: str, array: Array, value: Any) -> None:
    kernels.copy(array, as_element(op, value, dtypes.BY_NUMPY[array.dtype]))


def _maker(op: str, value: float | None, summary: str, example: Example) -> Callable[..., Tensor]:
    def make(
        *sizes: Sizes,
        size: Sequence[int] | None = None,
        dtype: DType | None = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        shape = new_shape(op, one_way(op, sizes, size))
        array = storage.empty(shape, chosen_dtype(op, dtype, device)._numpy)
        return _filled(op, array, value, requires_grad)

    make.__name__ = op
    make.__doc__ = f"""Make a tensor whose elements are {summary}.

    Args:
        *sizes: The shape, one size at a time or as a sequence.
        size: The same shape, given by name.
        dtype: The dtype of the result. The default is float32, or what `set_default_dtype` chose.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A new tensor of that shape.

    Example:
        >>> {example[0]}
        {example[1]}
    """
    return placement_keywords(make)


def _like_maker(
    op: str, value: float | None, summary: str, example: Example
) -> Callable[..., Tensor]:
    def make(
        input: Tensor,
        *,
        dtype: DType | None = None,
        device: Device = None,
        requires_grad: bool = False,
        memory_format: MemoryFormat = PRESERVE,
    ) -> Tensor:
        array = _blank_like(op, input, dtype, device, memory_format)
        return _filled(op, array, value, requires_grad)

    make.__name__ = op
    make.__doc__ = f"""Make a tensor in the shape of another, whose elements are {summary}.

    Args:
        input: A tensor of any shape. Its values are not read.
        dtype: The dtype of the result. The default is that of `input`.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.
        memory_format: The order of the dimensions in memory. The default is that of `input`.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> x = zgrad.tensor([4, 5, 6])
        >>> {example[0]}
        {example[1]}
    """
    return placement_keywords(make)


def _blank_like(
    op: str, input: Tensor, dtype: DType | None, device: Device, form: MemoryFormat
) -> Array:
    array = array_of(op, input)
    return blank_in(op, array, chosen_dtype(op, dtype, device, input.dtype)._numpy, form)


def _filled(op: str, array: Array, value: Any, requires_grad: bool) -> Tensor:
    if value is not None:
        fill_array(op, array, value)
    return wrap(array).requires_grad_(requires_grad)


empty = _maker("empty", None, "uninitialised", ("zgrad.empty(2, 3).shape", "zgrad.Size([2, 3])"))
zeros = _maker("zeros", 0, "all zero", ("zgrad.zeros(1, 3)", "tensor([[0., 0., 0.]])"))
ones = _maker("ones", 1, "all one", ("zgrad.ones(3, dtype=zgrad.int64)", "tensor([1, 1, 1])"))
empty_like = _like_maker(
    "empty_like", None, "uninitialised", ("zgrad.empty_like(x).shape", "zgrad.Size([3])")
)
zeros_like = _like_maker("zeros_like", 0, "all zero", ("zgrad.zeros_like(x)", "tensor([0, 0, 0])"))
ones_like = _like_maker("ones_like", 1, "all one", ("zgrad.ones_like(x)", "tensor([1, 1, 1])"))


@placement_keywords
def full(
    size: Sequence[int],
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Make a tensor in which every element has the same value.

    Args:
        size: The shape of the result.
        fill_value: The value.
        dtype: The dtype of the result. By default it follows from the type of `fill_value`.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A new tensor of shape `size`.

    Example:
        >>> zgrad.full((2, 3), 7)
        tensor([[7, 7, 7],
                [7, 7, 7]])
    """
    dtype = chosen_dtype("full", dtype, device, common_dtype(checked_operand("full", fill_value)))
    array = storage.empty(new_shape("full", (size,)), dtype._numpy)
    return _filled("full", array, fill_value, requires_grad)


@placement_keywords
def full_like(
    input: Tensor,
    fill_value: float,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """A tensor of `input`'s shape and dtype, of one repeated value."""
    array = _blank_like("full_like", input, dtype, device, memory_format)
    return _filled("full_like", array, checked_operand("full_like", fill_value), requires_grad)


@placement_keywords
def tensor(
    data: Any, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """Copy data into a new tensor, which has no history.

    Args:
        data: A number, nested sequences of numbers, a NumPy array or a tensor.
        dtype: The dtype of the result. By default, an array or a tensor keeps its own, Python
            integers become int64, and Python floats become the default dtype, which is float32.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> zgrad.tensor([[1, 2], [3, 4]])
        tensor([[1, 2],
                [3, 4]])
        >>> zgrad.tensor(2, dtype=zgrad.float64, requires_grad=True)
        tensor(2., dtype=zgrad.float64, requires_grad=True)
    """
    found: set[DType] = set()

    def plain(item: Any) -> Any:
        if isinstance(item, Tensor):
            found.add(item.dtype)
            return values_of(item)
        if isinstance(item, np.ndarray | np.generic):
            native = np.asarray(item, item.dtype.newbyteorder("="))
            if native.dtype not in dtypes.BY_NUMPY:
                raise TypeError(f"tensor: cannot hold {item.dtype}")
            found.add(dtypes.BY_NUMPY[native.dtype])
            return native
        if isinstance(item, int | float | complex):
            found.add(dtypes.of_number(item))
            return item
        if isinstance(item, str | bytes) or not isinstance(item, Sequence):
            raise TypeError(f"tensor: expected numbers, got {type(item).__name__}")
        # Most data is lists of plain numbers, where one element of each type speaks for all.
        if set(map(type, item)) <= {bool, int, float, complex}:
            found.update(map(dtypes.of_number, {type(x): x for x in item}.values()))
            return item
        return [plain(element) for element in item]

    nested = plain(data)
    # Floats first: a float can join two integer dtypes that do not mix with each other.
    ranked = sorted(found, key=lambda each: not each.is_floating_point)
    inferred = functools.reduce(dtypes.promote_types, ranked) if found and not dtype else None
    dtype = chosen_dtype("tensor", dtype, device, inferred)
    if dtype._numpy.kind not in "bc" and any(each.is_complex for each in found):
        raise TypeError(f"tensor: {dtype} cannot hold complex numbers")
    held = np.float32 if dtype is dtypes.bfloat16 else dtype._numpy
    try:
        with np.errstate(over="ignore"):
            values = np.array(nested, held, order="C")
    except (ValueError, OverflowError) as error:
        raise ValueError(f"tensor: the data is not a regular array of {dtype}: {error}") from None
    return from_values(values, dtype, requires_grad)


def as_tensor(data: Any, dtype: DType | None = None, device: Device = None) -> Tensor:
    """Turn data into a tensor, without a copy where that is possible.

    A tensor of the right dtype is returned itself, and a cast one keeps its history. A NumPy array
    of the right dtype usually shares its memory with the result.

    Args:
        data: Anything that `tensor` takes.
        dtype: The dtype of the result. By default it follows from `data`.
        device: Only "cpu" or None is accepted.

    Returns:
        A tensor in the shape of `data`.

    Example:
        >>> x = zgrad.as_tensor([1.0, 2.0])
        >>> zgrad.as_tensor(x) is x
        True
    """
    if isinstance(data, np.ndarray) and can_share(data):
        data = from_numpy(data)
    if isinstance(data, Tensor):
        return data.to(dtype=dtype, device=device)
    return tensor(data, dtype=dtype, device=device)


@placement_keywords
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Make a matrix with ones on its diagonal and zeros elsewhere.

    Args:
        n: The number of rows.
        m: The number of columns. The default is `n`.
        dtype: The dtype of the result. The default is float32, or what `set_default_dtype` chose.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A matrix of shape (n, m).

    Example:
        >>> zgrad.eye(2, 3)
        tensor([[1., 0., 0.],
                [0., 1., 0.]])
    """
    rows, columns = new_shape("eye", (n, n if m is None else m))
    values = np.eye(rows, columns, dtype=np.bool_)
    return from_values(values, chosen_dtype("eye", dtype, device), requires_grad)


def defaulting_to_own_dtype(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Turn `zeros` into the method `new_zeros`, and so on."""

    def method(self: Tensor, *args: Any, dtype: DType | None = None, **options: Any) -> Tensor:
        return make(*args, dtype=dtype or self.dtype, **options)

    method.__doc__ = f"`zgrad.{make.__name__}`, in this tensor's dtype by default."
    return method
