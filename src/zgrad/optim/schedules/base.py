"""What all schedules share."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.autograd.tensor import Tensor
from zgrad.backends.recording import give_up, on_host
from zgrad.optim.optimizer import Optimizer, Options


def _replayable(step: Callable[..., None]) -> Callable[..., None]:
    """Within a compiled step, a scheduler's own step is taken again in each replay."""

    @functools.wraps(step)
    def take(*args: Any, **kwargs: Any) -> None:
        if any(isinstance(x, Tensor) for x in (*args, *kwargs.values())):
            give_up("passes a tensor to a scheduler")
        on_host(lambda: step(*args, **kwargs))

    return take


class LRScheduler:
    """Sets each group's rate at every step. A subclass defines `get_lr`."""

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name = type(self).__name__
        for group in self._attach(optimizer):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"{name}: resuming from last_epoch needs each group's 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        # A loaded optimizer already has this step's rate, which must not be scaled again.
        self._resuming = last_epoch != -1
        self.step()
        self._resuming = False

    def __init_subclass__(cls) -> None:
        if own_step := vars(cls).get("step"):
            cls.step = _replayable(own_step)  # type: ignore[method-assign]

    def get_lr(self) -> list[float]:
        """Each group's rate for step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        """The rates that the last `step` set."""
        give_up("asks a scheduler for its rates")
        return list(self._last_lr)

    @_replayable
    def step(self) -> None:
        """Move on by one step, and set each group's rate. Call it after the optimizer's."""
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def state_dict(self) -> dict[str, Any]:
        """The settings and the progress, without the optimizer or any function."""
        return {name: value for name, value in vars(self).items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state. The present rates are in the optimizer's own."""
        vars(self).update({k: v for k, v in state_dict.items() if k not in self._unsaved})

    def _attach(self, optimizer: Optimizer) -> list[Options]:
        """Keep the optimizer, and return its groups."""
        if not isinstance(optimizer, Optimizer):
            name = type(self).__name__
            raise TypeError(f"{name}: expected an optimizer, got {type(optimizer).__name__}")
        self.optimizer = optimizer
        return optimizer.param_groups

    def _require(self, holds: bool, rule: str, got: object) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {rule}, got {got!r}")

    def _for_each_group(self, name: str, setting: Any) -> list[Any]:
        """`setting` is a list with an item a group, or else one item for them all."""
        groups = len(self.optimizer.param_groups)
        settings = list(setting) if isinstance(setting, Sequence) else [setting] * groups
        self._require(len(settings) == groups, f"{name} needs {groups} items", len(settings))
        return settings

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        self._last_lr = list(rates)
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate

    def _rewind(self) -> None:
        self.last_epoch = -1

    def _restart(self) -> None:
        self._set_rates(self.base_lrs)
        self._rewind()
        self.step()

    def _take_over(self) -> None:
        """Start at a milestone of a SequentialLR."""
        self._restart()
