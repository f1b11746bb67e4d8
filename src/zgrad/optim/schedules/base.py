"""What all schedules share."""

import copy
import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

from zgrad.backends.context import context
from zgrad.backends.recording import give_up, on_host
from zgrad.core.tensor import Tensor
from zgrad.optim.optimizer import Optimizer, Options

_MOVES_STATE = "saves or restores a scheduler's state"
_scheduled = weakref.WeakSet[Optimizer]()


def _replayable(step: Callable[..., None]) -> Callable[..., None]:
    """Within a compiled step, a scheduler's own step is taken again in each replay."""

    @functools.wraps(step)
    def take(*args: Any, **kwargs: Any) -> None:
        if any(isinstance(x, Tensor) for x in (*args, *kwargs.values())):
            give_up("passes a tensor to a scheduler")
        if context.recorder is not None:
            context.recorder.hand_over(args[0])
        on_host(lambda: step(*args, **kwargs))

    return take


def _facts(function: object) -> dict[str, Any]:
    """The numbers and strings that a callable object holds, alone or in lists."""

    def is_plain(value: object) -> bool:
        if type(value) in (list, tuple):
            return all(map(is_plain, cast(Sequence[object], value)))
        return isinstance(value, int | float | str | None)

    held = {} if inspect.isroutine(function) else getattr(function, "__dict__", {})
    return {name: copy.deepcopy(value) for name, value in held.items() if is_plain(value)}


class LRScheduler:
    """Sets each group's rate at every step. A subclass defines `get_lr`."""

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        name, groups = type(self).__name__, self._attach(optimizer)
        # Its rates came from a saved run, and the first step must not scale them again.
        was_loaded = optimizer not in _scheduled and all("initial_lr" in group for group in groups)
        _scheduled.add(optimizer)
        for group in groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"{name}: resuming from last_epoch needs each group's 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._resuming = was_loaded or last_epoch != -1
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
        """The settings, the progress and the present rates, without the optimizer or functions."""
        give_up(_MOVES_STATE)
        state = {name: value for name, value in vars(self).items() if name not in self._unsaved}
        names, groups = self._scheduled_options(), self.optimizer.param_groups
        options = [{name: group[name] for name in names} for group in groups]
        return state | {"_options": options, "_functions": list(map(_facts, self._functions()))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a saved state, at its rates, whenever the optimizer's own is loaded."""
        give_up(_MOVES_STATE)
        state = {name: value for name, value in state_dict.items() if name not in self._unsaved}
        options = state.pop("_options", [])
        if not options and self._rates() == getattr(self, "_last_lr", None):
            # An older state has only the last step's rates. A loaded optimizer's would be better.
            options = [{"lr": rate} for rate in state.get("_last_lr", ())]
        for group, saved in zip(self.optimizer.param_groups, options, strict=False):
            group.update(saved)
        for function, facts in zip(self._functions(), state.pop("_functions", ()), strict=False):
            getattr(function, "__dict__", {}).update(copy.deepcopy(facts))
        vars(self).update(state)

    def _scheduled_options(self) -> list[str]:
        """Those of a group that it sets at each step."""
        return ["lr"]

    def _functions(self) -> Sequence[object]:
        """The user's, which may be objects with a state of their own."""
        return ()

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


class Relative(LRScheduler):
    """Finds each step's rates from the last one's, so that it combines with other schedules."""

    def _after(self, _rates: list[float], _step: int, /) -> list[float]:
        """The rates of a step, from those of the step before."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        rates, step = self._rates(), self.last_epoch
        if not self._resuming:
            return self._after(rates, step)
        # The optimizer may be new, or have been saved before or after the schedule's last step.
        before = functools.reduce(self._after, range(step), self.base_lrs)
        own = self._after(before, step)
        if step == 0:  # or a new schedule starts from where an old one left off
            return own if rates == own else self._after(rates, step)
        return own if rates in (before, self.base_lrs) else rates
