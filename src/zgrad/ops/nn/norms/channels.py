"""Norms of (batch, channels, ...) whose weight and bias have a value for each channel."""

from math import prod

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.storage import Array, Shape
from zgrad.core.grad_mode import grad_mode, no_grad
from zgrad.core.tape import Grads, Output, Wanted, record_joint, wrap_all
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.autocasting import lowered
from zgrad.ops.checks import array_or_none, check_floats
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.activations import RULES
from zgrad.ops.nn.norms.rows import standardized
from zgrad.ops.nn.spatial.convolution import Padding, axes_of, checked_window, convolve
from zgrad.ops.nn.spatial.windows import PerAxis, along_channels
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.joining import stack

MaybeTensor = Tensor | None
Running = tuple[Tensor, Tensor] | None  # the running mean and variance


def _channels(op: str, input: Tensor) -> int:
    check_floats(op, input)
    if input.ndim < 2:
        raise RuntimeError(f"{op}: expected (batch, channels, ...), got shape {list(input.shape)}")
    return int(input.shape[1])


def _check_per_channel(op: str, input: Tensor, channels: int, *vectors: MaybeTensor) -> None:
    for vector in vectors:
        if vector is None:
            continue
        # A half-precision input may have float32 parameters.
        if not (input.dtype in dtypes.HALVES and getattr(vector, "dtype", None) is dtypes.float32):
            check_floats(op, input, vector)
        if vector._array.shape != (channels,):
            raise RuntimeError(
                f"{op}: weight, bias and running statistics must have shape [{channels}], got"
                f" {list(vector.shape)}"
            )


def _running(op: str, mean: MaybeTensor, variance: MaybeTensor, measured: bool) -> Running:
    if mean is None and variance is None and measured:
        return None
    if mean is None or variance is None:
        unless = ", or neither" if measured else " unless it is training"
        raise RuntimeError(f"{op}: needs both running_mean and running_var{unless}")
    if grad_mode.enabled and (mean.requires_grad or variance.requires_grad):
        raise RuntimeError(f"{op}: running_mean and running_var cannot require grad")
    return mean, variance


def _check_count(op: str, count: int, shape: Shape) -> None:
    if count == 1:
        raise ValueError(f"{op}: a variance needs more than 1 value, got shape {list(shape)}")


def _update(running: Running, stats: Tensor, count: int, momentum: float) -> None:
    """`stats` (channels, 2) are of `count` values each. The running variance is unbiased."""
    if running is not None:
        with no_grad():
            running[0].mul_(1 - momentum).add_(stats[:, 0], alpha=momentum)
            running[1].mul_(1 - momentum).add_(stats[:, 1], alpha=momentum * count / (count - 1))


def _affine(x: Tensor, weight: MaybeTensor, bias: MaybeTensor) -> Tensor:
    x = x if weight is None else x * along_channels(weight, x.ndim)
    return x if bias is None else x + along_channels(bias, x.ndim)


def _of_nothing(x: Tensor, weight: MaybeTensor, bias: MaybeTensor) -> Tensor:
    return _affine(x.clone(), weight, bias).to(x.dtype)


def _batch_norm(
    op: str,
    x: Tensor,
    running: Running,
    weight: MaybeTensor,
    bias: MaybeTensor,
    measured: bool,
    momentum: float,
    eps: float,
    relu: bool = False,
) -> Tensor:
    if not x._array.size:
        return _of_nothing(x, weight, bias)
    count = x._array.size // x._array.shape[1]
    if measured:
        _check_count(op, count, x._array.shape)
    given = stack(running, 1)._array if running and not measured else None
    y, stats = kernels.batch_norm(
        x._array, array_or_none(weight), array_or_none(bias), given, eps, relu
    )
    if stats is not None:
        _update(running, wrap(stats), count, momentum)
    saved = x, weight, stats if measured else given, Output(y) if relu else None, eps, measured
    return record_joint(op, y, _batch_norm_backward, (x, weight, bias), *saved)


def _batch_norm_composed(x: Tensor, weight: MaybeTensor, given: MaybeTensor, eps: float) -> Tensor:
    if given is None:
        return _affine(standardized(x, (0, *range(2, x.ndim)), eps), weight, None)
    centered = _affine(x, None, -given[:, 0])
    return _affine(_affine(centered, (widened(given[:, 1]) + eps).rsqrt(), None), weight, None)


def _bias_gradient(grad: Tensor) -> Tensor:
    """With the channels last, the engine sums it over all the rest."""
    return grad.movedim(1, -1)


def _batch_norm_backward(
    grad: Tensor,
    wanted: Wanted,
    x: Tensor,
    weight: MaybeTensor,
    stats: Array,
    rectified: MaybeTensor,
    eps: float,
    measured: bool,
) -> Grads:
    if not grad_mode.enabled:
        operands = grad._array, x._array, array_or_none(weight), stats, array_or_none(rectified)
        return wrap_all(kernels.batch_norm_backward(*operands, eps, measured, *wanted))
    if rectified is not None:
        grad = RULES["relu"][0](grad, rectified)
    options = None if measured else wrap(stats), eps
    grads = differentiate(_batch_norm_composed, grad, wanted[:2], (x, weight), *options)
    return *grads, _bias_gradient(grad)


def batch_norm(
    input: Tensor,
    running_mean: MaybeTensor,
    running_var: MaybeTensor,
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of (batch, channels, ...), then scale and shift it.

    While `training`, it uses the batch's own statistics, and moves the running ones towards those
    by `momentum`. Otherwise it uses the running ones.
    """
    op = "batch_norm"
    _check_per_channel(op, input, _channels(op, input), running_mean, running_var, weight, bias)
    running = _running(op, running_mean, running_var, training)
    return _batch_norm(op, input, running, weight, bias, bool(training), momentum, eps)


def conv_batch_norm_relu(
    input: Tensor,
    weight: Tensor,
    running_mean: MaybeTensor,
    running_var: MaybeTensor,
    norm_weight: MaybeTensor = None,
    norm_bias: MaybeTensor = None,
    *,
    bias: MaybeTensor = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Apply a convolution over one to three axes, then `batch_norm`, and then ReLU.

    With running statistics this is one kernel, because the norm is folded into the filters. In
    training, the statistics need the whole convolution first, and the norm and the ReLU then share
    a second kernel.

    Args:
        input: Floats of shape (batch, inputs, *sizes).
        weight: The filters, of shape (outputs, inputs / groups, *taps).
        running_mean: The running mean of each channel, of shape (outputs,). It may be None in
            training.
        running_var: The running variance, which is given or left out with `running_mean`.
        norm_weight: The norm's factors, of shape (outputs,), or None.
        norm_bias: The norm's offsets, of shape (outputs,), or None.
        bias: The convolution's bias, of shape (outputs,), or None.
        training: Whether to use the batch's own statistics, and update the running ones in place.
        momentum: The share of the batch's statistics in each update.
        eps: A small number that is added to the variance.
        stride: The step between windows, as one number or one for each axis.
        padding: The number of zeros on both sides of each axis, or "valid" or "same".
        dilation: The step between a filter's taps, as one number or one for each axis.
        groups: The number of groups into which the channels are divided. A filter sees only the
            inputs of its own group.

    Returns:
        A tensor of shape (batch, outputs, *new_sizes).

    Example:
        >>> x, weight = zgrad.tensor([[[1.0, 2.0, 5.0]]]), zgrad.ones(1, 1, 2)  # sums of 3 and 7
        >>> mean, variance = zgrad.tensor([4.0]), zgrad.tensor([4.0])
        >>> F.conv_batch_norm_relu(x, weight, mean, variance)
        tensor([[[0.0000, 1.5000]]])
    """
    op = "conv_batch_norm_relu"
    if context.autocast:
        input, weight, bias = lowered((input, weight, bias))
    check_floats(op, input)
    axes = axes_of(op, input, weight)
    window = checked_window(op, axes, (input, weight, bias), stride, padding, dilation, groups)
    _check_per_channel(op, input, len(weight), running_mean, running_var, norm_weight, norm_bias)
    running = _running(op, running_mean, running_var, training)
    if training or running is None:
        y = convolve(input, weight, bias, window, groups)
        return _batch_norm(op, y, running, norm_weight, norm_bias, True, momentum, eps, relu=True)
    scale = (widened(running[1]) + eps).rsqrt()
    scale = scale if norm_weight is None else scale * norm_weight
    shift = scale * (-running[0] if bias is None else bias - running[0])
    shift = shift if norm_bias is None else shift + norm_bias
    folded = (weight * along_channels(scale, weight.ndim + 1)).to(input.dtype)
    return convolve(input, folded, shift.to(input.dtype), window, groups, relu=True)


def _group_norm(
    op: str, x: Tensor, groups: int, weight: MaybeTensor, bias: MaybeTensor, eps: float
) -> tuple[Tensor, Tensor]:
    """The result, and the statistics (batch, groups, 2)."""
    y, stats = kernels.group_norm(x._array, array_or_none(weight), array_or_none(bias), groups, eps)
    saved = x, weight, stats, eps
    return record_joint(op, y, _group_norm_backward, (x, weight, bias), *saved), wrap(stats)


def _group_norm_composed(x: Tensor, weight: MaybeTensor, groups: int, eps: float) -> Tensor:
    unit = standardized(x.reshape(len(x), groups, -1), (2,), eps)
    return _affine(unit.reshape(x.shape), weight, None)


def _group_norm_backward(
    grad: Tensor, wanted: Wanted, x: Tensor, weight: MaybeTensor, stats: Array, eps: float
) -> Grads:
    if grad_mode.enabled:
        options = stats.shape[1], eps
        grads = differentiate(_group_norm_composed, grad, wanted[:2], (x, weight), *options)
        return *grads, _bias_gradient(grad)
    operands = grad._array, x._array, array_or_none(weight), stats
    return wrap_all(kernels.group_norm_backward(*operands, eps, *wanted))


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each item's groups of channels, then scale and shift each channel."""
    op = "group_norm"
    channels = _channels(op, input)
    _check_per_channel(op, input, channels, weight, bias)
    if whole_number(op, "num_groups", num_groups) < 1 or channels % num_groups:
        raise RuntimeError(
            f"{op}: cannot cut the channels of shape {list(input.shape)} into {num_groups} groups"
        )
    if not input._array.size:
        return _of_nothing(input, weight, bias)
    _check_count(op, input._array.size // num_groups, input._array.shape)
    return _group_norm(op, input, num_groups, weight, bias, eps)[0]


def instance_norm(
    input: Tensor,
    running_mean: MaybeTensor = None,
    running_var: MaybeTensor = None,
    weight: MaybeTensor = None,
    bias: MaybeTensor = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """`batch_norm` of each item on its own. The running statistics follow the items' average."""
    op = "instance_norm"
    channels = _channels(op, input)
    _check_per_channel(op, input, channels, running_mean, running_var, weight, bias)
    running = _running(op, running_mean, running_var, use_input_stats)
    if not use_input_stats or not input._array.size:
        return _batch_norm(op, input, running, weight, bias, False, momentum, eps)
    count = prod(input._array.shape[2:])
    _check_count(op, count, input._array.shape)
    y, stats = _group_norm(op, input, channels, weight, bias, eps)
    if running is not None:
        _update(running, stats.mean(0), count, momentum)
    return y
