"""XLA's convolution, in terms of the ordinary one."""

from collections.abc import Sequence

from zgrad.autograd.ops.checks import array_of, integers, whole_number, wrap_dims
from zgrad.autograd.ops.convolution import axes_of, check_operands, convolve
from zgrad.autograd.ops.geometry import PerAxis, per_axis, sliding_window
from zgrad.autograd.ops.precision import autocast_low
from zgrad.autograd.tensor import Tensor
from zgrad.backends.storage import Shape


def _order(op: str, dims: Sequence[int] | None, ndim: int) -> Shape:
    order = wrap_dims(op, dims, ndim)
    if len(order) != ndim:
        raise RuntimeError(f"{op}: an order must list each of {ndim} dimensions, got {dims}")
    return order


@autocast_low
def conv_general(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: PerAxis = 1,
    input_dilation: PerAxis = 1,
    groups: int = 1,
    batch_groups: int = 1,
    input_dims: Sequence[int] | None = None,
    weight_dims: Sequence[int] | None = None,
    output_dims: Sequence[int] | None = None,
) -> Tensor:
    """XLA's general convolution of (batch, inputs, ...) with (outputs, inputs / groups, taps...).

    `input_dilation` spaces the input's elements with zeros. Then comes the `padding`: for each axis
    a number or a pair (before, after), which crops if it is negative. `batch_groups` cuts the batch
    into that many runs and gives each its share of the filters, so the result's batch is one run.
    Each of the `_dims` says where that tensor has the dimensions named above, if in another order:
    (0, 3, 1, 2) is for images with their channels last.
    """
    op = "conv_general"
    axes, x = axes_of(op, weight), input
    if array_of(op, x).ndim != axes + 2:
        raise RuntimeError(f"{op}: shapes {list(x.shape)} and {list(weight.shape)} differ in rank")
    x, weight = (
        x.permute(_order(op, input_dims, x.ndim)),
        weight.permute(_order(op, weight_dims, x.ndim)),
    )
    places = _order(op, output_dims, x.ndim)
    if whole_number(op, "batch_groups", batch_groups) != 1:
        if batch_groups < 1 or len(x) % batch_groups or groups != 1:
            raise RuntimeError(
                f"{op}: batch_groups must divide the batch of {len(x)} and needs groups=1, got"
                f" {batch_groups} and groups={groups}"
            )
        runs = x.reshape(batch_groups, len(x) // batch_groups, *x.shape[1:])
        x, groups = runs.transpose(0, 1).flatten(1, 2), batch_groups
    sizes, taps = check_operands(op, axes, x, weight, bias, groups)

    gaps = per_axis(op, "input_dilation", input_dilation, axes)
    if max(gaps) > 1:
        sizes = tuple((size - 1) * gap + 1 for size, gap in zip(sizes, gaps, strict=True))
        spaced = x.new_zeros((*x.shape[:2], *sizes))
        spaced[(..., *(slice(None, None, gap) for gap in gaps))] = x
        x = spaced
    sides = padding if isinstance(padding, Sequence) else [padding] * axes
    amounts = [integers(op, (side,)) for side in sides]
    if len(amounts) != axes or any(len(side) not in (1, 2) for side in amounts):
        raise RuntimeError(
            f"{op}: padding needs a number or a pair for each of {axes} axes, got {padding!r}"
        )
    pairs = [(side[0], side[-1]) for side in amounts]
    y = convolve(x, weight, bias, sliding_window(op, sizes, taps, stride, dilation, pairs), groups)
    return y if output_dims is None else y.movedim(tuple(range(y.ndim)), places).contiguous()
