"""Complex numbers and their parts.

These ops are not holomorphic, so their rules show the conjugation that tape.py describes.
"""

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, byte_offset, empty, retyped
from zgrad.core.tape import Grads, Wanted, pass_through, record, record_joint
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_same_dtype, checked_tensor
from zgrad.ops.promotion import as_floating
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.views import record_view


def _complex_array(op: str, input: Tensor) -> Array:
    array = array_of(op, input)
    if array.dtype.kind != "c":
        raise RuntimeError(f"{op}: expected a complex tensor, got {describe(input)}")
    return array


def _check_parts(op: str, first: Tensor, second: Tensor | None = None) -> None:
    check_same_dtype(op, first, second)
    if first.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(f"{op}: expected float32 or float64, got {describe(first)}")


def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex64 or complex128."""
    return checked_tensor("is_complex", input).is_complex()


def complex(real: Tensor, imag: Tensor) -> Tensor:
    """`real + imag * 1j`, from two tensors that broadcast."""
    _check_parts("complex", real, imag)
    shape = common_shape("complex", real._array.shape, array_of("complex", imag).shape)
    result = empty(shape, real.dtype.to_complex()._numpy)
    kernels.copy(result.real, real._array)
    kernels.copy(result.imag, imag._array)
    return record_joint("complex", result, _complex_backward, (real, imag))


def _complex_backward(grad: Tensor, wanted: Wanted) -> Grads:
    return grad.real, -grad.imag if wanted[1] else None


@autocast_float32
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """`abs * exp(angle * 1j)`, from two tensors that broadcast."""
    _check_parts("polar", abs, angle)
    common_shape("polar", abs._array.shape, array_of("polar", angle).shape)
    return complex(abs * angle.cos(), abs * angle.sin())


def real(input: Tensor) -> Tensor:
    """A view of the real parts. A real tensor is returned itself."""
    array = array_of("real", input)
    return record_view("real", array.real, pass_through, input) if input.is_complex() else input


def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    return record_view("imag", _complex_array("imag", input).imag, _imag_backward, input)


def _imag_backward(grad: Tensor) -> Tensor:
    return complex(grad.new_zeros(()), -grad)


def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a new tensor. A real tensor is returned itself."""
    array = array_of("conj", input)
    if array.dtype.kind != "c":
        return input
    return record("conj", kernels.conj(array), conj, input)


def conj_physical(input: Tensor) -> Tensor:
    """The same as `conj`."""
    array_of("conj_physical", input)
    return conj(input)


def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since `conj` leaves nothing to be done later."""
    array_of("resolve_conj", input)
    return input


def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose: (..., m, n) -> (..., n, m)."""
    if array_of("adjoint", input).ndim < 2:
        raise RuntimeError(f"adjoint: expected at least 2 dimensions, got {describe(input)}")
    return conj(input.transpose(-2, -1))


def angle(input: Tensor) -> Tensor:
    """Each element's argument, from -pi to pi."""
    input = as_floating("angle", input)
    return record("angle", kernels.angle(input._array), _angle_backward, input, input)


def _angle_backward(grad: Tensor, z: Tensor) -> Tensor:
    if not z.is_complex():
        return zeros_like(grad)
    return where(z == 0, 0, _imag_backward(grad) / where(z == 0, 1, z))


def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, or 0 at 0. For real numbers it is `sign`."""
    if array_of("sgn", input).dtype.kind != "c":
        return input.sign()
    nonzero = where(input == 0, 1, input)
    return where(input == 0, 0, nonzero / nonzero.abs())


def view_as_real(input: Tensor) -> Tensor:
    """A view of the real and imaginary parts: (...) -> (..., 2)."""
    array, part = _complex_array("view_as_real", input), input.dtype.to_real()
    pairs = retyped(array, part._numpy, (*array.shape, 2), (*array.strides, part.itemsize), 0)
    return record_view("view_as_real", pairs, lambda g: complex(g[..., 0], -g[..., 1]), input)


@autocast_float32
def view_as_complex(input: Tensor) -> Tensor:
    """A view of pairs of real and imaginary parts as complex numbers: (..., 2) -> (...)."""
    _check_parts("view_as_complex", input)
    array, dtype = input._array, input.dtype.to_complex()
    steps = [step for n, step in zip(array.shape, array.strides[:-1], strict=False) if n > 1]
    is_odd = any(count % dtype.itemsize for count in (byte_offset(array), *steps))
    if array.shape[-1:] != (2,) or (array.size and (array.strides[-1] != array.itemsize or is_odd)):
        raise RuntimeError(
            "view_as_complex: expected adjacent pairs in the last dimension, at even offsets; got"
            f" {describe(input)} with strides {list(input.stride())}"
        )
    numbers = retyped(array, dtype._numpy, array.shape[:-1], array.strides[:-1], 0)
    return record_view("view_as_complex", numbers, lambda grad: view_as_real(conj(grad)), input)
