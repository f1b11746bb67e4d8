"""Adafactor."""

import math

from zgrad.backends.dtypes import finfo, float32
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.optim.optimizer import Optimizer, Options, Parameters, count_step, move_towards

_AVERAGED_DIMS = {"row_var": -1, "col_var": -2}


class Adafactor(Optimizer):
    """Like RMSprop, but of a matrix's squared gradients it keeps only the rows' and columns' means.

    A step's size is `min(lr, 1 / sqrt(step))` of the parameter's RMS, or of `eps[1]` if that is
    larger. `eps[0]`, by default the dtype's, is the least divisor, and `d` caps the update's RMS.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "weight_decay")
        decay, eps, d = group["beta2_decay"], group["eps"], group["d"]
        if not (decay <= 0 and d >= 1):
            raise ValueError(
                f"Adafactor: expected beta2_decay <= 0 and d >= 1, got {decay} and {d}"
            )
        if not (isinstance(eps, tuple | list) and len(eps) == 2 and min(eps[0] or 0, eps[1]) >= 0):
            raise ValueError(f"Adafactor: eps must be two numbers of at least 0, got {eps}")

    def _state_shape(self, key: str, parameter: Tensor) -> tuple[int, ...]:
        shape = list(parameter.shape)
        if key in _AVERAGED_DIMS and len(shape) > 1:
            shape[_AVERAGED_DIMS[key]] = 1
        return tuple(shape)

    def _refusal(self, grad: Tensor, group: Options) -> str | None:
        return "expected a real gradient" if grad.is_complex() else super()._refusal(grad, group)

    def _divisor_eps(self, group: Options) -> float:
        return float(finfo(float32).eps if group["eps"][0] is None else group["eps"][0])

    def _update(self, parameter: Tensor, grad: Tensor, state: Options, group: Options) -> None:
        if not parameter.numel():
            return
        least, least_size = group["eps"]
        least = finfo(parameter.dtype).eps if least is None else least
        step, squares = count_step(state), grad.square()

        def averaged(key: str, newest: Tensor) -> Tensor:
            if key not in state:
                state[key] = newest.new_zeros(newest.shape)
            return move_towards(state[key], newest, step ** group["beta2_decay"])

        if grad.ndim > 1:
            rows, columns = (averaged(k, squares.mean(d, True)) for k, d in _AVERAGED_DIMS.items())
            variance = rows * columns / rows.mean(-2, True).clamp(min=least)
        else:
            variance = averaged("variance", squares)
        change = variance.clamp(min=least**2).rsqrt() * grad
        rate = min(group["lr"], step**-0.5) * max(least_size, _rms(parameter))
        rate /= max(1.0, _rms(change) / group["d"])
        if group["weight_decay"]:
            parameter.mul_(1 - group["lr"] * group["weight_decay"])
        parameter.add_(change * (rate if group["maximize"] else -rate))


def _rms(tensor: Tensor) -> float:
    return float(tensor.norm()) / math.sqrt(tensor.numel())
