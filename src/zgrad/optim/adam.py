"""Adam and AdamW."""

import math
from typing import Any

from zgrad.autograd.ops.creation import zeros, zeros_like
from zgrad.autograd.tensor import Tensor
from zgrad.backends import kernels
from zgrad.backends.dtypes import float32
from zgrad.optim.optimizer import Optimizer, Options, Parameters, as_reals, count_step


class Adam(Optimizer):
    """Steps by the gradient's running average over the root of its square's running average.

    `weight_decay` is an L2 penalty, unless it is decoupled as in AdamW. A step takes one fused
    kernel a parameter, unless `amsgrad` is on or `fused` is False.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "fused": fused,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check_options(self, group: Options) -> None:
        name = type(self).__name__
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        self._check_betas(group)
        if group["fused"] and group["amsgrad"]:
            raise ValueError(f"{name}: amsgrad has no fused kernel; leave fused unset")

    def _update(self, parameter: Tensor, grad: Tensor, group: Options) -> None:
        state = self.state[parameter]
        if not state:
            state["step"] = zeros((), dtype=float32)
            state["exp_avg"], state["exp_avg_sq"] = zeros_like(parameter), zeros_like(parameter)
        operands = parameter, state["exp_avg"], state["exp_avg_sq"], grad
        self._check_operands(*operands)
        step, decay = count_step(state), group["weight_decay"]
        if group["amsgrad"] and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = zeros_like(parameter)
        decays = (decay, 0.0) if group["decoupled_weight_decay"] else (0.0, decay)
        if group["amsgrad"] or group["fused"] is False:
            reals = {key: as_reals(value) for key, value in state.items()}
            _unfused_update(as_reals(parameter), as_reals(grad), reals, group, *decays)
            return
        maximize = bool(group["maximize"])
        numbers = step, float(group["lr"]), *group["betas"], group["eps"], *decays, maximize
        arguments: list[Any] = [*(as_reals(x)._array for x in operands), *numbers]
        kernels.adamw_step(*arguments)


def _unfused_update(
    parameter: Tensor, grad: Tensor, state: Options, group: Options, decay: float, penalty: float
) -> None:
    (beta1, beta2), step = group["betas"], state["step"].item()
    grad = -grad if group["maximize"] else grad
    if penalty:
        grad = grad + parameter * penalty
    average = state["exp_avg"].lerp_(grad, 1 - beta1)
    squares = state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    if group["amsgrad"]:
        squares = state["max_exp_avg_sq"].copy_(state["max_exp_avg_sq"].maximum(squares))
    scale = squares.sqrt() / math.sqrt(1 - beta2**step) + group["eps"]
    parameter.mul_(1 - group["lr"] * decay).sub_(
        average / scale * (group["lr"] / (1 - beta1**step))
    )


class AdamW(Adam):
    """Adam, with `weight_decay` shrinking the parameters directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(
            params, *options, maximize=maximize, fused=fused, decoupled_weight_decay=True
        )
