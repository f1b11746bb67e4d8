"""Element types, and how two of them combine."""

from typing import Any

import numpy as np

from zgrad.backends.callers import calling_op

_BOOLEAN, _INTEGER, _FLOATING, _COMPLEX = range(4)


class DType:
    """A tensor's element type, such as `zgrad.float32`."""

    __module__ = "zgrad"  # for pickles
    __slots__ = ("_kind", "_name", "_numpy")

    def __init__(self, name: str, kind: int, numpy: Any = None) -> None:
        self._name = name
        self._kind = kind
        self._numpy: np.dtype[Any] = np.dtype(numpy or name)

    @property
    def is_floating_point(self) -> bool:
        return self._kind == _FLOATING

    @property
    def is_complex(self) -> bool:
        return self._kind == _COMPLEX

    @property
    def _has_gradients(self) -> bool:
        return self._kind >= _FLOATING

    @property
    def is_signed(self) -> bool:
        return self._numpy.kind not in "bu"

    @property
    def itemsize(self) -> int:
        return self._numpy.itemsize

    def to_real(self) -> "DType":
        """The dtype of a complex number's parts. Any other dtype is its own."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> "DType":
        """The smallest complex dtype that holds this floating-point or complex one."""
        if not self._has_gradients:
            raise RuntimeError(f"to_complex: {self} has no complex counterpart")
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"zgrad.{self._name}"

    def __reduce__(self) -> str:
        return self._name  # so a copy is the same object


bool_ = DType("bool", _BOOLEAN)
uint8 = DType("uint8", _INTEGER)
uint16 = DType("uint16", _INTEGER)
uint32 = DType("uint32", _INTEGER)
uint64 = DType("uint64", _INTEGER)
int8 = DType("int8", _INTEGER)
int16 = DType("int16", _INTEGER)
int32 = DType("int32", _INTEGER)
int64 = DType("int64", _INTEGER)
float16 = DType("float16", _FLOATING)
# NumPy has no bfloat16. A one-field record can be viewed and indexed, but refuses arithmetic.
bfloat16 = DType("bfloat16", _FLOATING, [("bfloat16", np.uint16)])
float32 = DType("float32", _FLOATING)
float64 = DType("float64", _FLOATING)
complex64 = DType("complex64", _COMPLEX)
complex128 = DType("complex128", _COMPLEX)

HALVES = (float16, bfloat16)
WIDE_UNSIGNED = (uint16, uint32, uint64)
REAL = (bool_, uint8, *WIDE_UNSIGNED, int8, int16, int32, int64, *HALVES, float32, float64)
ALL = (*REAL, complex64, complex128)
BY_NUMPY = {dtype._numpy: dtype for dtype in ALL}

_default = float32


def get_default_dtype() -> DType:
    """The dtype that Python floats and new floating-point tensors get."""
    return _default


def set_default_dtype(d: DType) -> None:
    """Change the dtype that Python floats and new floating-point tensors get."""
    global _default
    if not isinstance(d, DType) or not d.is_floating_point:
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    _default = d


def of_number(number: complex) -> DType:
    if isinstance(number, bool):
        return bool_
    if isinstance(number, complex):
        return _default.to_complex()
    return int64 if isinstance(number, int) else _default


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that holds both. Any float outranks any integer.

    As in PyTorch, uint16, uint32 and uint64 mix with no other dtype but a float.
    """
    if type1 is type2:
        return type1
    has_float = type1.is_floating_point or type2.is_floating_point
    if not has_float and (type1 in WIDE_UNSIGNED or type2 in WIDE_UNSIGNED):
        op = calling_op("promote_types")
        raise RuntimeError(f"{op}: {type1} and {type2} do not mix; cast one of them first")
    if type1.is_complex or type2.is_complex:
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
    if type1._kind != type2._kind:
        return type1 if type1._kind > type2._kind else type2
    if type1.itemsize != type2.itemsize:
        return type1 if type1.itemsize > type2.itemsize else type2
    return float32 if type1.is_floating_point else int16


def can_cast(from_: DType, to: DType) -> bool:
    """Whether an in-place op may store a result of one dtype in another."""
    return from_._kind <= to._kind


class finfo:
    """The limits of a floating-point dtype, or of a complex one's parts."""

    def __init__(self, type: DType | None = None) -> None:
        type = type or _default
        if not isinstance(type, DType) or not type._has_gradients:
            raise TypeError(f"finfo: expected a floating-point dtype, got {type!r}")
        type = type.to_real()
        self.bits = 8 * type.itemsize
        limits = np.finfo(np.float32 if type is bfloat16 else type._numpy)
        self.eps = 2.0**-7 if type is bfloat16 else float(limits.eps)
        self.max: float = (2 - self.eps) * 2.0 ** (limits.maxexp - 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = float(limits.tiny)


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: DType) -> None:
        if not isinstance(type, DType) or type._kind != _INTEGER:
            raise TypeError(f"{calling_op('iinfo')}: expected an integer dtype, got {type!r}")
        limits = np.iinfo(type._numpy)
        self.bits, self.min, self.max = limits.bits, int(limits.min), int(limits.max)
