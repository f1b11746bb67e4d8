"""Losses as modules. `zgrad.nn.functional` describes their arguments."""

from collections.abc import Callable
from typing import Any

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.size_average import taking_size_average


class _Loss(Stateless):
    @taking_size_average
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)

    def extra_repr(self) -> str:
        return ""

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__ and "__init__" in vars(cls):
            cls.__init__ = taking_size_average(cls.__init__)  # type: ignore[method-assign]


class MSELoss(_Loss):
    """Measures the squared error, `(input - target) ** 2`, between two tensors of one shape.

    Args:
        reduction: "mean" or "sum" for one number, or "none" for each loss on its own.

    Example:
        >>> nn.MSELoss()(zgrad.tensor([1.0, 5.0]), zgrad.tensor([0.0, 2.0]))
        tensor(5.)
    """

    _function = staticmethod(F.mse_loss)


class _WeightedLoss(_Loss):
    weight: Tensor | None

    def __init__(self, weight: Tensor | None = None, *, reduction: str = "mean") -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class NLLLoss(_WeightedLoss):
    """The negative log-likelihood of class numbers, given log-probabilities."""

    _function = staticmethod(F.nll_loss)

    def __init__(
        self, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class CrossEntropyLoss(_WeightedLoss):
    """Measures the cross-entropy of logits against class numbers or probabilities.

    It takes logits of shape (batch, classes, ...), with no softmax applied, and a target. The
    target holds class numbers of shape (batch, ...), or probabilities in the shape of the logits.

    Args:
        weight: A weight for each class, of shape (classes,), or None.
        ignore_index: A class number whose positions count for nothing, not even in the mean's
            divisor.
        reduction: "mean" or "sum" for one number, or "none" for each loss on its own.
        label_smoothing: The share of each target's probability that is spread evenly over all the
            classes.

    Example:
        >>> nn.CrossEntropyLoss()(zgrad.zeros(3, 2), zgrad.tensor([0, 1, 1]))  # log(2)
        tensor(0.6931)
    """

    _function = staticmethod(F.cross_entropy)

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class L1Loss(_Loss):
    """`|input - target|`"""

    _function = staticmethod(F.l1_loss)


class HuberLoss(_Loss):
    """Half the squared error up to an error of `delta`, and linear beyond that."""

    _function = staticmethod(F.huber_loss)

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class SmoothL1Loss(_Loss):
    """The Huber loss with `delta=beta`, divided by `beta`."""

    _function = staticmethod(F.smooth_l1_loss)

    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class BCELoss(_WeightedLoss):
    """The binary cross-entropy of probabilities."""

    _function = staticmethod(F.binary_cross_entropy)


class BCEWithLogitsLoss(_WeightedLoss):
    """Measures the binary cross-entropy of logits, for labels that are each true or false.

    It takes logits of any shape, with no sigmoid applied, and a target of the same shape that holds
    floats from 0 to 1.

    Args:
        weight: A factor for each loss, which broadcasts to the input, or None.
        reduction: "mean" or "sum" for one number, or "none" for each loss on its own.
        pos_weight: A factor for the positive term, which broadcasts to the input, or None. A value
            above 1 favours recall.

    Example:
        >>> nn.BCEWithLogitsLoss()(zgrad.zeros(2), zgrad.tensor([0.0, 1.0]))  # log(2)
        tensor(0.6931)
    """

    _function = staticmethod(F.binary_cross_entropy_with_logits)

    def __init__(
        self,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class KLDivLoss(_Loss):
    """The Kullback-Leibler divergence of a target from log-probabilities."""

    _function = staticmethod(F.kl_div)

    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class PoissonNLLLoss(_Loss):
    """The negative log-likelihood of counts, given their rate or its logarithm."""

    _function = staticmethod(F.poisson_nll_loss)

    def __init__(
        self,
        log_input: bool = True,
        full: bool = False,
        *,
        eps: float = 1e-8,
        reduction: str = "mean",
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))

    def forward(self, log_input: Tensor, target: Tensor) -> Any:  # PyTorch names the input so
        return super().forward(log_input, target)


class _PairLoss(_Loss):
    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class MarginRankingLoss(_PairLoss):
    """`max(0, margin - target * (input1 - input2))`"""

    _function = staticmethod(F.margin_ranking_loss)


class HingeEmbeddingLoss(_Loss):
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""

    _function = staticmethod(F.hinge_embedding_loss)

    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class SoftMarginLoss(_Loss):
    """`log(1 + exp(-target * input))`"""

    _function = staticmethod(F.soft_margin_loss)


class MultiLabelSoftMarginLoss(_WeightedLoss):
    """The binary cross-entropy of logits, averaged over the classes."""

    _function = staticmethod(F.multilabel_soft_margin_loss)


class MultiMarginLoss(_WeightedLoss):
    """The hinge loss of the target's score against each other class's."""

    _function = staticmethod(F.multi_margin_loss)

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: Tensor | None = None,
        *,
        reduction: str = "mean",
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class CosineEmbeddingLoss(_PairLoss):
    """`1 - cos` where the target is 1, and `max(0, cos - margin)` where it is -1."""

    _function = staticmethod(F.cosine_embedding_loss)


class TripletMarginLoss(_Loss):
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`"""

    _function = staticmethod(F.triplet_margin_loss)

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class TripletMarginWithDistanceLoss(_Loss):
    """`TripletMarginLoss` by a distance of your own."""

    _function = staticmethod(F.triplet_margin_with_distance_loss)

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class MultiLabelMarginLoss(_Loss):
    """The hinge loss of each right class's score against each wrong one's."""

    _function = staticmethod(F.multilabel_margin_loss)


class GaussianNLLLoss(_Loss):
    """The negative log-likelihood of `target`, for a mean of `input` and a variance of `var`."""

    _function = staticmethod(F.gaussian_nll_loss)

    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        Stateless.__init__(self, **arguments_in(locals()))


class CTCLoss(_Loss):
    """The negative log-probability of all the alignments that spell each target."""

    _function = staticmethod(F.ctc_loss)

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        Stateless.__init__(self, **arguments_in(locals()))
