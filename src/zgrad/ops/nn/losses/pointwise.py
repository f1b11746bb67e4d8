"""Losses that compare each element with its own target. `reduction` is "mean", "sum" or "none"."""

import functools
import math
import warnings
from collections.abc import Callable

from zgrad.backends.dtypes import finfo
from zgrad.backends.storage import Array
from zgrad.core.interop import check_values
from zgrad.core.tape import Grads, Wanted, record_joint
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.nn.activations import logsigmoid
from zgrad.ops.nn.losses.reduction import elementwise_loss, reduced
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import check_broadcasts_to
from zgrad.ops.tensor.elementwise.comparison import where


def regression_loss(
    op: str,
    penalty: Callable[[Tensor], Tensor],
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    *,
    weighted_mean: bool = True,
) -> Tensor:
    """A penalty on each error, times `weight`. A `weighted_mean` divides by the weights' sum."""
    if weight is not None and array_of(op, weight).shape != array_of(op, input).shape:
        raise ValueError(
            f"{op}: weight must have the input's shape {list(input.shape)}, got {describe(weight)}"
        )

    def formula(x: Tensor, y: Tensor) -> Tensor:
        losses = _weighted(penalty(x - y), weight)
        if weight is None or reduction != "mean" or not weighted_mean:
            return losses
        return reduced(losses, reduction, weight)

    loss = elementwise_loss(op, formula, input, target, reduction)
    if input.shape != target.shape:
        shapes = f"{list(input.shape)} and {list(target.shape)}"
        warnings.warn(f"{op}: shapes {shapes} differ, and are broadcast", stacklevel=3)
    return loss


def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """Compute the squared error, `(input - target) ** 2`.

    Args:
        input: The predictions, as floats of any shape.
        target: The right values, in the same shape.
        reduction: "mean" or "sum" for one number, or "none" for each loss on its own.
        weight: A weight for each element, in the shape of `input`, or None. The mean is then a
            weighted one.

    Returns:
        A 0-d tensor, or with `reduction="none"` one in the shape of `input`.

    Example:
        >>> F.mse_loss(zgrad.tensor([1.0, 5.0]), zgrad.tensor([0.0, 2.0]))
        tensor(5.)
    """
    return regression_loss("mse_loss", lambda error: error**2, input, target, reduction, weight)


def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """`|input - target|`. With `weight`, in the input's shape, the mean is a weighted one."""
    return regression_loss("l1_loss", abs, input, target, reduction, weight)


def _huber(error: Tensor, delta: float) -> Tensor:
    limited = error.clamp(-delta, delta)
    return limited * (error - 0.5 * limited)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared error up to an error of `delta`, and linear beyond that; times `weight`."""
    if not delta > 0:
        raise RuntimeError(f"huber_loss: delta must be positive, got {delta}")
    penalty = functools.partial(_huber, delta=delta)
    return regression_loss(
        "huber_loss", penalty, input, target, reduction, weight, weighted_mean=False
    )


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss(delta=beta) / beta`, which for `beta=0` is `l1_loss`."""
    if not beta >= 0:
        raise RuntimeError(f"smooth_l1_loss: beta cannot be negative, got {beta}")

    def penalty(error: Tensor) -> Tensor:
        return _huber(error, beta) / beta if beta else error.abs()

    return regression_loss("smooth_l1_loss", penalty, input, target, reduction)


def _check_binary(op: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    check_floats(op, input)
    check_floats(op, target)
    if input.shape != target.shape:
        raise ValueError(
            f"{op}: the target must have the input's shape {list(input.shape)},"
            f" got {list(target.shape)}"
        )
    for weight in weights:
        if weight is not None:
            check_broadcasts_to(op, array_of(op, weight).shape, input._array.shape)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight


@autocast_float32
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The cross-entropy of probabilities, whose logarithms count as at least -100."""
    op = "binary_cross_entropy"
    _check_binary(op, input, target, weight)
    check_floats(op, input, target)

    def check_chances(*operands: Array) -> None:
        for name, x in zip(("input", "target"), operands, strict=True):
            if not ((x >= 0) & (x <= 1)).all():
                raise RuntimeError(f"{op}: every element of the {name} must be between 0 and 1")

    check_values(check_chances, input, target)

    def formula(p: Tensor, y: Tensor) -> Tensor:
        log_p, log_q = _limited_logs(p.detach())
        losses = (y.detach() - 1) * log_q - y.detach() * log_p
        return _weighted(record_joint(op, losses._array, _binary_backward, (p, y), p, y), weight)

    return elementwise_loss(op, formula, input, target, reduction)


def _limited_logs(p: Tensor) -> tuple[Tensor, Tensor]:
    return p.log().clamp(min=-100), (-p).log1p().clamp(min=-100)


def _binary_backward(grad: Tensor, wanted: Wanted, p: Tensor, y: Tensor) -> Grads:
    """A prediction that is certain and wrong gets a large gradient, not an infinite one."""
    spread = (1 - p) * p
    spread = where(spread == 0, 1e-12, spread.clamp(min=finfo(p.dtype).tiny))
    grad_p = grad * ((p - y) / spread) if wanted[0] else None
    if not wanted[1]:
        return grad_p, None
    log_p, log_q = _limited_logs(p)
    return grad_p, grad * (log_q - log_p)


@autocast_float32
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Compute the binary cross-entropy of `sigmoid(input)`, accurately even for large logits.

    Args:
        input: The logits, as floats of any shape.
        target: Floats from 0 to 1, in the same shape.
        weight: A factor for each loss, which broadcasts to the input, or None.
        reduction: "mean" or "sum" for one number, or "none" for each loss on its own.
        pos_weight: A factor for the positive term, which broadcasts to the input, or None. A value
            above 1 favours recall.

    Returns:
        A 0-d tensor, or with `reduction="none"` one in the shape of `input`.

    Example:
        >>> logits, target = zgrad.tensor([0.0, 2.0, -2.0]), zgrad.ones(3)
        >>> F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        tensor([0.6931, 0.1269, 2.1269])
    """
    op = "binary_cross_entropy_with_logits"
    _check_binary(op, input, target, weight, pos_weight)

    def formula(x: Tensor, y: Tensor) -> Tensor:
        losses = (y - 1) * logsigmoid(-x) - _weighted(y, pos_weight) * logsigmoid(x)
        return _weighted(losses, weight)

    return elementwise_loss(op, formula, input, target, reduction).to(target.dtype)


def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`target * (log(target) - input)`. "batchmean" divides the sum by the first size."""
    check_choice("kl_div", "reduction", reduction, ("mean", "batchmean", "sum", "none"))
    check_floats("kl_div", input)
    check_floats("kl_div", target)

    def formula(x: Tensor, y: Tensor) -> Tensor:
        losses = y.exp() * (y - x) if log_target else y * (where(y == 0, 1, y).log() - x)
        return losses / len(input) if reduction == "batchmean" and input.ndim else losses

    how = "sum" if reduction == "batchmean" else reduction
    return elementwise_loss("kl_div", formula, input, target, how)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """The surprise of counts at a rate, or its logarithm. `full` adds Stirling's `log(target!)`."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        losses = x.exp() - y * x if log_input else x - y * (x + eps).log()
        if not full:
            return losses
        count = y.clamp(min=1)
        stirling = count * count.log() - count + 0.5 * (2 * math.pi * count).log()
        return losses + where(y > 1, stirling, 0)

    return elementwise_loss("poisson_nll_loss", formula, input, target, reduction)


def _check_variances(variances: Array) -> None:
    if (variances < 0).any():
        raise ValueError("gaussian_nll_loss: a variance is negative")


@autocast_float32
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, where `var` counts as at least `eps`.

    `var` may lack the input's last dimension. `full` adds the constant `log(2 * pi) / 2`.
    """
    op = "gaussian_nll_loss"
    check_floats(op, input)
    spread = widened(var) if isinstance(var, Tensor) else widened(input).new_full((), var)
    spread = spread.unsqueeze(-1) if spread.shape == input.shape[:-1] != input.shape else spread
    check_broadcasts_to(op, spread.shape, input.shape)
    check_values(_check_variances, spread)
    # As in PyTorch, the gradient passes the limit.
    spread = spread + (eps - spread.detach()).clamp(min=0)
    constant = math.log(2 * math.pi) * full

    def formula(x: Tensor, y: Tensor) -> Tensor:
        return (spread.log() + (x - y).square() / spread + constant) / 2

    return elementwise_loss(op, formula, input, target, reduction)
