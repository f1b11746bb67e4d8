"""Discrete Fourier transforms, as in `torch.fft`.

The signal is first cut short or padded with zeros to `n`, or to the sizes `s`. `norm` says which
direction divides by its length: "backward" (the default), "forward", or with "ortho" each by the
square root.
"""

from collections.abc import Callable, Sequence

from zgrad.backends.dtypes import DType, float64
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import Device, array_of
from zgrad.ops.linalg.fourier import RealSide, transform
from zgrad.ops.shapes import Dims, new_shape, numpy_keywords, whole_number, wrap_dims
from zgrad.ops.tensor.creation import chosen_dtype
from zgrad.ops.tensor.sequences import arange

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "hfft2",
    "hfftn",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "ihfft2",
    "ihfftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

_Transform = Callable[..., Tensor]


def _family(
    name: str, inverse: bool, real: RealSide, summary: str
) -> tuple[_Transform, _Transform, _Transform]:
    """A transform along one dimension, along two, and along any number."""

    def one(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
        sizes = None if n is None else new_shape(name, (n,))
        return transform(name, input, sizes, whole_number(name, "dim", dim), norm, inverse, real)

    def several(op: str, default: Dims, where: str) -> _Transform:
        def function(
            input: Tensor,
            s: Sequence[int] | None = None,
            dim: Dims = default,
            norm: str | None = None,
        ) -> Tensor:
            return transform(op, input, s, dim, norm, inverse, real)

        function.__name__, function.__doc__ = op, f"`{name}` over {where}."
        return numpy_keywords(function)

    one.__name__, one.__doc__ = name, summary
    every = "the dimensions `dim`: by default the last `len(s)`, or else all"
    return (
        numpy_keywords(one),
        several(f"{name}2", (-2, -1), "two dimensions"),
        several(f"{name}n", None, every),
    )


fft, fft2, fftn = _family("fft", False, None, "A signal's spectrum: n -> n complex numbers.")
ifft, ifft2, ifftn = _family("ifft", True, None, "The inverse of `fft`.")
rfft, rfft2, rfftn = _family(
    "rfft", False, "input", "A real signal's spectrum without its mirror image: n -> n // 2 + 1."
)
irfft, irfft2, irfftn = _family(
    "irfft", True, "output", "The inverse of `rfft`: m -> n real numbers, by default 2 * (m - 1)."
)
hfft, hfft2, hfftn = _family(
    "hfft", False, "output", "The real spectrum of a Hermitian signal, from its first half."
)
ihfft, ihfft2, ihfftn = _family("ihfft", True, "input", "The inverse of `hfft`.")


def _frequencies(name: str, summary: str, cycles: Callable[[int], Tensor]) -> _Transform:
    def function(
        n: int,
        d: float = 1.0,
        *,
        dtype: DType | None = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        (count,), dtype = new_shape(name, (n,)), chosen_dtype(name, dtype, device)
        if not dtype._has_gradients:
            raise RuntimeError(f"{name}: expected a floating-point or complex dtype, got {dtype}")
        return (cycles(count).to(float64) / (count * d)).to(dtype).requires_grad_(requires_grad)

    function.__name__ = name
    function.__doc__ = f"The frequencies of {summary}, for `n` samples that lie `d` apart."
    return function


fftfreq = _frequencies("fftfreq", "`fft`", lambda n: ifftshift(arange(n) - n // 2))
rfftfreq = _frequencies("rfftfreq", "`rfft`", lambda n: arange(n // 2 + 1))


def _shifted(op: str, input: Tensor, dim: Dims, direction: int) -> Tensor:
    dims = wrap_dims(op, dim, array_of(op, input).ndim)
    shifts = [direction * (input.size(dim) // 2) for dim in dims]
    return input.roll(shifts, dims) if dims else input.clone()


def fftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """Move frequency zero to the middle of each of `dim`, or of every dimension."""
    return _shifted("fftshift", input, dim, 1)


def ifftshift(input: Tensor, dim: Dims = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted("ifftshift", input, dim, -1)
