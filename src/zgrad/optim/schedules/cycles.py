"""Schedules that follow a wave."""

import itertools
import math
from collections.abc import Callable, Sequence

from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import LRScheduler, Relative

PerGroup = float | Sequence[float]


def _falling_cosine(fraction: float) -> float:
    """From 1 down to 0."""
    return (1 + math.cos(math.pi * fraction)) / 2


class CosineAnnealingLR(Relative):
    """Lowers the learning rate along half a cosine wave.

    Args:
        optimizer: The optimizer whose learning rates it sets. Call the schedule's `step` after the
            optimizer's.
        T_max: The number of steps to reach `eta_min`. After that, the rate rises again.
        eta_min: The lowest rate.
        last_epoch: The number of the last step that was taken, to resume after it, or -1 to start.

    Example:
        >>> optimizer = zgrad.optim.SGD([zgrad.zeros(1)], lr=1.0)
        >>> schedule = zgrad.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=3)
        >>> for _ in range(4):
        ...     print(f"{schedule.get_last_lr()[0]:.2f}")
        ...     optimizer.step()
        ...     schedule.step()
        1.00
        0.75
        0.25
        0.00
    """

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if T_max < 1:
            raise ValueError(f"CosineAnnealingLR: T_max must be at least 1, got {T_max}")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        return _falling_cosine(step / self.T_max)

    def _after(self, rates: list[float], step: int) -> list[float]:
        floor = self.eta_min
        if step == 0:
            return rates
        if (step - 1) % (2 * self.T_max) == self.T_max:  # no ratio leads up from the floor
            return [floor + (rate - floor) * self._height(step) for rate in self.base_lrs]
        ratio = self._height(step) / self._height(step - 1)
        return [floor + (rate - floor) * ratio for rate in rates]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decay that starts again after `T_0` steps, each period `T_mult` times the last."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        whole = all(isinstance(n, int) and n >= 1 for n in (T_0, T_mult))
        self._require(whole, "T_0 and T_mult must be positive integers", (T_0, T_mult))
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._fraction = 0.0
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one, or else to `epoch`, which may have a fraction."""
        if epoch is not None:
            self._require(0 <= epoch < math.inf, "epoch must be finite and at least 0", epoch)
            self.last_epoch, self._fraction = math.floor(epoch) - 1, epoch % 1
        super().step()

    def get_lr(self) -> list[float]:
        self.T_cur, self.T_i = self.last_epoch + self._fraction, self.T_0
        while self.T_mult > 1 and self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self.T_cur %= self.T_i
        height = _falling_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (rate - self.eta_min) * height for rate in self.base_lrs]


class _WithMomentum(LRScheduler):
    """Lowers the momentum, or Adam's first beta, as it raises the rate."""

    def _bound_momentum(self, cycle_momentum: bool, low: PerGroup, high: PerGroup) -> None:
        self.cycle_momentum = cycle_momentum
        if not cycle_momentum:
            return
        has_momentum = not {"momentum", "betas"}.isdisjoint(self.optimizer.defaults)
        rule = "cycle_momentum needs an optimizer with momentum or betas"
        self._require(has_momentum, rule, type(self.optimizer).__name__)
        self._set_in_groups("base_momentum", low)
        self._set_in_groups("max_momentum", high)

    def _set_in_groups(self, name: str, setting: PerGroup) -> None:
        settings = self._for_each_group(name, setting)
        for group, value in zip(self.optimizer.param_groups, settings, strict=True):
            group[name] = value

    def _scheduled_options(self) -> list[str]:
        momentum = "betas" if "betas" in self.optimizer.defaults else "momentum"
        return ["lr", momentum] if self.cycle_momentum else ["lr"]

    def _set_momentum(self, height: float) -> None:
        """`height` is the rate's: 0 at its floor and 1 at its peak."""
        for group in self.optimizer.param_groups if self.cycle_momentum else ():
            momentum = _between(group["max_momentum"], group["base_momentum"], height)
            if "betas" in self.optimizer.defaults:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum


def _between(start: float, end: float, fraction: float) -> float:
    return start + (end - start) * fraction


class CyclicLR(_WithMomentum):
    """Moves the rate from `base_lr` up to `max_lr` and back, in straight lines, again and again.

    The "triangular2" `mode` halves each cycle's height, and "exp_range" scales it by
    `gamma ** step`. A `scale_fn` of the cycle's number, or of the step's, replaces the mode.
    """

    _unsaved = ("optimizer", "_scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        up, down = step_size_up, step_size_up if step_size_down is None else step_size_down
        self._require(up > 0 and down >= 0, "a cycle must rise for at least a step", (up, down))
        known = scale_fn is not None or mode in ("triangular", "triangular2", "exp_range")
        self._require(known, "mode must be triangular, triangular2 or exp_range", mode)
        rule = "scale_mode must be cycle or iterations"
        self._require(scale_mode in ("cycle", "iterations"), rule, scale_mode)
        self.step_size_up, self.step_size_down, self.mode, self.gamma = up, down, mode, gamma
        self._scale_fn, self.scale_mode = scale_fn, scale_mode
        self.min_lrs = self._for_each_group("base_lr", base_lr)
        self.max_lrs = self._for_each_group("max_lr", max_lr)
        self._bound_momentum(cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            self._set_rates(self.min_lrs)
        super().__init__(optimizer, last_epoch)

    def _functions(self) -> Sequence[object]:
        return [self._scale_fn]

    def _scale(self, finished_cycles: int) -> float:
        if self._scale_fn is not None:
            by_cycle = self.scale_mode == "cycle"
            return self._scale_fn(finished_cycles + 1 if by_cycle else self.last_epoch)
        if self.mode == "exp_range":
            return self.gamma**self.last_epoch
        return 0.5**finished_cycles if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        up, down = self.step_size_up, self.step_size_down
        cycles, step = divmod(self.last_epoch, up + down)
        height = (step / up if step <= up else 1 - (step - up) / down) * self._scale(cycles)
        self._set_momentum(height)
        return [_between(*ends, height) for ends in zip(self.min_lrs, self.max_lrs, strict=True)]


class OneCycleLR(_WithMomentum):
    """Raises the rate from `max_lr / div_factor` to `max_lr` for `pct_start` of the run.

    It then falls to its start over `final_div_factor`; with `three_phase`, by way of its start.
    The run has `total_steps`, or else `epochs * steps_per_epoch`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        groups = self._attach(optimizer)
        counts = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        whole = [count for count in counts if isinstance(count, int) and count >= 1]
        rule = "total_steps, or else epochs and steps_per_epoch, must be positive integers"
        self._require(whole == counts, rule, counts)
        length = math.prod(whole)
        agrees = length == epochs * steps_per_epoch if epochs and steps_per_epoch else True
        self._require(agrees, "total_steps must be epochs * steps_per_epoch", length)
        self._require(0 <= pct_start <= 1, "pct_start must be in [0, 1]", pct_start)
        rule = "anneal_strategy must be cos or linear"
        self._require(anneal_strategy in ("cos", "linear"), rule, anneal_strategy)
        self.total_steps, self.pct_start = length, pct_start
        self.anneal_strategy, self.three_phase = anneal_strategy, three_phase
        self._bound_momentum(cycle_momentum, base_momentum, max_momentum)
        if last_epoch == -1:
            self._set_in_groups("max_lr", max_lr)
            for group in groups:
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _phase(self) -> tuple[str, str, float]:
        """The groups' keys for the rates that this phase joins, and how far along it is."""
        peak = self.pct_start * self.total_steps - 1
        corners = [(0.0, "initial_lr"), (peak, "max_lr"), (self.total_steps - 1, "min_lr")]
        if self.three_phase:
            corners.insert(2, (2 * peak, "initial_lr"))
        phases = list(itertools.pairwise(corners))
        current = (phase for phase in phases if self.last_epoch <= phase[1][0])
        (start, source), (end, target) = next(current, phases[-1])
        fraction = (self.last_epoch - start) / (end - start) if end != start else 1.0
        if self.anneal_strategy == "cos":
            fraction = 1 - _falling_cosine(fraction)
        return source, target, fraction

    def get_lr(self) -> list[float]:
        rule = f"the schedule has {self.total_steps} steps"
        self._require(self.last_epoch <= self.total_steps, rule, self.last_epoch)
        source, target, fraction = self._phase()
        self._set_momentum(_between(source == "max_lr", target == "max_lr", fraction))
        groups = self.optimizer.param_groups
        return [_between(group[source], group[target], fraction) for group in groups]
