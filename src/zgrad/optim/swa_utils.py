"""Averages of a model's weights over its training: an equal one (SWA), or a moving one (EMA)."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from zgrad.backends.choices import check_choice
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor, check_device
from zgrad.nn.layers.normalization import _BatchNorm
from zgrad.nn.module import Module
from zgrad.ops.checks import Device
from zgrad.ops.tensor.creation import tensor
from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import Relative

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn",
    "get_swa_multi_avg_fn", "update_bn",
]  # fmt: skip

# Each takes the average so far, the newest value and the number of values in that average.
Average = Callable[[Tensor, Tensor, Tensor], Tensor]
AverageInPlace = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], None]


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that gives every update the same weight."""
    return lambda average, newest, count: average + (newest - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps the share `decay` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be in [0, 1], got {decay}")
    return lambda average, newest, _: average + (newest - average) * (1 - decay)


def _in_place(average: Average) -> AverageInPlace:
    def update(averages: Sequence[Tensor], newest: Sequence[Tensor], count: Tensor) -> None:
        with no_grad():
            for old, new in zip(averages, newest, strict=True):
                old.copy_(average(old, new, count))

    return update


def get_swa_multi_avg_fn() -> AverageInPlace:
    """`get_swa_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageInPlace:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """Holds a copy of `model` as `module`, whose weights `update_parameters` averages.

    `avg_fn` returns one tensor's new average, and `multi_avg_fn` updates a list of them in place.
    By default all updates count alike. Buffers are averaged with `use_buffers`, and else copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: Device = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageInPlace | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn and multi_avg_fn:
            raise ValueError("AveragedModel: give either avg_fn or multi_avg_fn, and not both")
        super().__init__()
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the present weights of `model` into the average."""
        averages, newest = (
            [*x.parameters(), *(x.buffers() if self.use_buffers else ())]
            for x in (self.module, model)
        )
        buffers = zip(self.module.buffers(), model.buffers(), strict=True)
        copies = [] if self.use_buffers else list(buffers)
        if self.n_averaged:
            update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
            update(averages, newest, self.n_averaged)
        else:
            copies += zip(averages, newest, strict=True)
        for own, value in copies:
            own.copy_(value)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Device = None) -> None:
    """Measure the running statistics of the batch norms anew, in one pass over `loader`.

    Each batch is the model's input, or a sequence that begins with it.
    """
    check_device(device)
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for norm in momenta:
        norm.reset_running_stats()
        norm.momentum = None
    try:
        model.train()
        for batch in loader:
            model(batch[0] if isinstance(batch, list | tuple) else batch)
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(Relative):
    """Moves each rate to `swa_lr` in `anneal_epochs` steps, along a "cos" or "linear" curve."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        check_choice("SWALR", "anneal_strategy", anneal_strategy, ("cos", "linear"))
        self._require(anneal_epochs >= 0, "anneal_epochs must be at least 0", anneal_epochs)
        groups = self._attach(optimizer)
        for group, rate in zip(groups, self._for_each_group("swa_lr", swa_lr), strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self.anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _way_left(self, step: int) -> float:
        done = min(max(step, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return 1 - done if self.anneal_strategy == "linear" else (1 + math.cos(math.pi * done)) / 2

    def _after(self, rates: list[float], step: int) -> list[float]:
        before = self._way_left(step - 1)
        kept = self._way_left(step) / before if before else 0
        targets = (group["swa_lr"] for group in self.optimizer.param_groups)
        return [end + (rate - end) * kept for rate, end in zip(rates, targets, strict=True)]
