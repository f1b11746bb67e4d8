"""Adagrad, RMSprop and Adadelta: each divides the gradient by the root of its past squares."""

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.optim.elementwise import ElementwiseOptimizer, average_square
from zgrad.optim.optimizer import Options, Parameters, move_towards


class Adagrad(ElementwiseOptimizer):
    """Steps by the gradient over the root of the sum of all its squares so far.

    A sparse gradient moves only the elements that it holds.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "lr_decay", "weight_decay", "eps")
        self._check_not_negative(group, "initial_accumulator_value")

    def _refusal(self, grad: Tensor, group: Options) -> str | None:
        decays = grad.is_sparse and group["weight_decay"]
        return "weight_decay needs a dense gradient" if decays else None

    def _buffers(self, group: Options) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _change(self, grad: Tensor, step: float, state: Options, group: Options) -> Tensor:
        scale: Tensor = state["sum"].addcmul_(grad, grad).sqrt() + group["eps"]
        slowdown: float = 1 + (step - 1) * group["lr_decay"]
        return grad / scale / slowdown


class RMSprop(ElementwiseOptimizer):
    """Steps by the gradient over the root of its square's running average, which keeps `alpha`.

    If `centered`, the divisor is the gradient's running standard deviation.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "alpha", "eps", "weight_decay", "momentum")

    def _buffers(self, group: Options) -> dict[str, float]:
        optional = {"momentum_buffer": group["momentum"], "grad_avg": group["centered"]}
        return {"square_avg": 0, **{name: 0 for name in optional if optional[name]}}

    def _change(self, grad: Tensor, _step: float, state: Options, group: Options) -> Tensor:
        spread = average_square(state["square_avg"], grad, group["alpha"])
        if group["centered"]:
            mean = move_towards(state["grad_avg"], grad, 1 - group["alpha"])
            spread = (spread - mean.square()).relu()  # rounding can take it below zero
        change: Tensor = grad / (spread.sqrt() + group["eps"])
        if group["momentum"]:
            change = state["momentum_buffer"].mul_(group["momentum"]).add_(change)
        return change


class Adadelta(ElementwiseOptimizer):
    """Scales the gradient by the ratio of the past steps' running RMS to the past gradients'."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, arguments_in(locals(), but="params"))

    def _check_options(self, group: Options) -> None:
        self._check_not_negative(group, "lr", "eps", "weight_decay")
        if not 0 <= group["rho"] <= 1:
            raise ValueError(f"Adadelta: rho must be in [0, 1], got {group['rho']}")

    def _buffers(self, _group: Options) -> dict[str, float]:
        return {"square_avg": 0, "acc_delta": 0}

    def _change(self, grad: Tensor, _step: float, state: Options, group: Options) -> Tensor:
        squares = average_square(state["square_avg"], grad, group["rho"])
        ratio: Tensor = (state["acc_delta"] + group["eps"]) / (squares + group["eps"])
        change = grad * ratio.sqrt()
        average_square(state["acc_delta"], change, group["rho"])
        return change
