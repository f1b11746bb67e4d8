"""The short-time Fourier transform and its inverse."""

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_each, check_inexact
from zgrad.ops.linalg.fourier import transform
from zgrad.ops.tensor.creation import ones
from zgrad.ops.tensor.elementwise.complex_numbers import view_as_real
from zgrad.ops.tensor.padding import pad
from zgrad.ops.tensor.sequences import arange


def _framing(
    op: str, input: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` elements."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    shape = (length,) if window is None else array_of(op, window).shape
    if hop < 1 or not 0 < length <= n_fft or shape != (length,):
        raise RuntimeError(
            f"{op}: expected hop_length >= 1 and a window of 1 to n_fft={n_fft} elements, as many"
            f" as win_length={length}; got {hop} and shape {list(shape)}"
        )
    window = ones(length, dtype=input.dtype.to_real()) if window is None else window
    return hop, pad(window, ((n_fft - length) // 2, (n_fft - length + 1) // 2))


def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The spectra of windows that are `hop_length` apart: ([batch,] time) -> (..., bins, frames).

    A real signal needs `return_complex`. With False, the two parts lie in a last dimension.
    """
    op = "stft"
    check_inexact(op, input)
    is_complex = input.is_complex() or (window is not None and window.is_complex())
    if return_complex is None and not is_complex:
        raise RuntimeError(f"{op}: a real input needs the argument return_complex")
    if input.ndim not in (1, 2) or input.size(-1) + center * (n_fft // 2 * 2) < n_fft:
        raise RuntimeError(f"{op}: expected ([batch,] time) with a window, got {describe(input)}")
    hop, window = _framing(op, input, n_fft, hop_length, win_length, window)
    if center:
        input = pad(input.unsqueeze(0), (n_fft // 2,) * 2, pad_mode).squeeze(0)
    frames, norm = input.unfold(-1, n_fft, hop) * window, "ortho" if normalized else None
    is_half = not is_complex if onesided is None else onesided
    spectra = transform(op, frames, None, (-1,), norm, False, "input" if is_half else None).mT
    return view_as_real(spectra) if return_complex is False else spectra


def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse of `stft`: complex ([batch,] bins, frames) -> ([batch,] time)."""
    op = "istft"
    if array_of(op, input).ndim not in (2, 3) or not input.is_complex() or not input.numel():
        raise RuntimeError(f"{op}: expected complex ([batch,] bins, frames), got {describe(input)}")
    bins, count = input.shape[-2:]
    is_half = bins != n_fft if onesided is None else onesided
    if bins != (n_fft // 2 + 1 if is_half else n_fft) or (is_half and return_complex):
        raise RuntimeError(f"{op}: {bins} bins do not fit n_fft={n_fft} and these options")
    hop, window = _framing(op, input, n_fft, hop_length, win_length, window)
    spectra = input.mT if return_complex else input.mT[..., : n_fft // 2 + 1]
    norm, real = "ortho" if normalized else None, None if return_complex else "output"
    frames = transform(op, spectra, (n_fft,), (-1,), norm, True, real) * window  # type: ignore[arg-type]
    places = (arange(count).unsqueeze(1) * hop + arange(n_fft)).flatten()
    total = n_fft + hop * (count - 1)
    start = center * (n_fft // 2)
    kept = slice(start, total - start if length is None else start + length)

    def overlapped(x: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-2], total).index_add(-1, places, x.flatten(-2))[..., kept]

    coverage = overlapped(window.square().expand(count, n_fft))
    gaps = f"{op}: the windows leave gaps, so the signal cannot be restored"
    check_each(coverage, lambda x: ~(abs(x) < 1e-11), gaps)
    return pad(overlapped(frames) / coverage, (0, 0 if length is None else length - len(coverage)))
