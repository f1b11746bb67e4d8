"""Adamax, NAdam, RAdam and SparseAdam."""

import math

from zgrad.backends.dtypes import DType, float32
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.creation import ones
from zgrad.optim.elementwise import ElementwiseOptimizer, average_square
from zgrad.optim.optimizer import Options, Parameters, move_towards


class _TwoAverages(ElementwiseOptimizer):
    def _check_options(self, group: Options) -> None:
        limited = ("lr", "eps", "weight_decay", "momentum_decay")
        self._check_not_negative(group, *(name for name in limited if name in self.defaults))
        self._check_betas(group)

    def _buffers(self, _group: Options) -> dict[str, float]:
        return {"exp_avg": 0, "exp_avg_sq": 0}


def _averages(grad: Tensor, state: Options, group: Options) -> tuple[Tensor, Tensor]:
    """The running averages of the gradient and of its square, brought up to date."""
    beta1, beta2 = group["betas"]
    average = move_towards(state["exp_avg"], grad, 1 - beta1)
    return average, average_square(state["exp_avg_sq"], grad, beta2)


class Adamax(_TwoAverages):
    """Adam, dividing by a decaying maximum of the gradient's size."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _buffers(self, _group: Options) -> dict[str, float]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _change(self, grad: Tensor, step: float, state: Options, group: Options) -> Tensor:
        (beta1, beta2), largest = group["betas"], state["exp_inf"]
        largest.copy_((largest * beta2).maximum(grad.abs() + group["eps"]))
        average = move_towards(state["exp_avg"], grad, 1 - beta1)
        change: Tensor = average / largest / (1 - beta1**step)
        return change


class NAdam(_TwoAverages):
    """Adam with Nesterov momentum, which grows at the pace of `momentum_decay`."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _fill(self, state: Options, parameter: Tensor, dtype: DType, group: Options) -> None:
        super()._fill(state, parameter, dtype, group)
        if "mu_product" not in state:
            state["mu_product"] = ones((), dtype=float32)

    def _change(self, grad: Tensor, step: float, state: Options, group: Options) -> Tensor:
        beta1, beta2 = group["betas"]
        momentum, next_momentum = (
            beta1 * (1 - 0.96 ** (when * group["momentum_decay"]) / 2) for when in (step, step + 1)
        )
        product = state["mu_product"].mul_(momentum).item()
        average, squares = _averages(grad, state, group)
        present = grad * ((1 - momentum) / (1 - product))
        ahead = average * (next_momentum / (1 - product * next_momentum))
        change: Tensor = (present + ahead) / ((squares / (1 - beta2**step)).sqrt() + group["eps"])
        return change


class RAdam(_TwoAverages):
    """Adam that scales its steps only as far as the squares' average can be trusted yet."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _change(self, grad: Tensor, step: float, state: Options, group: Options) -> Tensor:
        beta1, beta2 = group["betas"]
        average, squares = _averages(grad, state, group)
        change: Tensor = average / (1 - beta1**step)
        # The length of the plain average that the running one is worth: in the end, and now.
        longest = 2 / (1 - beta2) - 1
        length = longest - 2 * step * beta2**step / (1 - beta2**step)
        if length > 5:
            now, final = ((n - 4) * (n - 2) / n for n in (length, longest))
            change *= math.sqrt((1 - beta2**step) * now / final) / (squares.sqrt() + group["eps"])
        return change


class SparseAdam(_TwoAverages):
    """Adam for sparse gradients. Only the elements that one holds are updated."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _refusal(self, grad: Tensor, _group: Options) -> str | None:
        return None if grad.is_sparse else "expected a sparse gradient (Adam takes dense ones)"

    def _change(self, grad: Tensor, step: float, state: Options, group: Options) -> Tensor:
        beta1, beta2 = group["betas"]
        average, squares = _averages(grad, state, group)
        correction = math.sqrt(1 - beta2**step) / (1 - beta1**step)
        change: Tensor = average / (squares.sqrt() + group["eps"]) * correction
        return change
