"""Convolution over 1, 2 and 3 axes.

A convolution, its transpose and its weight's gradient are each linear in two of the same three
tensors. So each one's gradients are the other two, to any order.
"""

from collections.abc import Callable, Sequence

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.storage import Shape
from zgrad.backends.windows import Axis, Window
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Output, Wanted, needed_by, record_joint, wrap_all
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.autocasting import autocast_low, lowered
from zgrad.ops.checks import array_of, array_or_none, check_choice, check_floats, check_same_dtype
from zgrad.ops.nn.activations import RULES
from zgrad.ops.nn.spatial import windows
from zgrad.ops.shapes import integers, whole_number, wrap_dims


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int, relu: bool = False
) -> Tensor:
    """Convolve a batch that has been checked."""
    y = kernels.convolution(x._array, weight._array, array_or_none(bias), window, groups, relu)
    saved = needed_by(weight, x), needed_by(x, weight), Output(y) if relu else None, window, groups
    return record_joint("convolution", y, _convolve_backward, (x, weight, bias), *saved)


def _convolve_backward(
    grad: Tensor,
    wanted: Wanted,
    x: Tensor,
    weight: Tensor,
    rectified: Tensor | None,
    window: Window,
    groups: int,
) -> Grads:
    if rectified is not None:
        grad = RULES["relu"][0](grad, rectified)
    grad_bias = windows.channel_sums(grad) if wanted[2] else None
    if grad_mode.enabled:
        grad_x = _transposed(grad, weight, None, window, groups) if wanted[0] else None
        return grad_x, _weight_gradient(grad, x, window, groups) if wanted[1] else None, grad_bias
    operands = x._array if wanted[1] else None, weight._array if wanted[0] else None
    grads = kernels.convolution_backward(grad._array, *operands, window, groups)
    return *wrap_all(grads), grad_bias


def _transposed(
    y: Tensor, weight: Tensor, bias: Tensor | None, window: Window, groups: int
) -> Tensor:
    x = kernels.convolution_transposed(y._array, weight._array, array_or_none(bias), window, groups)
    saved = needed_by(weight, y), needed_by(y, weight), window, groups
    return record_joint("conv_transpose", x, _transposed_backward, (y, weight, bias), *saved)


def _transposed_backward(
    grad: Tensor, wanted: Wanted, y: Tensor, weight: Tensor, window: Window, groups: int
) -> Grads:
    return (
        convolve(grad, weight, None, window, groups) if wanted[0] else None,
        _weight_gradient(y, grad, window, groups) if wanted[1] else None,
        windows.channel_sums(grad) if wanted[2] else None,
    )


def _weight_gradient(y: Tensor, x: Tensor, window: Window, groups: int) -> Tensor:
    _, sums = kernels.convolution_backward(y._array, x._array, None, window, groups)
    assert sums is not None
    result = wrap(sums).to(x.dtype)._array
    saved = needed_by(x, y), needed_by(y, x), window, groups
    return record_joint("conv_weight", result, _weight_gradient_backward, (y, x), *saved)


def _weight_gradient_backward(
    grad: Tensor, wanted: Wanted, y: Tensor, x: Tensor, window: Window, groups: int
) -> Grads:
    return (
        convolve(x, grad, None, window, groups) if wanted[0] else None,
        _transposed(y, grad, None, window, groups) if wanted[1] else None,
    )


def check_operands(
    op: str,
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    transposed: bool = False,
) -> tuple[Shape, Shape]:
    """The lengths of the input's axes, and of the weight's."""
    sizes = windows.image_sizes(op, input, axes)
    (check_same_dtype if input.dtype is dtypes.int64 else check_floats)(op, input, weight, bias)
    shape = array_of(op, weight).shape
    if whole_number(op, "groups", groups) < 1:
        raise RuntimeError(f"{op}: groups must be positive, got {groups}")
    if len(shape) != axes + 2 or 0 in shape[2:] or shape[0] < groups or shape[0] % groups:
        raise RuntimeError(
            f"{op}: expected a weight of {axes + 2} dimensions that is not empty, and whose first"
            f" divides into {groups} groups; got shape {list(shape)}"
        )
    inputs, outputs = (shape[1] * groups, shape[0])[:: -1 if transposed else 1]
    if input._array.shape[-axes - 1] != inputs or 0 in sizes:
        raise RuntimeError(
            f"{op}: a weight of shape {list(shape)} in {groups} groups needs {inputs} input"
            f" channels and no empty axis, got shape {list(input.shape)}"
        )
    if bias is not None and bias._array.shape != (outputs,):
        raise RuntimeError(f"{op}: expected a bias of shape [{outputs}], got {list(bias.shape)}")
    return sizes, shape[2:]


Padding = str | windows.PerAxis


def padding_pairs(
    op: str, padding: Padding, taps: Shape, stride: windows.PerAxis, dilation: windows.PerAxis
) -> list[tuple[int, int]]:
    """The padding before and after each axis. If "same" needs an odd amount, more goes after."""
    axes = len(taps)
    if not isinstance(padding, str):
        return windows.both_sides(op, padding, axes)
    check_choice(op, "padding", padding, ("valid", "same"))
    if padding == "valid":
        return [(0, 0)] * axes
    if max(windows.per_axis(op, "stride", stride, axes)) > 1:
        raise ValueError(f"{op}: padding='same' needs a stride of 1, got {stride}")
    gaps = windows.per_axis(op, "dilation", dilation, axes)
    totals = [(count - 1) * gap for count, gap in zip(taps, gaps, strict=True)]
    return [(total // 2, total - total // 2) for total in totals]


def checked_window(
    op: str,
    axes: int,
    operands: tuple[Tensor, Tensor, Tensor | None],
    stride: windows.PerAxis,
    padding: Padding,
    dilation: windows.PerAxis,
    groups: int,
) -> Window:
    sizes, taps = check_operands(op, axes, *operands, groups)
    pairs = padding_pairs(op, padding, taps, stride, dilation)
    return windows.sliding_window(op, sizes, taps, stride, dilation, pairs)


def axes_of(op: str, x: Tensor, weight: Tensor) -> int:
    axes = array_of(op, weight).ndim - 2
    if not 1 <= axes <= 3:
        raise RuntimeError(
            f"{op}: expected a weight of 3 to 5 dimensions, got {list(weight.shape)}"
        )
    if array_of(op, x).ndim != axes + 2:
        raise RuntimeError(f"{op}: shapes {list(x.shape)} and {list(weight.shape)} differ in rank")
    return axes


def _convolution(axes: int) -> Callable[..., Tensor]:
    op = f"conv{axes}d"

    def conv(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: windows.PerAxis = 1,
        padding: Padding = 0,
        dilation: windows.PerAxis = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide filters over the input, and take a weighted sum at each place.

        `conv1d`, `conv2d` and `conv3d` differ only in the number of axes that `sizes` and `taps`
        have. Along each axis, the new size is `(size + 2 * padding - dilation * (taps - 1) - 1) //
        stride + 1`.

        Args:
            input: A tensor of shape (batch, inputs, *sizes). The batch may be left out.
            weight: The filters, of shape (outputs, inputs / groups, *taps).
            bias: A vector of shape (outputs,), or None.
            stride: The step between windows, as one number or one for each axis.
            padding: The number of zeros on both sides, as one number or one for each axis. "valid"
                means none, and "same" keeps the sizes.
            dilation: The step between a filter's taps, as one number or one for each axis.
            groups: The number of groups into which the channels are divided. A filter sees only the
                inputs of its own group.

        Returns:
            A tensor of shape (batch, outputs, *new_sizes).

        Example:
            >>> image = zgrad.arange(9.0).view(1, 1, 3, 3)
            >>> F.conv2d(image, zgrad.ones(1, 1, 2, 2))
            tensor([[[[ 8., 12.],
                      [20., 24.]]]])
        """
        if context.autocast:
            input, weight, bias = lowered((input, weight, bias))
        window = checked_window(op, axes, (input, weight, bias), stride, padding, dilation, groups)
        return windows.as_batch(
            lambda x: convolve(x, weight, bias, window, groups), input, axes + 2
        )

    conv.__name__ = conv.__qualname__ = op
    return conv


def _transposed_convolution(axes: int) -> Callable[..., Tensor]:
    op = f"conv_transpose{axes}d"

    def conv_transpose(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: windows.PerAxis = 1,
        padding: windows.PerAxis = 0,
        output_padding: windows.PerAxis = 0,
        groups: int = 1,
        dilation: windows.PerAxis = 1,
    ) -> Tensor:
        """The transpose of a convolution with `weight` (inputs, outputs / groups, taps...).

        ([batch], inputs, ...) -> ([batch], outputs, ...). Several lengths convolve to the input's;
        `output_padding` adds to the shortest of them.
        """
        if context.autocast:
            input, weight, bias = lowered((input, weight, bias))
        sizes, taps = check_operands(op, axes, input, weight, bias, groups, transposed=True)
        window = []
        for size, count, step, gap, before, extra in zip(
            sizes,
            taps,
            windows.per_axis(op, "stride", stride, axes),
            windows.per_axis(op, "dilation", dilation, axes),
            windows.per_axis(op, "padding", padding, axes, 0),
            windows.per_axis(op, "output_padding", output_padding, axes, 0),
            strict=True,
        ):
            length = (size - 1) * step + (count - 1) * gap + 1 - 2 * before + extra
            if extra >= max(step, gap):
                raise RuntimeError(
                    f"{op}: output_padding must be less than the stride or the dilation, got"
                    f" {output_padding} with {stride} and {dilation}"
                )
            if length < 1:
                raise RuntimeError(
                    f"{op}: padding {padding} leaves nothing of an input of {list(sizes)} and a"
                    f" window of {list(taps)}"
                )
            window.append(Axis(length, size, count, step, gap, before))
        return windows.as_batch(
            lambda y: _transposed(y, weight, bias, tuple(window), groups), input, axes + 2
        )

    conv_transpose.__name__ = conv_transpose.__qualname__ = op
    return conv_transpose


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))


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
    stride: windows.PerAxis = 1,
    padding: int | Sequence[int | Sequence[int]] = 0,
    dilation: windows.PerAxis = 1,
    input_dilation: windows.PerAxis = 1,
    groups: int = 1,
    batch_groups: int = 1,
    input_dims: Sequence[int] | None = None,
    weight_dims: Sequence[int] | None = None,
    output_dims: Sequence[int] | None = None,
) -> Tensor:
    """Apply XLA's general convolution, which allows uneven padding and a dilated input.

    The shapes below are those of the default order of dimensions.

    Args:
        input: Floats of shape (batch, inputs, *sizes).
        weight: The filters, of shape (outputs, inputs / groups, *taps).
        bias: A vector of shape (outputs,), or None.
        stride: The step between windows, as one number or one for each axis.
        padding: One number, or for each axis a number or a pair (before, after). It is applied
            after `input_dilation`, and a negative amount crops.
        dilation: The step between a filter's taps, as one number or one for each axis.
        input_dilation: The step between the input's elements, whose gaps are filled with zeros.
        groups: The number of groups into which the channels are divided. A filter sees only the
            inputs of its own group.
        batch_groups: The number of runs into which the batch is cut. Each run gets its share of the
            filters, so the result's batch is as long as one run. It needs `groups=1`.
        input_dims: Where `input` has its batch, its channels and each of its axes. For images with
            their channels last, this is (0, 3, 1, 2).
        weight_dims: Where `weight` has its outputs, its inputs and each of its axes.
        output_dims: Where the result is to have its batch, its channels and each of its axes.

    Returns:
        A tensor of shape (batch / batch_groups, outputs, *new_sizes).

    Example:
        >>> x, weight = zgrad.tensor([[[1.0, 2.0, 3.0]]]), zgrad.ones(1, 1, 2)
        >>> F.conv_general(x, weight, padding=[(1, 0)])
        tensor([[[1., 3., 5.]]])
        >>> F.conv_general(x, weight, input_dilation=2)
        tensor([[[1., 2., 2., 3.]]])
    """
    op = "conv_general"
    axes = axes_of(op, input, weight)
    x = input.permute(_order(op, input_dims, input.ndim))
    weight = weight.permute(_order(op, weight_dims, x.ndim))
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

    gaps = windows.per_axis(op, "input_dilation", input_dilation, axes)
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
    window = windows.sliding_window(op, sizes, taps, stride, dilation, pairs)
    y = convolve(x, weight, bias, window, groups)
    return y if output_dims is None else y.movedim(tuple(range(y.ndim)), places).contiguous()
