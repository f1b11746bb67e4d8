"""Sums, means and maxima of bags of embeddings."""

from zgrad.backends.storage import Array
from zgrad.core.interop import check_values
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_choice, check_floats, checked_positions
from zgrad.ops.nn.embedding import embedding
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.indexing.scattering import combined
from zgrad.ops.tensor.searching import searchsorted
from zgrad.ops.tensor.sequences import arange

_OP = "embedding_bag"


def _check_offsets(offsets: Array) -> None:
    if offsets[:1].any() or (offsets[1:] < offsets[:-1]).any():
        raise RuntimeError(f"{_OP}: offsets must start at 0 and never fall")


def _bags(input: Tensor, offsets: Tensor | None, has_end: bool) -> tuple[Tensor, int]:
    """Each index's bag, and the number of bags."""
    if array_of(_OP, input).ndim == 2 and offsets is None:
        return arange(len(input)).repeat_interleave(input.size(1)), len(input)
    if input.ndim != 1 or offsets is None or array_of(_OP, offsets).ndim != 1:
        raise ValueError(
            f"{_OP}: expected a matrix, or a vector with offsets; got {describe(input)}"
        )
    starts = checked_positions(_OP, offsets, len(input) + 1, f"offsets into {describe(input)}")
    check_values(_check_offsets, starts)
    return searchsorted(starts, arange(len(input)), right=True) - 1, len(starts) - has_end


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` that each bag names: (bags, width).

    A bag is a row of `input`, or the part of a vector that starts at one of the `offsets`.
    `padding_idx` is left out, and an empty bag gives zeros.
    """
    check_floats(_OP, weight, per_sample_weights)
    check_choice(_OP, "mode", mode, ("sum", "mean", "max"))
    bags, count = _bags(input, offsets, include_last_offset)
    indices = input.flatten()
    options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
    rows = widened(embedding(indices, weight, *options))
    if per_sample_weights is not None:
        if mode != "sum" or per_sample_weights.shape != input.shape:
            raise ValueError(
                f'{_OP}: per_sample_weights need mode="sum" and the shape of the input'
            )
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:  # it goes to one more bag, which is dropped
        bags = bags.masked_fill(indices == padding_idx % len(weight), count)
    blank, how = rows.new_zeros(count + 1, rows.size(1)), "amax" if mode == "max" else mode
    return combined(_OP, blank, [bags], rows, how, include_self=False)[:count].to(weight.dtype)
