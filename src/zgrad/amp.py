"""Automatic mixed precision, as in `torch.amp`."""

import warnings
from typing import Any

from zgrad.core.autocast import autocast
from zgrad.core.tensor import Tensor
from zgrad.optim.optimizer import Optimizer

__all__ = ["GradScaler", "autocast"]


class GradScaler:
    """Scales a loss up, so that small gradients do not vanish in float16.

    A step whose gradients overflow is skipped, and the scale falls. bfloat16 needs no scaler.

    Args:
        device: "cpu". For any other device the scaler is disabled, as in PyTorch without a GPU.
        init_scale: The first scale.
        growth_factor: What the scale is multiplied by after `growth_interval` good steps in a row.
        backoff_factor: What it is multiplied by after an overflow.
        growth_interval: A number of steps.
        enabled: If false, nothing is scaled and no step is skipped.

    Example:
        >>> weight = nn.Parameter(zgrad.tensor(3.0))
        >>> optimizer, scaler = zgrad.optim.SGD([weight], lr=0.25), zgrad.amp.GradScaler("cpu")
        >>> scaler.scale(weight.square()).backward()
        >>> scaler.step(optimizer)
        >>> scaler.update()
        >>> weight.item()
        1.5
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and str(device) != "cpu":
            warnings.warn(f"GradScaler: there is no {device} device, so it is off", stacklevel=2)
        self._enabled = enabled and str(device) == "cpu"
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise ValueError("GradScaler: expected backoff_factor < 1 < growth_factor")
        self._state: dict[str, float] = {
            "scale": init_scale,
            "growth_factor": growth_factor,
            "backoff_factor": backoff_factor,
            "growth_interval": growth_interval,
            "_growth_tracker": 0,
        }
        self._is_finite: dict[int, bool] = {}  # for each optimizer that has been unscaled
        self._stepped: set[int] = set()

    def is_enabled(self) -> bool:
        """Whether it scales."""
        return self._enabled

    def get_scale(self) -> float:
        """The present scale."""
        return self._state["scale"] if self._enabled else 1.0

    def scale(self, outputs: Any) -> Any:
        """Multiply a tensor, or each of a list or a tuple, by the scale."""
        if not self._enabled:
            return outputs
        if not isinstance(outputs, Tensor):
            return type(outputs)(map(self.scale, outputs))
        is_narrow_scalar = not outputs.ndim and outputs.dtype.itemsize < 4
        return (outputs.float() if is_narrow_scalar else outputs) * self.get_scale()

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, such as to clip them."""
        if not self._enabled:
            return
        if id(optimizer) in self._is_finite:
            raise RuntimeError("unscale_: these gradients have been unscaled since the last update")
        parameters = {x for group in optimizer.param_groups for x in group["params"]}
        grads = [x.grad.detach() for x in parameters if x.grad is not None]
        values = [grad._values() if grad.is_sparse else grad for grad in grads]
        checks = [bool(x.div_(self.get_scale()).isfinite().all()) for x in values]
        self._is_finite[id(optimizer)] = all(checks)

    def step(self, optimizer: Optimizer, *args: Any, **options: Any) -> Any:
        """Unscale the gradients, and call `optimizer.step` if all of them are finite."""
        if self._enabled:
            if args or "closure" in options:
                raise RuntimeError("step: a closure's gradients cannot be unscaled")
            if id(optimizer) in self._stepped:
                raise RuntimeError("step: call update() between two steps")
            if id(optimizer) not in self._is_finite:
                self.unscale_(optimizer)
            self._stepped.add(id(optimizer))
            if not self._is_finite[id(optimizer)]:
                return None
        return optimizer.step(*args, **options)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale for the next step, or set it to `new_scale`."""
        if not self._enabled:
            return
        state = self._state
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not self._is_finite:
            raise RuntimeError("update: call step() first")
        elif not all(self._is_finite.values()):
            state.update(scale=state["scale"] * state["backoff_factor"], _growth_tracker=0)
        elif state["_growth_tracker"] + 1 == state["growth_interval"]:
            state.update(scale=state["scale"] * state["growth_factor"], _growth_tracker=0)
        else:
            state["_growth_tracker"] += 1
        self._is_finite, self._stepped = {}, set()

    def state_dict(self) -> dict[str, float]:
        """The scale and its settings, or nothing if it is disabled."""
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, float]) -> None:
        """Take up what `state_dict` gave."""
        if self._enabled:
            self._state = {name: state_dict[name] for name in self._state}
