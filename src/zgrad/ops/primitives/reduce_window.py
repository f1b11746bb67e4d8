"""XLA's reductions over sliding windows, and their transpose."""

from collections.abc import Sequence
from math import prod

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_choice, check_floats, check_same_dtype
from zgrad.ops.shapes import integers
from zgrad.ops.tensor.indexing.scattering import identity_of, written
from zgrad.ops.tensor.padding import pad_constant, padded_length
from zgrad.ops.tensor.sequences import arange
from zgrad.ops.tensor.views import slide, window_count

Padding = Sequence[Sequence[int]] | None


class _Windows:
    """XLA's description of the windows over every dimension of a tensor."""

    def __init__(
        self, op: str, input: Tensor, padding: Padding, *steps: Sequence[int] | None
    ) -> None:
        ndim = array_of(op, input).ndim
        lists = [(1,) * ndim if given is None else integers(op, (given,)) for given in steps]
        edges = [(0, 0)] * ndim if padding is None else [integers(op, (x,)) for x in padding]
        if (
            any(len(given) != ndim for given in (*lists, edges))
            or any(min(given, default=1) < 1 for given in lists)
            or any(len(pair) != 2 for pair in edges)
        ):
            raise RuntimeError(
                f"{op}: each dim of {describe(input)} needs a positive size, stride and dilation,"
                f" and a pair of paddings; got {list(map(list, lists))} and {padding}"
            )
        self.op = op
        self.sizes, self.strides, self.dilations, gaps = lists
        self.amounts = [(*pair, gap - 1) for pair, gap in zip(edges, gaps, strict=True)]
        self.spans = [
            (size - 1) * step + 1 for size, step in zip(self.sizes, self.dilations, strict=True)
        ]
        lengths = map(padded_length, input.shape, self.amounts)
        self.counts = tuple(map(window_count, lengths, self.spans, self.strides))

    def of(self, input: Tensor, filler: float) -> Tensor:
        """(..., elements of a window), with `filler` in the padding and in the gaps."""
        result = pad_constant(self.op, input, self.amounts, filler)
        for dim, (span, dilation) in enumerate(zip(self.spans, self.dilations, strict=True)):
            result = slide(result, dim, span, self.strides[dim])[..., ::dilation]
        return result.reshape(*self.counts, prod(self.sizes))


def reduce_window(
    input: Tensor,
    reduce: str,
    window: Sequence[int],
    stride: Sequence[int] | None = None,
    padding: Padding = None,
    *,
    input_dilation: Sequence[int] | None = None,
    window_dilation: Sequence[int] | None = None,
) -> Tensor:
    """Reduce each window that slides over a tensor. This is XLA's ReduceWindow.

    The padding and the gaps of `input_dilation` count as zeros in a mean, and do not count in the
    other reductions.

    Args:
        input: A tensor of any shape.
        reduce: "sum", "mean", "prod", "amax" or "amin".
        window: The size of a window in each dimension of `input`.
        stride: The step between windows in each dimension. The default is 1.
        padding: A pair (before, after) for each dimension. The default is no padding.
        input_dilation: The step between the input's elements in each dimension. The default is 1.
        window_dilation: The step between a window's elements in each dimension. The default is 1.

    Returns:
        A tensor with as many dimensions as `input`, and one element for each window.

    Example:
        >>> zgrad.primitives.reduce_window(zgrad.tensor([1, 5, 2, 4]), "amax", window=[2])
        tensor([5, 5, 4])
    """
    op = "reduce_window"
    check_choice(op, "reduce", reduce, ("sum", "mean", "prod", "amax", "amin"))
    if reduce == "mean":
        check_floats(op, input)
    windows = _Windows(op, input, padding, window, stride, window_dilation, input_dilation)
    elements = windows.of(input, identity_of(reduce, input.dtype))
    result: Tensor = getattr(elements, reduce)(-1)
    return result.to(input.dtype)


def select_and_scatter(
    input: Tensor,
    source: Tensor,
    select: str,
    window: Sequence[int],
    stride: Sequence[int] | None = None,
    padding: Padding = None,
) -> Tensor:
    """Send a value to the largest or the smallest element of each window.

    This is XLA's SelectAndScatter, the gradient of pooling by `reduce_window`. The first of equal
    elements is selected, and padding never is.

    Args:
        input: The tensor whose elements are compared.
        source: One value for each window, in the shape that `reduce_window` gives and in the dtype
            of `input`.
        select: "amax" or "amin".
        window: The size of a window in each dimension of `input`.
        stride: The step between windows in each dimension. The default is 1.
        padding: A pair (before, after) for each dimension. The default is no padding.

    Returns:
        A tensor in the shape of `input`. Each element is the sum of the values that were sent to
        it.

    Example:
        >>> x, source = zgrad.tensor([1, 5, 2, 4]), zgrad.tensor([10, 20, 40])
        >>> zgrad.primitives.select_and_scatter(x, source, "amax", window=[2])
        tensor([ 0, 30,  0, 40])
    """
    op = "select_and_scatter"
    check_choice(op, "select", select, ("amax", "amin"))
    check_same_dtype(op, input, source)
    windows = _Windows(op, input, padding, window, stride, None, None)
    if source.shape != windows.counts:
        raise RuntimeError(
            f"{op}: expected a source of shape {list(windows.counts)}, got {describe(source)}"
        )
    # Position 0 stands for the padding, and takes the sources of windows that hold nothing else.
    positions = windows.of(arange(1, input.numel() + 1).view(input.shape), 0)
    elements = windows.of(input.detach(), identity_of(select, input.dtype))
    is_best = (elements == getattr(elements, select)(-1, True)) | elements.isnan()
    chosen = positions.gather(-1, (is_best & (positions > 0)).argmax(-1, True)).squeeze(-1)
    result = written(op, source.new_zeros(input.numel() + 1), [chosen], source, True)
    return result[1:].view(input.shape)
