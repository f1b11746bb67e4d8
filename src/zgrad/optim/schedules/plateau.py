"""A schedule that follows a metric."""

import math
from collections.abc import Sequence
from typing import SupportsFloat

from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Cuts the learning rate once a metric has stopped improving.

    Pass the metric, such as the validation loss, to each call of `step`.

    Args:
        optimizer: The optimizer whose learning rates it sets.
        mode: "min" if a lower metric is better, or "max" if a higher one is.
        factor: What each cut multiplies the rate by.
        patience: The number of steps without improvement that pass without a cut.
        threshold: How far the metric must pass its best value to count as an improvement.
        threshold_mode: "rel" if `threshold` is a share of the best value, or else "abs".
        cooldown: The number of steps after a cut that do not count.
        min_lr: The lowest rate, or a list with one for each group of parameters.
        eps: A cut that is smaller than this is not made.

    Example:
        >>> optimizer = zgrad.optim.SGD([zgrad.zeros(1)], lr=1.0)
        >>> schedule = zgrad.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
        >>> for loss in [3.0, 2.0, 2.5, 2.5]:
        ...     schedule.step(loss)
        ...     print(schedule.get_last_lr())
        [1.0]
        [1.0]
        [1.0]
        [0.1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "factor must be below 1", factor)
        self._require(mode in ("min", "max"), "mode must be min or max", mode)
        rule = "threshold_mode must be rel or abs"
        self._require(threshold_mode in ("rel", "abs"), rule, threshold_mode)
        self._for_each_group("min_lr", min_lr)
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown = factor, patience, cooldown
        self.min_lr, self.eps = min_lr, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    def step(self, metrics: SupportsFloat) -> None:
        """Take the metric's newest value, such as a validation loss."""
        value = float(metrics)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            rates = list(map(self._cut, rates, self._for_each_group("min_lr", self.min_lr)))
        self._set_rates(rates)

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

    def _cut(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate
