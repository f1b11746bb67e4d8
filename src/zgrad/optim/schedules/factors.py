"""Schedules that scale the rate. All but LambdaLR scale the current one, so they combine."""

from collections.abc import Callable, Iterable, Sequence

from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import LRScheduler, Relative


class _ByFunctions(LRScheduler):
    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: expected functions, got {lr_lambda!r}")
        super().__init__(optimizer, last_epoch)

    def _functions(self) -> Sequence[object]:
        return self.lr_lambdas


class LambdaLR(_ByFunctions):
    """Sets the learning rate to the initial one times a function of the step.

    Args:
        optimizer: The optimizer whose learning rates it sets. Call the schedule's `step` after the
            optimizer's.
        lr_lambda: A function from the number of a step to a factor, or a list with one for each
            group of parameters.
        last_epoch: The number of the last step that was taken, to resume after it, or -1 to start.

    Example:
        >>> optimizer = zgrad.optim.SGD([zgrad.zeros(1)], lr=1.0)
        >>> schedule = zgrad.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)
        >>> for _ in range(3):
        ...     print(schedule.get_last_lr())
        ...     optimizer.step()
        ...     schedule.step()
        [1.0]
        [0.5]
        [0.25]
    """

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [rate * factor(self.last_epoch) for rate, factor in pairs]


class MultiplicativeLR(_ByFunctions, Relative):
    """Multiplies the rate by `lr_lambda(step)`, which may be a list with a function a group."""

    def _scaled(self, rates: list[float], step: int) -> list[float]:
        return [rate * factor(step) for rate, factor in zip(rates, self.lr_lambdas, strict=True)]

    def _after(self, rates: list[float], step: int) -> list[float]:
        return self._scaled(rates, step) if step else rates

    def _take_over(self) -> None:
        # Unlike the others, it goes on from the rate that the last schedule left.
        self.last_epoch = 0
        self._set_rates(self._scaled(self._rates(), 0))


class _ByRatio(Relative):
    def _ratio(self, _step: int, /) -> float:
        """Of this step's rate to the last one's."""
        raise NotImplementedError

    def _after(self, rates: list[float], step: int) -> list[float]:
        return [rate * self._ratio(step) for rate in rates]


class StepLR(_ByRatio):
    """Multiplies the learning rate by `gamma` every `step_size` steps.

    Args:
        optimizer: The optimizer whose learning rates it sets. Call the schedule's `step` after the
            optimizer's.
        step_size: The number of steps between cuts.
        gamma: The factor of each cut.
        last_epoch: The number of the last step that was taken, to resume after it, or -1 to start.

    Example:
        >>> optimizer = zgrad.optim.SGD([zgrad.zeros(1)], lr=1.0)
        >>> schedule = zgrad.optim.lr_scheduler.StepLR(optimizer, step_size=2, gamma=0.5)
        >>> for _ in range(3):
        ...     print(schedule.get_last_lr())
        ...     optimizer.step()
        ...     schedule.step()
        [1.0]
        [1.0]
        [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size >= 1, "step_size must be at least 1", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, step: int) -> float:
        return self.gamma if step and step % self.step_size == 0 else 1.0


class MultiStepLR(_ByRatio):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, step: int) -> float:
        return self.gamma ** self.milestones.count(step)


class ExponentialLR(_ByRatio):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, step: int) -> float:
        return self.gamma if step else 1.0


class ConstantLR(_ByRatio):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 <= factor <= 1, "factor must be in [0, 1]", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self, step: int) -> float:
        return self.factor if step == 0 else 1 / self.factor if step == self.total_iters else 1.0

    def _after(self, rates: list[float], step: int) -> list[float]:
        if self.factor == 0 and step == self.total_iters:  # no ratio leads up from 0
            return list(self.base_lrs)
        return super()._after(rates, step)


class PolynomialLR(_ByRatio):
    """Scales the rate by `(1 - step / total_iters) ** power`, down to zero."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _ratio(self, step: int) -> float:
        left = self.total_iters - step
        if step == 0 or left < 0:
            return 1.0
        return float((left / (left + 1)) ** self.power)


class LinearLR(Relative):
    """Scales the learning rate by a factor that changes linearly, as in a warm-up.

    Args:
        optimizer: The optimizer whose learning rates it sets. Call the schedule's `step` after the
            optimizer's.
        start_factor: The factor at the first step.
        end_factor: The factor at step `total_iters`, and from then on.
        total_iters: The number of steps that the change takes.
        last_epoch: The number of the last step that was taken, to resume after it, or -1 to start.

    Example:
        >>> optimizer = zgrad.optim.SGD([zgrad.zeros(1)], lr=1.0)
        >>> schedule = zgrad.optim.lr_scheduler.LinearLR(optimizer, 0.5, total_iters=2)
        >>> for _ in range(4):
        ...     print(f"{schedule.get_last_lr()[0]:.2f}")
        ...     optimizer.step()
        ...     schedule.step()
        0.50
        0.75
        1.00
        1.00
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "LinearLR: start_factor must be in (0, 1] and end_factor in [0, 1],"
                f" got {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        if step <= 0:
            return self.start_factor if step == 0 else 1.0
        return self.start_factor + (self.end_factor - self.start_factor) * step / self.total_iters

    def _after(self, rates: list[float], step: int) -> list[float]:
        if step > self.total_iters:
            return rates
        return [rate * self._factor(step) / self._factor(step - 1) for rate in rates]
