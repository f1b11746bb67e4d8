"""Reading and checking the arguments that are sizes or dimensions, and broadcasting."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from zgrad.backends.storage import Array, Shape

Sizes = int | Sequence[int]

Dims = int | Sequence[int] | None
F = TypeVar("F", bound=Callable[..., Any])

_NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}


def numpy_keywords(function: F) -> F:
    """Let an op take `axis` for `dim` and `keepdims` for `keepdim`, as PyTorch's do."""

    @functools.wraps(function)
    def renaming(*args: Any, **keywords: Any) -> Any:
        if not keywords:
            return function(*args)
        renamed = {_NUMPY_KEYWORDS.get(name, name): value for name, value in keywords.items()}
        if len(renamed) < len(keywords):
            raise TypeError(f"{function.__name__}: got one argument twice in {list(keywords)}")
        return function(*args, **renamed)

    return cast(F, renaming)


def whole_number(op: str, name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r}") from None


def wrap_dim(op: str, dim: int, ndim: int) -> int:
    """Count a negative dimension from the end. A 0-d tensor answers to 0 and -1."""
    dim, limit = whole_number(op, "dim", dim), ndim or 1
    if not -limit <= dim < limit:
        raise IndexError(f"{op}: dim must be from {-limit} to {limit - 1}, got {dim}")
    return dim % limit


def existing_dim(op: str, dim: int, array: Array) -> int:
    if not array.ndim:
        raise IndexError(f"{op}: a 0-d tensor has no dim {dim}")
    return wrap_dim(op, dim, array.ndim)


def wrap_dims(op: str, dims: Dims, ndim: int) -> Shape:
    """The dimensions in the order given. None means all of them."""
    if dims is None:
        return tuple(range(ndim))
    listed = dims if isinstance(dims, tuple | list) else (dims,)
    wrapped = tuple(wrap_dim(op, dim, ndim) for dim in listed)
    if len(set(wrapped)) != len(wrapped):
        raise RuntimeError(f"{op}: a dimension appears twice in {list(listed)}")
    return wrapped if ndim else ()


def integers(op: str, values: Sequence[Any]) -> Shape:
    """Sizes or dimensions, whether given one by one or as a single sequence."""
    if len(values) == 1 and isinstance(values[0], (tuple, list)):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{op}: expected integers, got {values!r}") from None


def one_way(op: str, positional: Sequence[Any], keyword: Sequence[int] | None) -> Sequence[Any]:
    """What `integers` takes, from a function that accepts it by position or by name."""
    if keyword is not None and positional:
        raise TypeError(f"{op}: got both {positional} by position and {keyword} by name")
    return positional if keyword is None else (keyword,)


def new_shape(op: str, sizes: Sequence[Any]) -> Shape:
    shape = integers(op, sizes)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{op}: sizes cannot be negative, got {list(shape)}")
    return shape


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, goal) for size, goal in pairs)


def check_broadcasts_to(op: str, shape: Shape, target: Shape) -> None:
    if shape != target and not broadcasts_to(shape, target):
        raise RuntimeError(f"{op}: shape {list(shape)} does not broadcast to {list(target)}")


def common_shape(op: str, *shapes: Shape) -> Shape:
    """The shape that all of these broadcast to."""
    return _common_shape(op, shapes)  # a plain function, which an export can redirect


@functools.lru_cache(maxsize=1024)
def _common_shape(op: str, shapes: tuple[Shape, ...]) -> Shape:
    ndim = max(map(len, shapes), default=0)
    columns = zip(*((1,) * (ndim - len(shape)) + shape for shape in shapes), strict=True)
    sizes = [set(column) - {1} or {1} for column in columns]
    if any(len(choices) > 1 for choices in sizes):
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise RuntimeError(f"{op}: shapes {listed} do not broadcast")
    return tuple(choices.pop() for choices in sizes)


def along(dim: int, item: Any) -> tuple[Any, ...]:
    """The subscript that applies `item` to one dimension."""
    return (*[slice(None)] * dim, item)


def check_index(op: str, index: int, dim: int, shape: Shape) -> None:
    if not -shape[dim] <= index < shape[dim]:
        raise IndexError(f"{op}: index {index} is out of bounds for {describe_dim(dim, shape)}")


def describe_dim(dim: int, shape: Shape) -> str:
    return f"dim {dim} of shape {list(shape)}"
