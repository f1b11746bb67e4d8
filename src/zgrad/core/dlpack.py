"""DLPack, by way of NumPy. NumPy has no bfloat16, so that passes through it labelled as uint16."""

import ctypes
from typing import Any

import numpy as np

from zgrad.backends.dtypes import bfloat16
from zgrad.backends.storage import borrow, lend
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor

_CPU = (1, 0)
_UNSIGNED_CODE, _BFLOAT_CODE = 1, 4


class _Header(ctypes.Structure):
    """The start of a DLTensor, as far as its dtype."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _header(capsule: Any) -> _Header:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer_of = signature(("PyCapsule_GetPointer", ctypes.pythonapi))
    try:
        return _Header.from_address(pointer_of(capsule, b"dltensor"))
    except ValueError:
        raise TypeError(
            f"from_dlpack: expected __dlpack__ or an unused capsule, got {type(capsule).__name__}"
        ) from None


class _Producer:
    """Offers a capsule to NumPy."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, /, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule."""
    if isinstance(ext_tensor, np.ndarray):
        return from_numpy(ext_tensor)
    capsule = ext_tensor.__dlpack__() if hasattr(ext_tensor, "__dlpack__") else ext_tensor
    header = _header(capsule)
    is_bfloat16 = (header.code, header.bits) == (_BFLOAT_CODE, 16)
    if is_bfloat16:
        header.code = _UNSIGNED_CODE
    array = np.from_dlpack(_Producer(capsule))
    array = array.view(bfloat16._numpy) if is_bfloat16 else array
    # NumPy marks it read-only to be safe, but capsules of this kind are always writable.
    return from_numpy(borrow(array, True))


def export(self: Tensor, **options: Any) -> Any:
    if self.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad; use tensor.detach()")
    if self.dtype is not bfloat16:
        return self.numpy().__dlpack__(**options)
    options.pop("max_version", None)  # a consumer must accept the older kind of capsule too
    capsule = lend(self._array).view(np.uint16).__dlpack__(**options)
    _header(capsule).code = _BFLOAT_CODE
    return capsule


def device_of(_self: Tensor) -> tuple[int, int]:
    return _CPU
