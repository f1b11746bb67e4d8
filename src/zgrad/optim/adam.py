"""Adam and AdamW."""

import math

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.backends.dtypes import float32, promote_types
from zgrad.backends.recording import on_host, only_once
from zgrad.backends.storage import Array, adopt
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.creation import zeros, zeros_like
from zgrad.optim.optimizer import (
    Optimizer,
    Options,
    Pairs,
    Parameters,
    as_reals,
    count_step,
    master_weight,
    move_towards,
)


class Adam(Optimizer):
    """Steps by the gradient's running average, over the root of its square's running average.

    Both averages are corrected for having started at zero. A float16 or bfloat16 parameter gets its
    state and a master copy in float32.

    Args:
        params: The tensors to train, or groups of them. A group is a dict with its tensors under
            "params", and any options that are to differ.
        lr: The learning rate.
        betas: The share of each running average that is kept at a step, first for the gradient and
            then for its square.
        eps: A small number that is added to the root.
        weight_decay: An L2 penalty, which adds `weight_decay * parameter` to the gradient.
        amsgrad: Whether to divide by the root of the largest average so far.
        foreach: Only chooses how PyTorch computes a step. Here it changes nothing.
        maximize: Whether to climb the gradient, and not descend it.
        fused: With False, a step is made of ordinary ops. Otherwise it takes one kernel for each
            parameter, unless `amsgrad` is on.
        decoupled_weight_decay: Whether the decay shrinks the parameters directly, as in `AdamW`.

    Example:
        >>> weight = nn.Parameter(zgrad.ones(2))
        >>> optimizer = zgrad.optim.Adam([weight], lr=0.1)
        >>> weight.grad = zgrad.tensor([100.0, -0.5])
        >>> optimizer.step()  # the first step is `lr`, whatever the gradient's size
        >>> weight.detach()
        tensor([0.9000, 1.1000])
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
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        self._check_betas(group)

    def _steps_by_kernels(self) -> bool:
        return all(map(_is_fused, self.param_groups))

    def _update_group(self, group: Options, pairs: Pairs) -> None:
        if not _is_fused(group):
            super()._update_group(group, pairs)
            return
        settings = on_host(_settings, group)
        for parameter, grad in pairs:
            state = self.state[parameter]
            self._fill(state, parameter, grad)
            weight = master_weight(parameter, state)
            operands = [weight, state["exp_avg"], state["exp_avg_sq"], state["step"], grad]
            if parameter._array.dtype.kind == "c":
                operands = list(map(as_reals, operands))
            kernels.adamw_step(*[tensor._array for tensor in operands] + [settings])
            if weight is not parameter:
                parameter.copy_(weight)
            if (recorder := context.recorder) is not None:
                recorder.watch(vars(self), self.state, state)

    def _divisor_eps(self, group: Options) -> float:
        return float(group["eps"])

    def _update(self, parameter: Tensor, grad: Tensor, state: Options, group: Options) -> None:
        self._fill(state, parameter, grad)
        count_step(state)
        if group["amsgrad"] and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = zeros_like(state["exp_avg_sq"])
        reals = {key: as_reals(value) for key, value in state.items()}
        _unfused_update(as_reals(parameter), as_reals(grad), reals, group, *_decays(group))

    def _fill(self, state: Options, parameter: Tensor, grad: Tensor) -> None:
        if "exp_avg" not in state:
            with only_once():
                state["step"] = zeros((), dtype=float32)
                for name in ("exp_avg", "exp_avg_sq"):
                    state[name] = zeros_like(parameter, dtype=promote_types(grad.dtype, float32))
        self._check_operands(parameter, state["exp_avg"], state["exp_avg_sq"], grad)


def _is_fused(group: Options) -> bool:
    return not group["amsgrad"] and group["fused"] is not False


def _decays(group: Options) -> tuple[float, float]:
    """AdamW's kind, and Adam's."""
    decay = group["weight_decay"]
    return (decay, 0.0) if group["decoupled_weight_decay"] else (0.0, decay)


def _settings(group: Options) -> Array:
    numbers = group["lr"], *group["betas"], group["eps"], *_decays(group), bool(group["maximize"])
    return adopt(np.array(list(map(float, numbers))))


def _unfused_update(
    parameter: Tensor, grad: Tensor, state: Options, group: Options, decay: float, penalty: float
) -> None:
    (beta1, beta2), step = group["betas"], state["step"].item()
    grad = -grad if group["maximize"] else grad
    if penalty:
        grad = grad + parameter * penalty
    average = move_towards(state["exp_avg"], grad, 1 - beta1)
    squares = state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    if group["amsgrad"]:
        squares = state["max_exp_avg_sq"].copy_(state["max_exp_avg_sq"].maximum(squares))
    scale = squares.sqrt() / math.sqrt(1 - beta2**step) + group["eps"]
    change = average / scale * (group["lr"] / (1 - beta1**step))
    parameter.mul_(1 - group["lr"] * decay).sub_(change)


class AdamW(Adam):
    """Steps as `Adam` does, but its weight decay shrinks the parameters directly.

    Args:
        params: The tensors to train, or groups of them. A group is a dict with its tensors under
            "params", and any options that are to differ.
        lr: The learning rate.
        betas: The share of each running average that is kept at a step, first for the gradient and
            then for its square.
        eps: A small number that is added to the root.
        weight_decay: Each step first multiplies the parameters by `1 - lr * weight_decay`.
        amsgrad: Whether to divide by the root of the largest average so far.
        foreach: Only chooses how PyTorch computes a step. Here it changes nothing.
        maximize: Whether to climb the gradient, and not descend it.
        fused: With False, a step is made of ordinary ops. Otherwise it takes one kernel for each
            parameter, unless `amsgrad` is on.

    Example:
        >>> weight = nn.Parameter(zgrad.ones(2))
        >>> optimizer = zgrad.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
        >>> weight.grad = zgrad.tensor([3.0, 0.0])
        >>> optimizer.step()
        >>> weight.detach()
        tensor([0.8500, 0.9500])
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**arguments_in(locals()), decoupled_weight_decay=True)
