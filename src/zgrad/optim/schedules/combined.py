"""Schedules made of other schedules."""

import bisect
from collections.abc import Sequence
from typing import Any

from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import LRScheduler
from zgrad.optim.schedules.plateau import ReduceLROnPlateau


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def _hold(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None) -> None:
        name = type(self).__name__
        self._require(len(schedulers) > 0, "expected at least one scheduler", schedulers)
        for scheduler in schedulers:
            if not isinstance(scheduler, LRScheduler):
                raise TypeError(f"{name}: expected schedulers, got {type(scheduler).__name__}")
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name}: cannot step ReduceLROnPlateau, which needs a metric")
        self._attach(optimizer or schedulers[0].optimizer)
        if any(scheduler.optimizer is not self.optimizer for scheduler in schedulers):
            raise ValueError(f"{name}: every scheduler must belong to the same optimizer")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        """Its own state, and that of each of its schedules."""
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state, and have each of its schedules do so."""
        super().load_state_dict(state_dict)
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)


class SequentialLR(_Combined):
    """Runs schedules one after another, such as a warm-up and then a decay.

    Args:
        optimizer: The optimizer whose learning rates it sets. Call the schedule's `step` after the
            optimizer's.
        schedulers: The schedules, all of which are of that optimizer.
        milestones: The step at which each schedule but the first takes over.

    Example:
        >>> from zgrad.optim.lr_scheduler import ExponentialLR, LinearLR, SequentialLR
        >>> optimizer = zgrad.optim.SGD([zgrad.zeros(1)], lr=1.0)
        >>> parts = [LinearLR(optimizer, 0.5, total_iters=2), ExponentialLR(optimizer, 0.1)]
        >>> schedule = SequentialLR(optimizer, parts, milestones=[2])
        >>> for _ in range(4):
        ...     print(f"{schedule.get_last_lr()[0]:.2f}")
        ...     optimizer.step()
        ...     schedule.step()
        0.50
        0.75
        1.00
        0.10
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self._hold(schedulers, optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need one milestone fewer,"
                f" got {len(milestones)}"
            )
        self._milestones = list(milestones)
        super().__init__(optimizer)

    def get_lr(self) -> list[float]:
        active = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0:
            active._restart()
        elif self.last_epoch in self._milestones:
            active._take_over()
        else:
            active.step()
        return active.get_last_lr()


class ChainedScheduler(_Combined):
    """Steps all of its schedules at every step, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        # Each schedule took its first step when it was made.
        self._hold(schedulers, optimizer)
        self.base_lrs, self.last_epoch = schedulers[0].base_lrs, 0
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        for scheduler in self._schedulers:
            scheduler.step()
        return self._rates()

    def _rewind(self) -> None:
        super()._rewind()
        for scheduler in self._schedulers:
            scheduler._rewind()
